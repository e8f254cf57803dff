/* A checkpoint's folder, or a GGUF's shards, as a whole: what it is called, and whether it has
 * changed. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "model/gguf/gguf.h"

typedef struct {
    char name[128];    /* for people; fit to be part of a file's name */
    uint64_t identity; /* changes with any file that an import reads */
} ps_import_folder;

/* Reads no file. Fails if `out_path`, which may be NULL, is one that an import would read. */
ps_status ps_import_folder_survey(ps_import_folder *out, const char *folder, const char *out_path,
                                  ps_error *err);

ps_status ps_import_folder_survey_gguf(ps_import_folder *out, const ps_gguf *gguf,
                                       const char *out_path, ps_error *err);

/* The import's place in the cache, whose folder this creates. The caller frees *path. */
ps_status ps_import_folder_cache_path(char **path, const ps_import_folder *folder, ps_type quant,
                                      ps_error *err);
