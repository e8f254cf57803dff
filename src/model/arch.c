#include "model/arch.h"

#include <stdio.h>
#include <string.h>

#include "base/size.h"

const ps_role_info ps_roles[PS_ROLES] = {
    [PS_ATTN_NORM] = {"attn_norm", PS_BLOCK_ATTENTION, PS_DIM_ONE, .n_out = PS_DIM_EMBD},
    [PS_ATTN_NORM_2] = {"attn_norm_2", PS_BLOCK_ATTENTION, PS_DIM_ONE, .n_out = PS_DIM_EMBD},
    [PS_ATTN_Q] = {"attn_q", PS_BLOCK_ATTENTION, PS_DIM_EMBD, .n_out = PS_DIM_Q_OUT},
    [PS_ATTN_K] = {"attn_k", PS_BLOCK_ATTENTION, PS_DIM_EMBD, .n_out = PS_DIM_KEYS},
    [PS_ATTN_V] = {"attn_v", PS_BLOCK_ATTENTION, PS_DIM_EMBD, .n_out = PS_DIM_KEYS},
    [PS_ATTN_Q_NORM] = {"attn_q_norm", PS_BLOCK_ATTENTION, PS_DIM_ONE, .n_out = PS_DIM_HEAD},
    [PS_ATTN_K_NORM] = {"attn_k_norm", PS_BLOCK_ATTENTION, PS_DIM_ONE, .n_out = PS_DIM_HEAD},
    [PS_ATTN_SINKS] = {"attn_sinks.weight", PS_BLOCK_ATTENTION, PS_DIM_ONE, PS_DIM_HEADS, true},
    [PS_ATTN_OUT] = {"attn_output", PS_BLOCK_ATTENTION, PS_DIM_QUERIES, .n_out = PS_DIM_EMBD},
    [PS_DELTA_NORM] = {"attn_norm", PS_BLOCK_DELTA, PS_DIM_ONE, .n_out = PS_DIM_EMBD},
    [PS_DELTA_IN] = {"attn_qkv", PS_BLOCK_DELTA, PS_DIM_EMBD, .n_out = PS_DIM_CHANNELS},
    [PS_DELTA_GATE] = {"attn_gate", PS_BLOCK_DELTA, PS_DIM_EMBD, .n_out = PS_DIM_DELTA_VALUES},
    [PS_DELTA_ALPHA] = {"ssm_alpha", PS_BLOCK_DELTA, PS_DIM_EMBD, .n_out = PS_DIM_DELTA_HEADS},
    [PS_DELTA_BETA] = {"ssm_beta", PS_BLOCK_DELTA, PS_DIM_EMBD, .n_out = PS_DIM_DELTA_HEADS},
    [PS_DELTA_TAPS] = {"ssm_conv1d.weight", PS_BLOCK_DELTA, PS_DIM_TAPS, PS_DIM_CHANNELS, true},
    [PS_DELTA_RATES] = {"ssm_a", PS_BLOCK_DELTA, PS_DIM_ONE, PS_DIM_DELTA_HEADS, true},
    [PS_DELTA_ALPHA_BIASES] = {"ssm_dt.bias", PS_BLOCK_DELTA, PS_DIM_ONE, PS_DIM_DELTA_HEADS, true},
    [PS_DELTA_HEAD_NORM] = {"ssm_norm", PS_BLOCK_DELTA, PS_DIM_ONE, .n_out = PS_DIM_DELTA_HEAD},
    [PS_DELTA_OUT] = {"ssm_out", PS_BLOCK_DELTA, PS_DIM_DELTA_VALUES, .n_out = PS_DIM_EMBD},
    [PS_FFN_NORM] = {"ffn_norm", PS_BLOCK_FFN, PS_DIM_ONE, .n_out = PS_DIM_EMBD},
    [PS_FFN_GATE] = {"ffn_gate", PS_BLOCK_FFN, PS_DIM_EMBD, .n_out = PS_DIM_FF},
    [PS_FFN_UP] = {"ffn_up", PS_BLOCK_FFN, PS_DIM_EMBD, .n_out = PS_DIM_FF},
    [PS_FFN_DOWN] = {"ffn_down", PS_BLOCK_FFN, PS_DIM_FF, .n_out = PS_DIM_EMBD},
    [PS_FFN_ROUTER] = {"ffn_gate_inp", PS_BLOCK_FFN, PS_DIM_EMBD, .n_out = PS_DIM_EXPERTS},
    [PS_SHARED_GATE] = {"ffn_gate_shexp", PS_BLOCK_FFN, PS_DIM_EMBD, .n_out = PS_DIM_SHARED},
    [PS_SHARED_UP] = {"ffn_up_shexp", PS_BLOCK_FFN, PS_DIM_EMBD, .n_out = PS_DIM_SHARED},
    [PS_SHARED_DOWN] = {"ffn_down_shexp", PS_BLOCK_FFN, PS_DIM_SHARED, .n_out = PS_DIM_EMBD},
    [PS_SHARED_WEIGHT] = {"ffn_gate_inp_shexp", PS_BLOCK_FFN, PS_DIM_EMBD, .n_out = PS_DIM_ONE},
    [PS_OUTPUT_NORM] = {"output_norm", PS_BLOCK_OUTPUT, PS_DIM_ONE, .n_out = PS_DIM_EMBD},
    [PS_OUTPUT] = {"output", PS_BLOCK_OUTPUT, PS_DIM_EMBD, .n_out = PS_DIM_VOCAB},
    [PS_JOIN_TOKEN_NORM] = {"nextn.enorm", PS_BLOCK_JOIN, PS_DIM_ONE, .n_out = PS_DIM_EMBD},
    [PS_JOIN_HIDDEN_NORM] = {"nextn.hnorm", PS_BLOCK_JOIN, PS_DIM_ONE, .n_out = PS_DIM_EMBD},
    [PS_JOIN] = {"nextn.eh_proj", PS_BLOCK_JOIN, PS_DIM_JOINED, .n_out = PS_DIM_EMBD},
};

