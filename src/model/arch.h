/* The table of architectures, and of the roles that their tensors play. */
#pragma once

#include "base/error.h"
#include "base/op.h"

/* A block is the arithmetic done on one unit of weights. */
typedef enum { PS_BLOCK_ATTENTION, PS_BLOCK_FFN, PS_BLOCK_OUTPUT, PS_BLOCKS } ps_block;

/* The sizes in which tensors' shapes are stated. */
typedef enum {
    PS_DIM_ONE,
    PS_DIM_WIDTH,
    PS_DIM_HEAD,
    PS_DIM_QUERIES, /* heads x head size */
    PS_DIM_KEYS,    /* KV heads x head size */
    PS_DIM_HIDDEN,  /* inside the FFN, or one expert */
    PS_DIM_EXPERTS, /* in a layer; 0 in a dense model */
    PS_DIM_VOCAB,
    PS_DIMS,
} ps_dim;

typedef enum {
    PS_ATTN_NORM,
    PS_ATTN_NORM_2, /* if present it feeds attention, and PS_ATTN_NORM the parallel FFN */
    PS_ATTN_Q,
    PS_ATTN_K,
    PS_ATTN_V,
    PS_ATTN_Q_NORM,
    PS_ATTN_K_NORM,
    PS_ATTN_OUT,
    PS_FFN_NORM,
    PS_FFN_GATE,
    PS_FFN_UP,
    PS_FFN_DOWN,
    PS_FFN_ROUTER,
    PS_OUTPUT_NORM,
    PS_OUTPUT,
    PS_ROLES,
} ps_role;

/* A role is NAME.weight, [n_out][n_in], and perhaps NAME.bias, [n_out]. A norm has n_in of one. */
typedef struct {
    const char *name;
    ps_block block;
    ps_dim n_in, n_out;
} ps_role_info;

extern const ps_role_info ps_roles[PS_ROLES];

#define PS_ROLE(role) (1U << (role))

/* The matrices that each expert has for itself. */
enum { PS_EXPERT_ROLES = PS_ROLE(PS_FFN_GATE) | PS_ROLE(PS_FFN_UP) | PS_ROLE(PS_FFN_DOWN) };

typedef enum { PS_EXPERTS_NEVER, PS_EXPERTS_PERHAPS, PS_EXPERTS_ALWAYS } ps_expert_use;

typedef struct {
    const char *name; /* general.architecture */
    /* Sets of PS_ROLE. Without PS_FFN_NORM the FFN runs parallel to attention, on its input;
     * without PS_FFN_GATE it is not gated. */
    uint32_t required, optional;
    ps_expert_use experts;  /* with a router, they take the place of the FFN's three matrices */
    bool layer_norm;        /* else RMSNorm */
    bool learned_positions; /* else rope */
    ps_rope_style rope_style;
    ps_activation activation;
} ps_arch;

/* An unknown name is refused with a list of the known ones. `path` is for that message. */
ps_status ps_arch_find(const ps_arch **out, const char *name, const char *path, ps_error *err);
