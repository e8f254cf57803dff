/* A checkpoint's config.json, in every spelling that transformers has used. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "tools/import/family.h"

typedef enum {
    PS_IMPORT_ROPE_PLAIN,
    PS_IMPORT_ROPE_LINEAR,
    PS_IMPORT_ROPE_YARN,
    PS_IMPORT_ROPE_LLAMA3,
} ps_import_rope_kind;

typedef struct {
    ps_import_rope_kind kind;
    double base, factor;
    uint32_t original_context;
    double low_factor, high_factor; /* Llama 3 */
} ps_import_rope;

typedef struct {
    const ps_family *family;
    uint32_t traits;
    uint32_t n_layers, width, ffn_width, n_heads, n_kv_heads, head_size, n_vocab, n_context;
    uint32_t n_experts, n_used, expert_width; /* 0 in a dense model */
    uint32_t window; /* of attention, if shorter than the context; else 0 */
    double eps;
    ps_import_rope rope;
} ps_import_config;

ps_status ps_import_config_load(ps_import_config *config, const char *path, ps_error *err);
/* Likewise, from what ps_json_load or ps_json_parse gave. */
ps_status ps_import_config_read(ps_import_config *config, const json_t *root, const char *path,
                                ps_error *err);

/* What Llama 3 divides the angle of a head's pair by. */
float ps_import_config_rope_divisor(const ps_import_config *config, uint32_t pair);
