/* Turns a Hugging Face safetensors checkpoint into a GGUF, in a few MiB however large it is.
 *
 * The whole checkpoint is checked before anything is written, and the result appears under its
 * name only once it is complete and on disk. */
#pragma once

#include "base/error.h"
#include "base/monitor.h"

/* Replaces an older out_path, but never one of the checkpoint's own files. */
ps_status ps_import_write(const char *folder, const char *out_path, const ps_monitor *monitor,
                          ps_error *err);

/* Imports into $PENSTOCK_CACHE, else $XDG_CACHE_HOME/penstock, else ~/.cache/penstock, unless the
 * checkpoint as it now stands is already there. The caller frees *gguf_path. */
ps_status ps_import_cached(char **gguf_path, const char *folder, const ps_monitor *monitor,
                           ps_error *err);

/* Refuses whatever config.json alone shows to be beyond import, before weights are fetched. */
ps_status ps_import_check_config(const char *config_json_path, ps_error *err);
