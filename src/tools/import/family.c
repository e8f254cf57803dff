#include "tools/import/family.h"

#include <string.h>

#include "base/size.h"

enum { PS_TRAIT_NEVER = 0 };

#define PART(name, source, n_out, n_in, stored, with, bias_with)                                   \
    {                                                                                              \
        name, source, PS_EXTENT_##n_out, PS_EXTENT_##n_in, PS_STORED_##stored, PS_TRAIT_##with,    \
            PS_TRAIT_##bias_with                                                                   \
    }

/* clang-format off */
static const ps_family_part llama_first[] = {
    PART("token_embd", "embed_tokens", VOCAB, WIDTH, PLAIN, ANY, NEVER),
    {0},
};
static const ps_family_part llama_layer[] = {
    PART("attn_norm",   "input_layernorm",          WIDTH, NONE,  PLAIN,  ANY,     NEVER),
    PART("attn_q",      "self_attn.q_proj",         Q,     WIDTH, HALVES, ANY,     QKV_BIAS),
    PART("attn_k",      "self_attn.k_proj",         KV,    WIDTH, HALVES, ANY,     QKV_BIAS),
    PART("attn_v",      "self_attn.v_proj",         KV,    WIDTH, PLAIN,  ANY,     QKV_BIAS),
    PART("attn_q_norm", "self_attn.q_norm",         HEAD,  NONE,  PLAIN,  QK_NORM, NEVER),
    PART("attn_k_norm", "self_attn.k_norm",         HEAD,  NONE,  PLAIN,  QK_NORM, NEVER),
    PART("attn_output", "self_attn.o_proj",         WIDTH, Q,     PLAIN,  ANY,     OUT_BIAS),
    PART("ffn_norm",    "post_attention_layernorm", WIDTH, NONE,  PLAIN,  ANY,     NEVER),
    PART("ffn_gate",    "mlp.gate_proj",            FFN,   WIDTH, PLAIN,  DENSE,   FFN_BIAS),
    PART("ffn_up",      "mlp.up_proj",              FFN,   WIDTH, PLAIN,  DENSE,   FFN_BIAS),
    PART("ffn_down",    "mlp.down_proj",            WIDTH, FFN,   PLAIN,  DENSE,   FFN_BIAS),
    {0},
};
static const ps_family_part llama_last[] = {
    PART("output_norm", "norm", WIDTH, NONE, PLAIN, ANY, NEVER),
    {0},
};

static const ps_family_part falcon_first[] = {
    PART("token_embd", "word_embeddings", VOCAB, WIDTH, PLAIN, ANY, NEVER),
    {0},
};
static const ps_family_part falcon_layer[] = {
    PART("attn_norm",   "input_layernorm",                WIDTH, NONE,  PLAIN,   ONE_NORM,  ANY),
    PART("attn_norm_2", "ln_attn",                        WIDTH, NONE,  PLAIN,   TWO_NORMS, ANY),
    PART("attn_qkv",    "self_attention.query_key_value", QKV,   WIDTH, GROUPED, ANY,       NEVER),
    PART("attn_output", "self_attention.dense",           WIDTH, Q,     PLAIN,   ANY,       NEVER),
    PART("attn_norm",   "ln_mlp",                         WIDTH, NONE,  PLAIN,   TWO_NORMS, ANY),
    PART("ffn_up",      "mlp.dense_h_to_4h",              FFN,   WIDTH, PLAIN,   ANY,       NEVER),
    PART("ffn_down",    "mlp.dense_4h_to_h",              WIDTH, FFN,   PLAIN,   ANY,       NEVER),
    {0},
};

static const ps_family_part gpt2_first[] = {
    PART("token_embd",    "wte", VOCAB,   WIDTH, PLAIN, ANY, NEVER),
    PART("position_embd", "wpe", CONTEXT, WIDTH, PLAIN, ANY, NEVER),
    {0},
};
static const ps_family_part gpt2_layer[] = {
    PART("attn_norm",   "ln_1",        WIDTH, NONE,  PLAIN,      ANY, ANY),
    PART("attn_qkv",    "attn.c_attn", QKV,   WIDTH, TRANSPOSED, ANY, ANY),
    PART("attn_output", "attn.c_proj", WIDTH, Q,     TRANSPOSED, ANY, ANY),
    PART("ffn_norm",    "ln_2",        WIDTH, NONE,  PLAIN,      ANY, ANY),
    PART("ffn_up",      "mlp.c_fc",    FFN,   WIDTH, TRANSPOSED, ANY, ANY),
    PART("ffn_down",    "mlp.c_proj",  WIDTH, FFN,   TRANSPOSED, ANY, ANY),
    {0},
};
static const ps_family_part ln_f[] = {
    PART("output_norm", "ln_f", WIDTH, NONE, PLAIN, ANY, ANY),
    {0},
};
/* clang-format on */

static const ps_family_moe mixtral_experts = {"block_sparse_moe", {"w1", "w3", "w2"}};
static const ps_family_moe qwen_experts = {"mlp", {"gate_proj", "up_proj", "down_proj"}};

