#include "tools/hub/listing.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/hub/file_name.h"
#include "tools/hub/name.h"

/* 32 TiB: small enough that the sizes of a whole listing add up without overflow. */
static const int64_t max_file_bytes = (int64_t)1 << 45;

bool ps_listing_is_id(const char *text, size_t n_digits)
{
    return text && strspn(text, "0123456789abcdef") == n_digits && !text[n_digits];
}

ps_status ps_listing_add(ps_listing *listing, const char *path, int64_t size, const char *git_id,
                         const char *sha256, ps_error *err)
{
    /* Such names are litter, like the "Icon\r" of macOS, and are not fit to print. */
    for (const char *c = path; *c; c++)
        if (iscntrl((unsigned char)*c))
            return PS_OK;
    if (!ps_hub_is_inner_path(path))
        return ps_fail(err, PS_BAD_INPUT, "'%.300s' is not a path inside a repository", path);
    if (size < 0 || size > max_file_bytes)
        return ps_fail(err, PS_BAD_INPUT, "%s has an impossible size", path);
    if (!listing->is_partial && (!ps_listing_is_id(git_id, PS_SHA1_DIGITS) ||
                                 (sha256 && !ps_listing_is_id(sha256, PS_SHA256_DIGITS))))
        return ps_fail(err, PS_BAD_INPUT, "%s has a malformed hash", path);
    if (listing->n_files == PS_LISTING_MAX_FILES)
        return ps_fail(err, PS_BAD_INPUT, "there are over %d files", PS_LISTING_MAX_FILES);

    if (listing->n_files == listing->capacity) {
        const size_t capacity = 2 * listing->capacity + 32;
        ps_hub_file *larger = realloc(listing->files, capacity * sizeof *larger);
        if (!larger)
            return ps_fail_memory(err, "a list of files");
        listing->files = larger;
        listing->capacity = capacity;
    }
    ps_hub_file *file = &listing->files[listing->n_files];
    *file = (ps_hub_file){.path = strdup(path), .size = (uint64_t)size};
    if (!file->path)
        return ps_fail_memory(err, "a list of files");
    snprintf(file->git_id, sizeof file->git_id, "%s", git_id ? git_id : "");
    snprintf(file->sha256, sizeof file->sha256, "%s", sha256 ? sha256 : "");
    listing->n_files++;
    return PS_OK;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const ps_hub_file *)a)->path, ((const ps_hub_file *)b)->path);
}

void ps_listing_finish(ps_listing *listing)
{
    if (listing->n_files > 0)
        qsort(listing->files, listing->n_files, sizeof *listing->files, by_path);
    ps_hub_find_models(listing);
}

const ps_hub_file *ps_listing_find(const ps_listing *listing, const char *path)
{
    if (listing->n_files == 0)
        return NULL;
    const ps_hub_file key = {.path = (char *)path};
    return bsearch(&key, listing->files, listing->n_files, sizeof key, by_path);
}

void ps_listing_clear(ps_listing *listing)
{
    for (size_t i = 0; i < listing->n_files; i++)
        free(listing->files[i].path);
    free(listing->files);
    *listing = (ps_listing){0};
}
