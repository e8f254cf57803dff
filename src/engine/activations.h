/* The memory that a pass works in. Each carve takes its buffers from an arena, or measures them. */
#pragma once

#include "base/arena.h"
#include "engine/row.h"
#include "model/shape.h"

/* What the host prepares for a pass, in one piece so that one copy carries it. */
typedef struct {
    float *x;             /* [n_rows][width]: embeddings, and from then on the residual stream */
    float *turns;         /* [n_rows][n_turns][2] */
    ps_kv_row *kv_rows;   /* [n_rows] */
    ps_row_group *groups; /* at most [n_rows], tile by tile */
    uint32_t *picks;      /* the rows that want logits */
    uint32_t *page_table;
    uint32_t *masks;
} ps_inputs;

void ps_inputs_carve(ps_inputs *inputs, ps_arena *arena, const ps_shape *shape,
                     const ps_workload *workload, uint32_t n_rows);

/* What the host and the device exchange. A GPU has a twin of this in pinned memory. */
typedef struct {
    uint8_t *inputs; /* for ps_inputs_carve */
    float *logits;   /* [logit_rows][n_vocab] */
} ps_exchange;

void ps_exchange_carve(ps_exchange *exchange, ps_arena *arena, const ps_shape *shape,
                       const ps_workload *workload, uint32_t pass_rows);

typedef struct {
    ps_exchange exchange;
    float *ffn_input; /* [pass_rows][width], where the FFN is parallel to attention; else NULL */
    float *picked;    /* [logit_rows][width], after the output norm */
    /* The rest hold one tile. Attention's and the FFN's share their memory. */
    float *normed;
    float *q, *k, *v, *attended;
    float *up, *gate;
} ps_activations;

void ps_activations_carve(ps_activations *activations, ps_arena *arena, const ps_shape *shape,
                          const ps_workload *workload, uint32_t pass_rows);
