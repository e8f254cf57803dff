/* Finds the models that a name stands for, without downloading them or writing to the cache. */
#pragma once

#include "tools/hub/download.h"
#include "tools/hub/hub.h"

enum { PS_PEEK_MAX_MODELS = 256 };

typedef struct {
    const char *name;        /* as -m would take it */
    const ps_hub_file *file; /* the first GGUF shard; NULL for a safetensors checkpoint */
    ps_hub_quant quant;
    const char *path; /* of a GGUF that is whole in the cache; else NULL */
} ps_peeked;

/* Both pointers last for the call. hub/stream.h reads the source's files. */
typedef ps_status ps_peek_fn(void *context, const ps_hub_source *source, const ps_peeked *model,
                             ps_error *err);

/* Visits the model that is named or, with no quant or file in the name, every GGUF model. Of
 * several, one that is damaged or unsupported is passed over with a notice. Without the hub it
 * visits those in the cache, newest first, so a name may come again. */
ps_status ps_hub_peek(const ps_hub_request *request, ps_peek_fn *visit, void *context,
                      const ps_monitor *monitor, ps_error *err);
