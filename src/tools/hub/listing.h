/* The files of a repository at one commit. Whatever gets into a listing is safe in a path. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { PS_SHA1_DIGITS = 40, PS_SHA256_DIGITS = 64, PS_LISTING_MAX_FILES = 200000 };

typedef struct {
    char *path;
    uint64_t size;
    char git_id[PS_SHA1_DIGITS + 1];
    char sha256[PS_SHA256_DIGITS + 1]; /* empty unless the file is in large-file storage */
    /* False for other kinds of file than GGUF, and for the companions that are published beside a
     * model: drafts, projectors, adapters and importance matrices. */
    bool is_model;
} ps_hub_file;

/* Starts zeroed. */
typedef struct {
    char commit[PS_SHA1_DIGITS + 1];
    ps_hub_file *files;
    size_t n_files, capacity;
    bool is_partial; /* only what was found in a snapshot's folder, and without ids */
} ps_listing;

bool ps_listing_is_id(const char *text, size_t n_digits);

/* sha256 may be NULL, and in a partial listing git_id too. */
ps_status ps_listing_add(ps_listing *listing, const char *path, int64_t size, const char *git_id,
                         const char *sha256, ps_error *err);

/* Sorts the files, and sets is_model. Call it after the last add and before the first find. */
void ps_listing_finish(ps_listing *listing);
const ps_hub_file *ps_listing_find(const ps_listing *listing, const char *path);

void ps_listing_clear(ps_listing *listing);

/* The hash of the contents, which names them in the cache. */
static inline const char *ps_hub_file_id(const ps_hub_file *file)
{
    return file->sha256[0] ? file->sha256 : file->git_id;
}
