/* Gets a model from Hugging Face, into the cache that its own tools use. See docs/guide/pull.md. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/monitor.h"
#include "model/gguf/gguf.h"

typedef ps_status ps_hub_check_fn(const ps_gguf *gguf, ps_error *err);

typedef struct {
    const char *name;   /* owner/repo[:quant], or an address on huggingface.co or hf.co */
    const char *file;   /* one GGUF file in the repository, with its other shards; or NULL */
    bool offline;       /* make no request, as HF_HUB_OFFLINE also asks */
    bool prefer_cached; /* make no request if the cache has the whole model: for -m and -hf */
    /* Sees a checkpoint's config.json before any weights are fetched, and may refuse. Or NULL. */
    ps_status (*check_config)(const char *path, ps_error *err);
    /* Sees a GGUF's header before the weights are fetched, and may refuse. Or NULL. */
    ps_hub_check_fn *check_gguf;
    /* If the request names a file, it is fetched whatever it holds, and a refusal is a notice. */
    bool insists_on_file;
} ps_hub_request;

/* By spelling alone, so look for a local file or folder of that name first. A mistyped path such
 * as models/tiny.gguf is not a name. */
bool ps_hub_is_name(const char *text);

/* *path, which the caller frees, is the GGUF file (its first shard) or the checkpoint's folder.
 * Progress is in bytes, one task for each file. PS_USAGE if the name is malformed. */
ps_status ps_hub_pull(char **path, const ps_hub_request *request, const ps_monitor *monitor,
                      ps_error *err);
