#include "tools/hub/api.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/size.h"

enum { MAX_REPLY_MIB = 16, MAX_PAGES = 1000 };

typedef struct {
    char *bytes;
    size_t length;
} body;

static ps_status collect(void *context, uint64_t offset, const char *bytes, size_t n_bytes,
                         ps_error *err)
{
    body *reply = context;
    if (offset > reply->length || offset + n_bytes > MAX_REPLY_MIB * PS_MIB)
        return ps_fail(err, PS_BAD_INPUT,
                       "the server's list of files is over %d MiB; check HF_ENDPOINT",
                       MAX_REPLY_MIB);
    memcpy(reply->bytes + offset, bytes, n_bytes);
    reply->length = offset + n_bytes;
    return PS_OK;
}

static ps_status get_json(json_t **json, ps_http *http, const char *repo, const char *target,
                          ps_error *err)
{
    *json = NULL;
    body reply = {malloc(MAX_REPLY_MIB * PS_MIB), 0}; /* costs only the pages that are used */
    if (!reply.bytes)
        return ps_fail_memory(err, "a list of files");
    const ps_http_request request = {
        .target = target, .what = repo, .take = collect, .context = &reply};
    ps_status status = ps_http_get(http, &request, err);
    if (status == PS_OK)
        *json = json_loadb(reply.bytes, reply.length, 0, NULL);
    if (status == PS_OK && !*json)
        status = ps_fail(err, PS_BAD_INPUT,
                         "the server's reply about %s is not JSON; a login page may be in the "
                         "way, or HF_ENDPOINT may be wrong",
                         repo);
    free(reply.bytes);
    return status;
}

static ps_status distrust(const char *repo, const char *cause, ps_error *err)
{
    return ps_fail(err, PS_BAD_INPUT,
                   "the server's listing of %s is unusable: %s; check HF_ENDPOINT", repo, cause);
}

static ps_status add_page(ps_listing *listing, json_t *page, const ps_http *http, const char *repo,
                          ps_error *err)
{
    if (!json_is_array(page))
        return distrust(repo, "it is not a list", err);
    for (size_t i = 0; i < json_array_size(page); i++) {
        json_t *entry = json_array_get(page, i);
        if (strcmp(ps_json_text(entry, "type", "file"), "file") != 0)
            continue;
        const char *path, *git_id;
        json_int_t size;
        if (json_unpack(entry, "{s:s, s:I, s:s}", "path", &path, "size", &size, "oid", &git_id))
            return distrust(repo, "a file lacks its path, size or hash", err);
        const char *sha256 = ps_json_text(json_object_get(entry, "lfs"), "oid", NULL);
        if (sha256 && sha256[0] == '*') /* masked for those who may not download */
            return ps_http_fail_gated(http, err);
        const ps_status status = ps_listing_add(listing, path, size, git_id, sha256, err);
        if (status != PS_OK)
            return status == PS_BAD_INPUT ? distrust(repo, err->message, err) : status;
    }
    return PS_OK;
}

ps_status ps_hub_api_list(ps_listing *listing, ps_http *http, const char *repo, ps_error *err)
{
    char target[PS_HTTP_MAX_TARGET];
    json_t *json;
    snprintf(target, sizeof target, "/api/models/%s/revision/main", repo);
    PS_TRY(get_json(&json, http, repo, target, err));
    const char *commit = ps_json_text(json, "sha", NULL);
    const bool has_commit = ps_listing_is_id(commit, PS_SHA1_DIGITS);
    if (has_commit)
        memcpy(listing->commit, commit, sizeof listing->commit);
    json_decref(json);
    if (!has_commit)
        return distrust(repo, "it names no valid commit", err);

    /* Everything else is asked for by commit, so a push meanwhile cannot mix two versions. */
    const char *query = "?recursive=true";
    for (int n_pages = 0; *query; n_pages++, query = ps_http_last(http).next_page) {
        if (n_pages == MAX_PAGES)
            return distrust(repo, "its pages do not end", err);
        snprintf(target, sizeof target, "/api/models/%s/tree/%s%s", repo, listing->commit, query);
        PS_TRY(get_json(&json, http, repo, target, err));
        const ps_status status = add_page(listing, json, http, repo, err);
        json_decref(json);
        PS_TRY(status);
    }
    ps_listing_finish(listing);
    return PS_OK;
}

/* The limits on names leave room for a path in which every byte is escaped. */
static void append_escaped(char *end, const char *path)
{
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        end += sprintf(end, (*c < 0x80 && isalnum(*c)) || strchr("/._-", *c) ? "%c" : "%%%02X", *c);
}

void ps_hub_api_target(char target[PS_HTTP_MAX_TARGET], const char *repo, const ps_listing *listing,
                       const ps_hub_file *file)
{
    append_escaped(target + sprintf(target, "/%s/resolve/%s/", repo, listing->commit), file->path);
}

void ps_hub_api_page(char address[PS_HTTP_MAX_TARGET], const char *repo, const ps_hub_file *file)
{
    append_escaped(address + sprintf(address, "hf.co/%s/blob/main/", repo), file->path);
}