/* Groups of roles, for the initialisers of sets. */
#define QKVO [PS_ATTN_Q] = true, [PS_ATTN_K] = true, [PS_ATTN_V] = true, [PS_ATTN_OUT] = true
#define UP_DOWN [PS_FFN_UP] = true, [PS_FFN_DOWN] = true
#define COMMON [PS_ATTN_NORM] = true, QKVO, UP_DOWN, [PS_OUTPUT_NORM] = true, [PS_OUTPUT] = true
#define GATED COMMON, [PS_FFN_NORM] = true, [PS_FFN_GATE] = true
#define QK_NORMS [PS_ATTN_Q_NORM] = true, [PS_ATTN_K_NORM] = true
#define DELTA_NET                                                                                  \
    [PS_DELTA_NORM] = true, [PS_DELTA_IN] = true, [PS_DELTA_GATE] = true, [PS_DELTA_ALPHA] = true, \
    [PS_DELTA_BETA] = true, [PS_DELTA_TAPS] = true, [PS_DELTA_RATES] = true,                       \
    [PS_DELTA_ALPHA_BIASES] = true, [PS_DELTA_HEAD_NORM] = true, [PS_DELTA_OUT] = true
#define SHARED_EXPERT                                                                              \
    [PS_SHARED_GATE] = true, [PS_SHARED_UP] = true, [PS_SHARED_DOWN] = true,                       \
    [PS_SHARED_WEIGHT] = true
#define MTP [PS_JOIN_TOKEN_NORM] = true, [PS_JOIN_HIDDEN_NORM] = true, [PS_JOIN] = true

static const ps_arch archs[] = {
    {
        .name = "llama",
        .required = {GATED},
        .experts = PS_EXPERTS_PERHAPS, /* Mixtral */
        .rope_style = PS_ROPE_PAIRS,
        .activation = PS_SILU,
    },
    {
        .name = "falcon",
        .required = {COMMON},
        .optional = {[PS_ATTN_NORM_2] = true},
        .layer_norm = true,
        .rope_style = PS_ROPE_HALVES,
        .activation = PS_GELU,
    },
    {.name = "qwen2", .required = {GATED}, .rope_style = PS_ROPE_HALVES, .activation = PS_SILU},
    {.name = "qwen3",
     .required = {GATED, QK_NORMS},
     .rope_style = PS_ROPE_HALVES,
     .activation = PS_SILU},
    {
        .name = "qwen3moe",
        .required = {GATED, QK_NORMS},
        .experts = PS_EXPERTS_ALWAYS,
        .rope_style = PS_ROPE_HALVES,
        .activation = PS_SILU,
    },
    {
        .name = "qwen35",
        .required = {GATED, QK_NORMS, DELTA_NET},
        .optional = {MTP},
        .names[PS_FFN_NORM] = "post_attention_norm",
        .local = PS_CACHE_STATE,
        .usual_period = 4,
        .period_key = "full_attention_interval",
        .gates_attention = true,
        .rope_style = PS_ROPE_HALVES, /* its sections differ only for images */
        .activation = PS_SILU,
    },
    {
        .name = "qwen35moe",
        .required = {GATED, QK_NORMS, DELTA_NET, SHARED_EXPERT},
        .optional = {MTP},
        .names[PS_FFN_NORM] = "post_attention_norm",
        .local = PS_CACHE_STATE,
        .usual_period = 4,
        .period_key = "full_attention_interval",
        .experts = PS_EXPERTS_ALWAYS,
        .gates_attention = true,
        .rope_style = PS_ROPE_HALVES,
        .activation = PS_SILU,
    },
    {
        .name = "gpt-oss",
        .required = {GATED, [PS_ATTN_SINKS] = true},
        .biased = {QKVO, [PS_FFN_ROUTER] = true, [PS_FFN_GATE] = true, UP_DOWN},
        .names[PS_FFN_NORM] = "post_attention_norm",
        .local = PS_CACHE_WINDOW,
        .usual_period = 2,
        .period_key = "attention.sliding_window_pattern",
        .experts = PS_EXPERTS_ALWAYS,
        .has_exact_yarn = true,
        .rope_style = PS_ROPE_HALVES,
        .activation = PS_CLAMPED_GLU,
    },
    {
        .name = "gpt2",
        .required = {COMMON, [PS_FFN_NORM] = true},
        .layer_norm = true,
        .learned_positions = true,
        .activation = PS_GELU,
    },
};

ps_status ps_arch_find(const ps_arch **out, const char *name, const char *path, ps_error *err)
{
    if (strcmp(name, "gptoss") == 0)
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s is gpt-oss in Ollama's own layout ('gptoss'), which penstock does not "
                       "read; get ggml-org/gpt-oss-20b-GGUF or ggml-org/gpt-oss-120b-GGUF",
                       path);
    char known[256] = "";
    for (size_t i = 0; i < PS_COUNT(archs); i++) {
        if (strcmp(archs[i].name, name) == 0) {
            *out = &archs[i];
            return PS_OK;
        }
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", archs[i].name);
    }
    return ps_fail(err, PS_UNSUPPORTED,
                   "%s has the architecture '%.64s', which penstock does not support; it runs %s",
                   path, name, known);
}
