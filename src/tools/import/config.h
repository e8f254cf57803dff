/* A checkpoint's config.json, in every spelling that transformers has used. */
#pragma once

#include <jansson.h>

#include "base/names.h"
#include "model/arch.h"

/* The spellings of settings that the forecast also looks for, in a model of any architecture. */
#define PS_KEYS_LAYERS PS_NAMES("num_hidden_layers", "n_layer", "n_layers", "num_layers")
#define PS_KEYS_EMBD PS_NAMES("hidden_size", "n_embd", "n_embed", "d_model")
#define PS_KEYS_HEADS PS_NAMES("num_attention_heads", "n_head", "n_heads")
#define PS_KEYS_EXPERTS PS_NAMES("num_local_experts", "n_routed_experts", "num_experts")
#define PS_KEYS_USED PS_NAMES("num_experts_per_tok", "experts_per_token", "moe_topk")

enum { PS_IMPORT_SCALES = 4 };

/* Their names in config.json, and in a GGUF. */
extern const char *const ps_import_scale_keys[PS_IMPORT_SCALES][2];

typedef struct {
    double base;
    double factor;           /* 0 if positions are not scaled */
    bool is_yarn, is_llama3; /* else any scaling is linear */
    uint32_t original_context;
    double low_factor, high_factor; /* Llama 3 */
} ps_import_rope;

typedef struct {
    const ps_arch *arch;
    const ps_hf_type *type;
    bool needs_gguf; /* after a refusal: penstock runs this model, but only from a GGUF */
    uint32_t traits; /* PS_HF_*: the type's, as config.json's switches leave them */
    uint32_t n_layers, n_embd, n_ff, n_heads, n_kv_heads, head_size, n_vocab, n_context;
    uint32_t n_experts, n_used, n_ff_expert; /* 0 in a dense model */
    bool has_short_window; /* attention's window has cut n_context down to itself */
    double eps;
    double scales[PS_IMPORT_SCALES]; /* if the architecture has them */
    ps_import_rope rope;
} ps_import_config;

ps_status ps_import_config_load(ps_import_config *config, const char *path, ps_error *err);
/* Likewise, from what ps_json_load or ps_json_parse gave. */
ps_status ps_import_config_read(ps_import_config *config, const json_t *root, const char *path,
                                ps_error *err);

/* What Llama 3 divides the angle of a head's pair by. */
float ps_import_config_rope_divisor(const ps_import_config *config, uint32_t pair);
