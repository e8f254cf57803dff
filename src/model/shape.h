/* A model's sizes and constants: those of the whole, and a description of each layer. Nothing
 * outside this folder needs to know the architecture. */
#pragma once

#include "model/arch.h"
#include "model/gguf/gguf.h"

enum { PS_MAX_ROPES = 2, PS_MAX_CACHES = 16 }; /* different ones in a model */

typedef struct {
    uint32_t n_pairs; /* of a head's values that rotate; 0 with learned positions */
    ps_rope_style style;
    float base;
    float stretch;   /* the context is this many times the trained one */
    float amplitude; /* multiplies cosines and sines */
    /* YaRN leaves alone the pairs that turn over beta_fast times in the original context,
     * stretches those under beta_slow, and blends the rest. */
    bool is_yarn, is_exact;
    uint32_t original_context;
    float beta_fast, beta_slow;
    float log_multiplier; /* of the stretch, in a divisor of YaRN's amplitude; or 0 */
} ps_rope_shape;

/* What a layer caches of each sequence. Plans and schedules go by this alone. */
typedef struct {
    ps_cache_kind kind;
    uint32_t window;    /* the slots that a row sees; 0 for all */
    uint64_t n_keys;    /* in one slot, which has as many values */
    uint64_t slot_macs; /* multiply-adds for one row to attend to one slot, or to update a state */
    uint64_t state_floats, note_floats; /* of a recurrent state, and of a tree's branch beside it */
} ps_cache_shape;

/* A size is 0 where the layer has no such part. */
typedef struct {
    ps_block mixer; /* PS_BLOCK_ATTENTION or PS_BLOCK_DELTA */
    uint32_t cache; /* among the shape's */

    uint32_t n_heads, n_kv_heads, head_size;
    uint32_t n_queries, n_keys; /* values in all of a row's heads; there are as many V as K */
    uint32_t n_gates;           /* n_queries, if each head of Q is followed by a gate */
    uint32_t window;
    uint32_t rope; /* among the shape's */
    float attention_scale;

    ps_delta_shape delta;

    uint32_t n_ff;                 /* of a dense FFN */
    uint32_t n_ff_exp, n_ff_shexp; /* of one expert, and of the one that every row uses */
    uint32_t first_expert;         /* its number among all the model's */
    ps_activation activation;
    bool has_ffn_gate;
    bool is_parallel; /* the FFN reads the layer's input, not attention's output */
} ps_layer;

typedef struct {
    const ps_arch *arch;
    uint32_t n_embd, n_vocab, trained_context;
    float norm_eps;
    /* These multiply the embeddings and each block's result, and divide the logits. */
    float embedding_scale, residual_scale, logit_divisor;
    /* A query is multiplied by 1 + scale * ln(1 + floor(position / length)), unless scale is 0. */
    float temperature_scale;
    uint32_t temperature_length;
    bool layer_norm; /* else RMSNorm */
    bool is_mtp;     /* it is another model's draft layer, and reads that model's hidden states */

    uint32_t n_experts, n_used; /* in a layer that has a router, and for each row; or 0 */
    uint32_t n_leading_dense;   /* the layers before the first that has one */
    ps_gating gating;           /* without its biases, which are each layer's own */
    ps_rope_shape ropes[PS_MAX_ROPES];

    ps_layer *layers; /* n_layers, and after them the draft layers */
    uint32_t n_layers, n_draft_layers;

    /* These follow from the layers. */
    ps_layer largest; /* the most that any layer has of each size: scratch is made for it */
    ps_cache_shape caches[PS_MAX_CACHES]; /* by rising kind; the first is empty */
    uint32_t n_all_experts;
    uint32_t odd_head_size; /* one that is no multiple of PS_KV_BLOCK, or 0 */
} ps_shape;

/* Whether some layers hold only how a sequence stands now, so that pages cannot take it back. */
static inline bool ps_shape_has_states(const ps_shape *shape)
{
    for (uint32_t i = 1; i < PS_MAX_CACHES; i++)
        if (shape->caches[i].window || shape->caches[i].state_floats)
            return true;
    return false;
}

/* The vocabulary's size is the embedding table's, whatever the metadata say. The caller frees
 * shape->layers, also after a failure. */
ps_status ps_shape_read(ps_shape *shape, const ps_gguf *gguf, ps_error *err);

/* Sets what follows from the layers. `path` is for a message. */
ps_status ps_shape_sum_up(ps_shape *shape, const char *path, ps_error *err);

uint32_t ps_layer_dim(const ps_shape *shape, const ps_layer *layer, ps_dim dim);
