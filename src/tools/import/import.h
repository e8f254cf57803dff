/* Turns a Hugging Face safetensors checkpoint into a GGUF, or either into a quantised GGUF, in a
 * few MiB however large it is.
 *
 * All but the weights' values is checked before anything is written, and the result appears under
 * its name only once it is complete and on disk. */
#pragma once

#include "base/error.h"
#include "base/monitor.h"
#include "base/quant.h"

/* In place of a quant: matrices keep their types. Zero, so it is also a default. */
#define PS_IMPORT_PLAIN PS_F32

/* `source` is a checkpoint's folder; or a GGUF, if `quant` is PS_Q4_0 or PS_Q8_0. Replaces an older
 * out_path, but never one of the source's own files.
 *
 * With no out_path, imports into $PENSTOCK_CACHE, else $XDG_CACHE_HOME/penstock, else
 * ~/.cache/penstock, unless the source as it now stands is already there. The caller frees
 * *cached_path, which is otherwise NULL. */
ps_status ps_import(char **cached_path, const char *source, ps_type quant, const char *out_path,
                    const ps_monitor *monitor, ps_error *err);

/* Refuses whatever config.json alone shows to be beyond import, before weights are fetched. */
ps_status ps_import_check_config(const char *config_json_path, ps_error *err);
