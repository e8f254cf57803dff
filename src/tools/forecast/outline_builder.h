/* A model layer by layer, on its way to an outline. Only for outline*.c. */
#pragma once

#include "tools/forecast/outline.h"

enum { PS_OUTLINE_MAX_LAYERS = 4096, PS_OUTLINE_MAX_DIM = 1 << 24 };

typedef enum { PS_PART_ATTENTION, PS_PART_FFN, PS_PART_EXPERTS, PS_PARTS } ps_part_kind;

typedef struct {
    uint64_t bytes, n_values;
} ps_part;

/* For one slot: the values that are stored, and the multiply-adds for a row to attend to them. */
typedef struct {
    uint64_t n_values, n_macs;
} ps_outline_kv;

typedef struct {
    ps_part parts[PS_PARTS];
    ps_outline_kv kv;
    uint32_t n_experts; /* 0 for the outline's */
    bool is_local;      /* it sees only a window */
    bool is_recurrent;
    /* Outputs of K, V, fused QKV and the latent KV; inputs of attn_output; experts. Or 0. */
    uint32_t n_keys, n_values, n_fused, n_latent, n_attended, n_stacked;
} ps_outline_layer;

/* What is not known is 0. */
typedef struct {
    ps_outline_layer layers[PS_OUTLINE_MAX_LAYERS]; /* the shape's n_layers count */
    ps_part output;
    uint32_t n_heads;
    uint32_t n_ff; /* the widest inside of an FFN or an expert */

    /* Only for an outline that is made from tensors. */
    ps_part token_table;
    ps_type table_type;
    bool has_output_matrix;
    uint64_t unused_bytes;
    uint32_t window;             /* of the layers that have one */
    uint32_t n_mtp_layers;       /* at the end, which predict further tokens */
    uint32_t n_shared_kv_layers; /* at the end, which read an earlier layer's KV */
    uint32_t latent_rank;        /* of compressed keys and values */
    uint64_t state_values;       /* of one recurrent layer */
    uint32_t usual_kv_values;    /* by the metadata, for a layer whose tensors do not show it */
} ps_outline_builder;

/* Gives the outline its units, its KV and its shape. */
ps_status ps_outline_finish(const ps_outline_builder *builder, ps_outline *outline, ps_error *err);

typedef struct {
    const char *name; /* as GGUF or transformers spells it */
    ps_type type;
    uint64_t bytes, n_values;
    uint64_t n_in, n_out, n_stacked; /* n_out is 1 for a vector; 0 for a shape that is not known */
} ps_outline_tensor;

/* Set the shape's n_layers, the MTP layers included, and the builder's n_mtp_layers first. */
void ps_outline_add(ps_outline_builder *builder, ps_outline *outline,
                    const ps_outline_tensor *tensor);
/* After the last tensor, in place of ps_outline_finish. `name` is for messages. */
ps_status ps_outline_conclude(ps_outline_builder *builder, ps_outline *outline, const char *name,
                              ps_error *err);
/* Every `period`th layer sees all the context. With 0, by the architecture's custom. */
void ps_outline_set_windows(ps_outline_builder *builder, const ps_outline *outline,
                            uint32_t period);

/* Sets why_not from a message that begins with `path`. */
void ps_outline_refuse(ps_outline *outline, const char *path, const ps_error *refusal);
