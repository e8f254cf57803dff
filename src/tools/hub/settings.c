#include "tools/hub/settings.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/bom.h"
#include "base/size.h"

enum { DEFAULT_STALL_SECONDS = 30 };

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The name of the first of these that is set; else of the last. */
static const char *either(const char *name, const char *older_name)
{
    return variable(name) ? name : older_name;
}

static bool is_on(const char *name)
{
    const char *value = variable(name);
    return value && fnmatch("@(1|on|yes|true)", value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

const char *ps_hub_settings_offline(void)
{
    const char *name = either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    return is_on(name) ? name : NULL;
}

bool ps_hub_settings_symlinks(void)
{
    return !is_on("HF_HUB_DISABLE_SYMLINKS");
}

/* The value of the $NAME or ${NAME} at `text`, and its length there. NULL if it is not set. */
static const char *reference(const char *text, size_t *length)
{
    if (text[0] != '$')
        return NULL;
    const bool has_brace = text[1] == '{';
    const char *start = text + 1 + has_brace, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    if (has_brace && *end != '}')
        return NULL;
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    *length = (size_t)(end - text) + has_brace;
    return getenv(name);
}

/* A tilde and variables arrive unexpanded from quotes, .env files and service units. Returns the
 * length, which is PATH_MAX or more if the path is too long. */
static size_t expand(char path[PATH_MAX], const char *text)
{
    size_t n = 0;
    for (const char *at = text; *at && n < PATH_MAX;) {
        size_t length = 1;
        const bool is_home = at == text && at[0] == '~' && (at[1] == '/' || !at[1]);
        const char *value = is_home ? variable("HOME") : reference(at, &length);
        n += (size_t)snprintf(path + n, PATH_MAX - n, "%.*s", value ? PATH_MAX : 1,
                              value ? value : at);
        at += value ? length : 1;
    }
    return n;
}

/* The path in the variable `own`, else `leaf` in Hugging Face's home. False if there is none. */
static bool locate(char path[PATH_MAX], const char *own, const char *leaf)
{
    const struct {
        const char *variable, *below, *leaf;
    } places[] = {
        {own, "", ""},
        {"HF_HOME", "/", leaf},
        {"XDG_CACHE_HOME", "/huggingface/", leaf},
        {"HOME", "/.cache/huggingface/", leaf},
    };
    for (size_t i = 0; i < PS_COUNT(places); i++) {
        const char *value = variable(places[i].variable);
        if (!value)
            continue;
        const size_t n = expand(path, value);
        return n < PATH_MAX && n + (size_t)snprintf(path + n, PATH_MAX - n, "%s%s", places[i].below,
                                                    places[i].leaf) <
                                   PATH_MAX;
    }
    return false;
}

ps_status ps_hub_settings_cache(char folder[PATH_MAX], ps_error *err)
{
    if (!locate(folder, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub"))
        return ps_fail(err, PS_IO, "there is no folder to keep models in: set HF_HOME to one");
    return PS_OK;
}

static ps_status set_token(ps_hub_network *network, const char *text, size_t length,
                           const char *source, ps_error *err)
{
    const char *end = text + length;
    text += ps_bom_length(text, length);
    while (text < end && isspace((unsigned char)*text))
        text++;
    while (text < end && isspace((unsigned char)end[-1]))
        end--;
    bool is_token = length < sizeof network->token;
    for (const char *c = text; c < end; c++)
        is_token = is_token && *c > ' ' && *c <= '~';
    if (!is_token)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s must hold an access token (hf_...) and nothing else, in plain ASCII",
                       source);
    memcpy(network->token, text, (size_t)(end - text));
    return PS_OK;
}

/* `hf auth login` keeps each profile's token in an INI file beside the token in use:
 *
 *     [oauth-NAME]
 *     hf_token = ...
 */
static ps_status read_profile(ps_hub_network *network, const char *profile, ps_error *err)
{
    char token_path[PATH_MAX], path[PATH_MAX + 16], section[256], line[sizeof network->token];
    FILE *file = NULL;
    if (locate(token_path, "HF_TOKEN_PATH", "token")) {
        snprintf(path, sizeof path, "%.*sstored_tokens", (int)(basename(token_path) - token_path),
                 token_path);
        file = fopen(path, "re");
    }
    snprintf(section, sizeof section, "[oauth-%s]", profile);
    const char *token = NULL;
    for (bool is_inside = false; file && !token && fgets(line, sizeof line, file);) {
        int start = 0;
        if (line[0] == '[')
            is_inside = strncmp(line, section, strlen(section)) == 0;
        else if (is_inside && sscanf(line, "hf_token =%n", &start) == 0 && start)
            token = line + start;
    }
    if (file)
        fclose(file);
    if (token)
        return set_token(network, token, strlen(token), path, err);
    network->token_caveat = " (no token was sent, as HF_PROFILE names no stored login)";
    return PS_OK;
}

static ps_status read_token(ps_hub_network *network, ps_error *err)
{
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        network->token_caveat = " (no token is sent while HF_HUB_DISABLE_IMPLICIT_TOKEN is set)";
        return PS_OK;
    }
    const char *profile = variable("HF_PROFILE");
    if (profile)
        return read_profile(network, profile, err);
    const char *name = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), *given = variable(name);
    if (given)
        return set_token(network, given, strlen(given), name, err);
    char path[PATH_MAX], text[sizeof network->token];
    if (!locate(path, "HF_TOKEN_PATH", "token"))
        return PS_OK;
    /* In a shared home it may be someone else's, and public models need none. */
    FILE *file = fopen(path, "re");
    if (!file)
        return PS_OK;
    const size_t length = fread(text, 1, sizeof text, file);
    fclose(file);
    return set_token(network, text, length, path, err);
}

static double stall_seconds(const char *name)
{
    const char *timeout = variable(name);
    const double seconds = timeout ? strtod(timeout, NULL) : 0;
    return seconds > 0 ? seconds : DEFAULT_STALL_SECONDS;
}

ps_status ps_hub_settings_network(ps_hub_network *network, ps_error *err)
{
    *network = (ps_hub_network){
        .token_caveat = "",
        .ca_bundle =
            variable(either("CURL_CA_BUNDLE", either("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))),
        .ca_folder = variable("SSL_CERT_DIR"),
        .file_stall_seconds = stall_seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
        .api_stall_seconds =
            stall_seconds(either("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")),
    };

    const char *endpoint = variable("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    if (length >= sizeof network->endpoint ||
        (strncasecmp(endpoint, "https://", 8) != 0 && strncasecmp(endpoint, "http://", 7) != 0))
        return ps_fail(err, PS_BAD_INPUT,
                       "HF_ENDPOINT must be an address such as https://huggingface.co");
    while (endpoint[length - 1] == '/')
        length--;
    memcpy(network->endpoint, endpoint, length);
    return read_token(network, err);
}
