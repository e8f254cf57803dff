#include "model/arch.h"

#include <stdio.h>
#include <string.h>

#include "base/size.h"

const ps_role_info ps_roles[PS_ROLES] = {
    [PS_ATTN_NORM] = {"attn_norm", PS_BLOCK_ATTENTION, PS_DIM_ONE, PS_DIM_WIDTH},
    [PS_ATTN_NORM_2] = {"attn_norm_2", PS_BLOCK_ATTENTION, PS_DIM_ONE, PS_DIM_WIDTH},
    [PS_ATTN_Q] = {"attn_q", PS_BLOCK_ATTENTION, PS_DIM_WIDTH, PS_DIM_QUERIES},
    [PS_ATTN_K] = {"attn_k", PS_BLOCK_ATTENTION, PS_DIM_WIDTH, PS_DIM_KEYS},
    [PS_ATTN_V] = {"attn_v", PS_BLOCK_ATTENTION, PS_DIM_WIDTH, PS_DIM_KEYS},
    [PS_ATTN_Q_NORM] = {"attn_q_norm", PS_BLOCK_ATTENTION, PS_DIM_ONE, PS_DIM_HEAD},
    [PS_ATTN_K_NORM] = {"attn_k_norm", PS_BLOCK_ATTENTION, PS_DIM_ONE, PS_DIM_HEAD},
    [PS_ATTN_OUT] = {"attn_output", PS_BLOCK_ATTENTION, PS_DIM_QUERIES, PS_DIM_WIDTH},
    [PS_FFN_NORM] = {"ffn_norm", PS_BLOCK_FFN, PS_DIM_ONE, PS_DIM_WIDTH},
    [PS_FFN_GATE] = {"ffn_gate", PS_BLOCK_FFN, PS_DIM_WIDTH, PS_DIM_HIDDEN},
    [PS_FFN_UP] = {"ffn_up", PS_BLOCK_FFN, PS_DIM_WIDTH, PS_DIM_HIDDEN},
    [PS_FFN_DOWN] = {"ffn_down", PS_BLOCK_FFN, PS_DIM_HIDDEN, PS_DIM_WIDTH},
    [PS_FFN_ROUTER] = {"ffn_gate_inp", PS_BLOCK_FFN, PS_DIM_WIDTH, PS_DIM_EXPERTS},
    [PS_OUTPUT_NORM] = {"output_norm", PS_BLOCK_OUTPUT, PS_DIM_ONE, PS_DIM_WIDTH},
    [PS_OUTPUT] = {"output", PS_BLOCK_OUTPUT, PS_DIM_WIDTH, PS_DIM_VOCAB},
};

enum {
    COMMON = PS_ROLE(PS_ATTN_NORM) | PS_ROLE(PS_ATTN_Q) | PS_ROLE(PS_ATTN_K) | PS_ROLE(PS_ATTN_V) |
             PS_ROLE(PS_ATTN_OUT) | PS_ROLE(PS_FFN_UP) | PS_ROLE(PS_FFN_DOWN) |
             PS_ROLE(PS_OUTPUT_NORM) | PS_ROLE(PS_OUTPUT),
    GATED = COMMON | PS_ROLE(PS_FFN_NORM) | PS_ROLE(PS_FFN_GATE),
    QWEN3 = GATED | PS_ROLE(PS_ATTN_Q_NORM) | PS_ROLE(PS_ATTN_K_NORM),
};

static const ps_arch archs[] = {
    {
        .name = "llama",
        .required = GATED,
        .experts = PS_EXPERTS_PERHAPS, /* Mixtral */
        .rope_style = PS_ROPE_PAIRS,
        .activation = PS_SILU,
    },
    {
        .name = "falcon",
        .required = COMMON,
        .optional = PS_ROLE(PS_ATTN_NORM_2),
        .layer_norm = true,
        .rope_style = PS_ROPE_HALVES,
        .activation = PS_GELU,
    },
    {.name = "qwen2", .required = GATED, .rope_style = PS_ROPE_HALVES, .activation = PS_SILU},
    {.name = "qwen3", .required = QWEN3, .rope_style = PS_ROPE_HALVES, .activation = PS_SILU},
    {
        .name = "qwen3moe",
        .required = QWEN3,
        .experts = PS_EXPERTS_ALWAYS,
        .rope_style = PS_ROPE_HALVES,
        .activation = PS_SILU,
    },
    {
        .name = "gpt2",
        .required = COMMON | PS_ROLE(PS_FFN_NORM),
        .layer_norm = true,
        .learned_positions = true,
        .activation = PS_GELU,
    },
};

ps_status ps_arch_find(const ps_arch **out, const char *name, const char *path, ps_error *err)
{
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
