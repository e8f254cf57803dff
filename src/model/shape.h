/* A model's sizes and constants, from its metadata. */
#pragma once

#include "model/arch.h"
#include "model/gguf/gguf.h"

typedef struct {
    uint32_t n_rope_pairs; /* pairs of a head's values that turn; 0 with learned positions */
    float base;
    float stretch;   /* the context is this many times the trained one */
    float amplitude; /* multiplies cosines and sines */
    /* YaRN leaves alone the pairs that turn over beta_fast times in the original context,
     * stretches those under beta_slow, and blends the rest. */
    bool is_yarn, is_exact;
    uint32_t original_context;
    float beta_fast, beta_slow;
} ps_rope_shape;

typedef struct {
    const ps_arch *arch;
    uint32_t n_layers, n_heads, n_kv_heads;
    uint32_t dims[PS_DIMS];
    uint32_t trained_context;
    float norm_eps;
    ps_rope_shape rope;
    uint32_t period;         /* of the layers that attend to all */
    uint32_t window;         /* the slots that a row sees in the others, if they keep one; else 0 */
    ps_delta_shape delta;    /* zeros unless they keep a state */
    uint32_t n_draft_layers; /* after the n_layers */
    ps_role_set roles; /* the set that it must have: its architecture's, with experts or without */
    uint32_t n_used;   /* experts for each row; 0 in a dense model */
    bool renormalises; /* their weights add up to 1, where a softmax over all would give less */
} ps_shape;

static inline ps_cache_kind ps_shape_cache_kind(const ps_shape *shape, uint32_t layer)
{
    return (layer + 1) % shape->period ? shape->arch->local : PS_CACHE_FULL;
}

/* Whether some layers hold only how a sequence stands now, so that pages cannot take it back. */
static inline bool ps_shape_has_states(const ps_shape *shape)
{
    return shape->window || shape->delta.n_heads;
}

/* It is another model's own draft. */
static inline bool ps_shape_reads_hidden(const ps_shape *shape)
{
    return shape->roles[PS_JOIN];
}

/* The vocabulary's size is the embedding table's, whatever the metadata say. */
ps_status ps_shape_read(ps_shape *shape, const ps_gguf *gguf, ps_error *err);
