#include "tools/hub/name.h"

#include <ctype.h>
#include <curl/curl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "tools/hub/hub.h"

bool ps_hub_ends_with(const char *text, const char *ending)
{
    const size_t length = strlen(text), n = strlen(ending);
    return length >= n && strcasecmp(text + length - n, ending) == 0;
}

bool ps_hub_is_inner_path(const char *path)
{
    for (const char *part = path;; part++) {
        const size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return part - path <= PS_HUB_MAX_PATH;
    }
}

static bool skip(const char **text, const char *prefix)
{
    const bool found = strncasecmp(*text, prefix, strlen(prefix)) == 0;
    if (found)
        *text += strlen(prefix);
    return found;
}

static bool skip_host(const char **text)
{
    const char *rest = *text;
    if (!skip(&rest, "https://"))
        skip(&rest, "http://");
    skip(&rest, "www.");
    const bool found = skip(&rest, "huggingface.co/") || skip(&rest, "hf.co/");
    if (found)
        *text = rest;
    return found;
}

/* An owner, a repository or a quant. "--" separates the first two in the cache's folder names. */
static bool skip_part(const char **text)
{
    const char *part = *text;
    size_t length = 0;
    for (; isalnum((unsigned char)part[length]) || (part[length] && strchr("._-", part[length]));
         length++)
        if (strchr(".-", part[length]) && (length == 0 || part[length - 1] == part[length]))
            return false;
    *text += length;
    return length > 0 && length <= PS_HUB_MAX_PART;
}

static ps_status malformed(const char *text, ps_error *err)
{
    return ps_fail(err, PS_USAGE,
                   "'%.300s' does not name a model: write owner/repo or owner/repo:quant, or "
                   "paste the model's address on huggingface.co",
                   text);
}

static ps_status set_file(ps_hub_name *name, const char *file, ps_error *err)
{
    if (!ps_hub_is_inner_path(file))
        return ps_fail(err, PS_USAGE, "'%.300s' is not a path inside a repository", file);
    snprintf(name->file, sizeof name->file, "%s", file);
    return PS_OK;
}

/* What follows the repository in the address of one of its pages. */
static ps_status parse_page(ps_hub_name *name, const char *text, const char *rest, ps_error *err)
{
    const bool is_file = skip(&rest, "/blob/") || skip(&rest, "/resolve/");
    if (!is_file && !skip(&rest, "/tree/")) {
        skip(&rest, "/");
        return strcspn(rest, "?#") == 0 ? PS_OK : malformed(text, err);
    }
    if (!skip(&rest, "main") || strcspn(rest, "/?#") > 0)
        return ps_fail(err, PS_USAGE,
                       "only the main branch of %s can be pulled; download other revisions "
                       "yourself, and give params.model the path",
                       name->repo);
    skip(&rest, "/");
    const size_t length = strcspn(rest, "/?#");
    if (!is_file) { /* A folder is named after its quant. */
        snprintf(name->quant, sizeof name->quant, "%.*s", (int)length, rest);
        return PS_OK;
    }
    if (length == 0)
        return malformed(text, err);
    int n_bytes;
    char *file = curl_easy_unescape(NULL, rest, (int)strcspn(rest, "?#"), &n_bytes);
    if (!file)
        return ps_fail_memory(err, "a file's name");
    const ps_status status =
        strlen(file) == (size_t)n_bytes ? set_file(name, file, err) : malformed(text, err);
    curl_free(file);
    return status;
}

ps_status ps_hub_name_parse(ps_hub_name *name, const char *text, const char *file, ps_error *err)
{
    *name = (ps_hub_name){0};
    const char *rest = text;
    const bool is_address = skip_host(&rest);
    const char *repo = rest;
    if (!skip_part(&rest) || !skip(&rest, "/") || !skip_part(&rest))
        return malformed(text, err);
    memcpy(name->repo, repo, (size_t)(rest - repo));

    if (skip(&rest, ":")) {
        const char *quant = rest;
        if (!skip_part(&rest) || *rest)
            return malformed(text, err);
        if (strcasecmp(quant, "latest") != 0) /* Ollama's word for the default */
            memcpy(name->quant, quant, (size_t)(rest - quant));
    } else if (is_address) {
        PS_TRY(parse_page(name, text, rest, err));
    } else if (*rest) {
        return malformed(text, err);
    }
    return file ? set_file(name, file, err) : PS_OK;
}

bool ps_hub_is_name(const char *text)
{
    if (skip_host(&text))
        return true; /* Even if malformed: pulling it gives the better message. */
    if (fnmatch("*.@(gguf|safetensors|bin|json)", text, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return false;
    ps_hub_name name;
    return ps_hub_name_parse(&name, text, NULL, &(ps_error){0}) == PS_OK;
}
