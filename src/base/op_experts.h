/* The operations of a mixture of experts. op.h has the conventions.
 *
 * A pick is one row's choice of one expert. Routing lists the picks in the device's memory and the
 * other two operations read that list, so the host need not know it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/choose_experts.h"
#include "base/quant.h"

/* What becomes of one row of an expert's results. Those with the same target form a chain. */
typedef struct {
    uint32_t target; /* a row of y */
    float weight;
    uint32_t next, previous; /* in the chain, by their numbers; PS_END_OF_CHAIN if none */
} ps_term;

#define PS_END_OF_CHAIN UINT32_MAX

/* y[target] = fmaf(weight, x[i], y[target]) for each term i, in the order of its chain. A chain may
 * begin before the operation's terms and end after them, but it enters them only once. */
typedef struct {
    const float *x;       /* [n_terms][width] */
    const ps_term *terms; /* [n_terms], aligned to 16 bytes */
    float *y;             /* [any][width]; never overlaps x */
    uint32_t n_terms, width;
    uint32_t first_term; /* the number of terms[0] */
} ps_combine_op;

enum { PS_MAX_ROUTED_EXPERTS = 512, PS_MAX_ROUTED_USED = 16 };

/* Makes each row's picks as ps_choose_experts does, to the bit, and sorts them by expert and then
 * by row. A row's terms are chained in that order. Only a GPU has this operation. */
typedef struct {
    const float *logits; /* [n_rows][n_experts] */
    ps_term *terms;      /* [n_rows * n_used], aligned to 16 bytes */
    uint32_t *sources;   /* likewise: the terms' targets again */
    uint32_t *ends;      /* [n_experts], of each one's picks. Both are aligned to 4 bytes only. */
    uint32_t n_rows, n_experts, n_used;
    /* Row r has the target r / ubatch_rows * ubatch_stride + r % ubatch_rows. */
    uint32_t ubatch_rows, ubatch_stride;
    ps_gating gating;
} ps_route_op;

#define PS_ABSENT UINT64_MAX

/* Where one expert's matrix lies, in bytes from the operation's base. */
typedef struct {
    uint64_t weights; /* as a ps_matmul's; PS_ABSENT leaves the expert's rows of y as they are */
    uint64_t bias;    /* or PS_ABSENT */
} ps_expert_matrix;

typedef struct {
    const ps_expert_matrix *matrices; /* [n_experts], aligned to 16 bytes */
    ps_type type;
    uint32_t n_out;
    float *y;            /* [n_rows][n_out]; overlaps x only if all types are quantised */
    const float *scales; /* [n_experts], as a ps_matmul's scale; or NULL */
} ps_experts_matmul;

/* Matmuls of a table of experts. Picks are sorted by expert, and the operation takes n_rows of
 * them, from first_pick. Its row i belongs to the first expert whose end is above first_pick + i;
 * there is one. Only a GPU has this operation.
 *
 * It never goes to cuBLAS, so it is slow for many rows of float weights. A row of quantised results
 * has the bits that a ps_matmul_op gives it. */
typedef struct {
    const float *x; /* [any][n_in] */
    /* [n_rows]: the row of x for each; only if all types are quantised. NULL for rows in order. */
    const uint32_t *sources;
    const uint32_t *ends; /* [n_experts], never falling. Both are aligned to 4 bytes only. */
    const uint8_t *base;
    uint32_t n_experts, first_pick, n_rows, n_in;
    uint32_t mean_rows; /* of an expert, roughly. It picks the kernel, and changes no bit. */
    uint32_t n_matmuls;
    ps_experts_matmul matmuls[2];
} ps_experts_op;