#define LLAMA_LAYOUT "model.", "layers", llama_first, llama_layer, llama_last
static const ps_family_layout llama = {LLAMA_LAYOUT, NULL};
static const ps_family_layout mixtral = {LLAMA_LAYOUT, &mixtral_experts};
static const ps_family_layout qwen_moe = {LLAMA_LAYOUT, &qwen_experts};
static const ps_family_layout falcon = {"transformer.", "h",  falcon_first,
                                        falcon_layer,   ln_f, NULL};
static const ps_family_layout gpt2 = {"transformer.", "h", gpt2_first, gpt2_layer, ln_f, NULL};

static const ps_family_switch llama_switches[] = {
    {"attention_bias", .traits = PS_TRAIT_QKV_BIAS | PS_TRAIT_OUT_BIAS},
    {"mlp_bias", .traits = PS_TRAIT_FFN_BIAS},
    {0},
};
static const ps_family_switch qwen2_switches[] = {
    {"use_sliding_window", .traits = PS_TRAIT_WINDOW},
    {0},
};
static const ps_family_switch qwen3_switches[] = {
    {"use_sliding_window", .traits = PS_TRAIT_WINDOW},
    {"attention_bias", .only = false},
    {0},
};
static const ps_family_switch qwen3_moe_switches[] = {
    {"use_sliding_window", .traits = PS_TRAIT_WINDOW},
    {"norm_topk_prob", .traits = PS_TRAIT_RENORMALISED},
    {"attention_bias", .only = false},
    {0},
};
static const ps_family_switch no_switches[] = {{0}};
static const ps_family_switch falcon_switches[] = {
    {"multi_query", .traits = PS_TRAIT_MULTI_QUERY},
    {"new_decoder_architecture", .traits = PS_TRAIT_KV_GROUPS},
    {"alibi", .only = false},
    {"parallel_attn", .only = true},
    {"bias", .only = false},
    {0},
};
static const ps_family_switch gpt2_switches[] = {
    {"scale_attn_weights", .only = true},
    {"scale_attn_by_inverse_layer_idx", .only = false},
    {"add_cross_attention", .only = false},
    {0},
};

enum {
    FALCON = PS_TRAIT_LAYER_NORM | PS_TRAIT_TIED | PS_TRAIT_ONE_NORM,
    GPT2 = PS_TRAIT_LAYER_NORM | PS_TRAIT_TIED | PS_TRAIT_POSITIONS,
};

static const ps_family families[] = {
    {"llama", "LlamaForCausalLM", "llama", &llama, llama_switches, PS_TRAIT_PAIRED_ROPE,
     .gelu = false},
    {"mistral", "MistralForCausalLM", "llama", &llama, llama_switches,
     PS_TRAIT_PAIRED_ROPE | PS_TRAIT_WINDOW, .gelu = false},
    {"mixtral", "MixtralForCausalLM", "llama", &mixtral, no_switches,
     PS_TRAIT_PAIRED_ROPE | PS_TRAIT_WINDOW | PS_TRAIT_RENORMALISED, .eps = 1e-5, .rope_base = 1e6},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", &llama, qwen2_switches, PS_TRAIT_QKV_BIAS,
     .gelu = false},
    {"qwen3", "Qwen3ForCausalLM", "qwen3", &llama, qwen3_switches, PS_TRAIT_QK_NORM, .gelu = false},
    {"qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe", &qwen_moe, qwen3_moe_switches,
     PS_TRAIT_QK_NORM | PS_TRAIT_EXPERT_WIDTH, .gelu = false},
    {"falcon", "FalconForCausalLM", "falcon", &falcon, falcon_switches,
     FALCON | PS_TRAIT_MULTI_QUERY, .gelu = true},
    /* Falcon-7B and Falcon-40B, as they were first published. */
    {"RefinedWebModel", "RWForCausalLM", "falcon", &falcon, falcon_switches, FALCON, .gelu = true},
    {"RefinedWeb", "RWForCausalLM", "falcon", &falcon, falcon_switches, FALCON | PS_TRAIT_KV_GROUPS,
     .gelu = true},
    {"gpt2", "GPT2LMHeadModel", "gpt2", &gpt2, gpt2_switches, GPT2, .gelu = true},
};

const ps_family *ps_family_find(const char *model_type, const char *class_name)
{
    for (size_t i = 0; i < PS_COUNT(families); i++)
        if (model_type ? strcmp(model_type, families[i].model_type) == 0
                       : strcmp(class_name, families[i].class_name) == 0)
            return &families[i];
    return NULL;
}

bool ps_family_needs_gguf(const char *model_type)
{
    static const char *const types[] = {"qwen3_5", "qwen3_5_text", "qwen3_5_moe",
                                        "qwen3_5_moe_text", "gpt_oss"};
    for (size_t i = 0; i < PS_COUNT(types); i++)
        if (strcmp(model_type, types[i]) == 0)
            return true;
    return false;
}
