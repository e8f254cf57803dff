/* A GGUF, whole or split, as the source of a quantised import. */
#pragma once

#include "model/gguf/gguf.h"
#include "tools/import/tensors.h"

typedef struct {
    ps_gguf *gguf;
    const ps_gguf_value *values; /* all of its metadata */
    size_t n_values;
} ps_import_gguf;

/* Fills a zeroed structure, which must be closed even after a failure. Refuses a model that
 * penstock cannot run: which of its tensors may be quantised is unknown. */
ps_status ps_import_gguf_open(ps_import_gguf *source, const char *path, ps_error *err);
void ps_import_gguf_close(ps_import_gguf *source);

/* In the files' order and types, with experts stacked. The list borrows from `source`. */
ps_status ps_import_gguf_list(ps_import_tensors *tensors, const ps_import_gguf *source,
                              ps_error *err);
