/* The table of model families: how each one's checkpoint maps onto a GGUF architecture. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Facts about a model that decide which tensors it has. Its family gives some, config.json more. */
enum {
    PS_TRAIT_ANY = 1 << 0,
    PS_TRAIT_QKV_BIAS = 1 << 1,
    PS_TRAIT_OUT_BIAS = 1 << 2,
    PS_TRAIT_FFN_BIAS = 1 << 3,
    PS_TRAIT_QK_NORM = 1 << 4,
    PS_TRAIT_ONE_NORM = 1 << 5,  /* attention and the FFN share a norm */
    PS_TRAIT_TWO_NORMS = 1 << 6, /* they run in parallel, each behind its own */
    PS_TRAIT_LAYER_NORM = 1 << 7,
    PS_TRAIT_POSITIONS = 1 << 8, /* learned, in place of rope */
    PS_TRAIT_PAIRED_ROPE = 1 << 9,
    PS_TRAIT_TIED = 1 << 10,
    PS_TRAIT_WINDOW = 1 << 11, /* sliding_window applies */
    PS_TRAIT_MULTI_QUERY = 1 << 12,
    PS_TRAIT_KV_GROUPS = 1 << 13,    /* Falcon's num_kv_heads applies */
    PS_TRAIT_DENSE = 1 << 14,        /* the layout has no MoE model */
    PS_TRAIT_EXPERT_WIDTH = 1 << 15, /* experts have a width of their own, not the FFN's */
    PS_TRAIT_RENORMALISED = 1 << 16, /* the picked experts' weights are scaled to sum to 1 */
};

typedef enum {
    PS_EXTENT_NONE, /* a vector's second extent */
    PS_EXTENT_WIDTH,
    PS_EXTENT_FFN,
    PS_EXTENT_EXPERT, /* inside one */
    PS_EXTENT_EXPERTS,
    PS_EXTENT_HEAD,
    PS_EXTENT_Q,
    PS_EXTENT_KV,
    PS_EXTENT_QKV,
    PS_EXTENT_VOCAB,
    PS_EXTENT_CONTEXT,
    PS_EXTENT_KINDS,
} ps_family_extent;

/* How the checkpoint's values are arranged, where GGUF wants plain rows. */
typedef enum {
    PS_STORED_PLAIN,
    PS_STORED_HALVES,     /* each head's rope halves apart; matters with PS_TRAIT_PAIRED_ROPE */
    PS_STORED_GROUPED,    /* for each KV head: its queries, its K, its V */
    PS_STORED_TRANSPOSED, /* GPT-2's Conv1D */
} ps_stored;

/* NAME.weight, and perhaps NAME.bias. A list of these ends with an empty one. */
typedef struct {
    const char *name, *source;
    ps_family_extent n_out, n_in;
    ps_stored stored;
    uint32_t with, bias_with; /* the trait that calls for each */
} ps_family_part;

enum { PS_FAMILY_STACKS = 3 }; /* gate, up and down */

/* The names that an MoE model is published with: BLOCK.gate.weight for its router, and
 * BLOCK.experts.N.MATRIX.weight. */
typedef struct {
    const char *block, *matrices[PS_FAMILY_STACKS];
} ps_family_moe;

typedef struct {
    const char *prefix; /* of every source name but lm_head; a bare model's checkpoint has none */
    const char *layers;
    const ps_family_part *first, *layer, *last; /* in the order written; first[0] embeds tokens */
    const ps_family_moe *moe;                   /* ends each layer; NULL in a dense model */
} ps_family_layout;

/* A boolean of config.json. It turns traits on or off or, having none, must equal `only`. */
typedef struct {
    const char *key;
    uint32_t traits;
    bool only;
} ps_family_switch;

typedef struct {
    const char *model_type, *class_name;
    const char *architecture;
    const ps_family_layout *layout;
    const ps_family_switch *switches;
    uint32_t traits;
    bool gelu;             /* else SiLU */
    double eps, rope_base; /* where config.json gives none, if they are not the usual ones */
} ps_family;

/* By model_type or, where that is NULL, by class name. NULL if unknown. */
const ps_family *ps_family_find(const char *model_type, const char *class_name);

/* Whether penstock runs GGUFs of that model_type, though it cannot import its checkpoints. */
bool ps_family_needs_gguf(const char *model_type);

#define PS_FAMILY_NAMES "llama, mistral, mixtral, falcon, qwen2, qwen3, qwen3_moe and gpt2"
