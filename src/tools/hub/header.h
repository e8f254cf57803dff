/* The header of a GGUF model that need not have been downloaded. */
#pragma once

#include "model/gguf/gguf.h"
#include "tools/hub/download.h"

/* As ps_gguf_open, with all the shards. `shortcut` is as for ps_gguf_skim, or NULL to read the
 * vocabulary in any case. */
ps_status ps_hub_open_gguf(ps_gguf **out, const ps_hub_source *source, const ps_hub_file *first,
                           ps_gguf_shortcut *shortcut, ps_error *err);
