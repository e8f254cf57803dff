/* Matmuls of experts whose rows are listed in the device's memory, so that the host need not know
 * them. Only a GPU has this operation. op.h has the conventions. */
#pragma once

#include <stdint.h>

#include "base/quant.h"

#define PS_ABSENT UINT64_MAX

/* Where one expert's matrix lies, in bytes from the operation's base. */
typedef struct {
    uint64_t weights; /* as a ps_product's; PS_ABSENT leaves the expert's rows of y as they are */
    uint64_t bias;    /* or PS_ABSENT */
} ps_expert_matrix;

typedef struct {
    const ps_expert_matrix *matrices; /* [n_experts], aligned to 16 bytes */
    ps_type type;
    uint32_t n_out;
    float *y; /* [n_rows][n_out]; overlaps x only if all types are quantised */
} ps_experts_product;

/* A pick is one row's choice of one expert. Picks are sorted by expert, and the operation takes
 * n_rows of them, from first_pick. Its row i belongs to the first expert whose end is above
 * first_pick + i; there is one.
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
    uint32_t n_products;
    ps_experts_product products[2];
} ps_experts_op;
