/* GGUF headers of four layers, with the widths of published models and no weights. */
#pragma once

#include "model/gguf/gguf.h"

typedef struct {
    const char *arch;
    uint32_t n_embd, n_ff, n_heads, n_kv_heads, head_size, n_vocab;
    uint32_t n_experts, n_used, shared;
    uint32_t n_delta_heads; /* a Qwen3.5, with a draft layer as its fifth */
    uint32_t window;        /* a gpt-oss */
} widths;

ps_gguf *header_of(widths w);
