/* A GGUF, whole or split, as the source of a quantised import. */
#pragma once

#include "model/gguf/gguf.h"
#include "tools/import/tensors.h"

/* Refuses a model that penstock cannot run: which of its tensors may be quantised is unknown. The
 * caller closes *out, even after a failure. */
ps_status ps_import_gguf_open(ps_gguf **out, const char *path, ps_error *err);

/* In the files' order and types, with experts stacked. The list borrows from `gguf`. */
ps_status ps_import_gguf_list(ps_import_tensors *tensors, const ps_gguf *gguf, ps_error *err);
