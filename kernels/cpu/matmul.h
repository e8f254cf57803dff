/* What the parts of the matmul share. */
#pragma once

#include "kernels/cpu/kernels.h"

enum {
    PANEL = 16, /* rows of weights that meet every row of x while they are in cache */
    SPAN = 256, /* values: a whole number of blocks of every type */
};

/* A span is eight groups of 32 values, multiplied as two sets: its even groups, and its odd ones.
 * Word j of everything in set s belongs to group 2j + s, so that integer products add up within a
 * word, and four groups are scaled at once with no shuffling:
 *
 *                  word 0        word 1        word 2        word 3
 *     codes[0]     g0: 0-3       g2: 0-3       g4: 0-3       g6: 0-3         (set 0)
 *     codes[1]     g0: 4-7       g2: 4-7       ...
 *     codes[7]     g0: 28-31
 *
 * This is a set of x. A value is its code times its group's scale. */
typedef struct {
    int8_t codes[8][16];
    float scale[4];
    float minus_sum[4];         /* of each group's codes */
    float minus_half_sum[2][4]; /* of its first 16, and its last */
} x_set;

typedef struct {
    const ps_matmul_op *op;
    const ps_matmul *matmul;
    const x_set *sets; /* [span][2][op->n_rows]; zeros fill the last span */
    const uint8_t *weights;
    size_t row_bytes;
    uint32_t first_out, n_out;
} panel;

void ISA(multiply_float_panel)(const panel *p);
void ISA(multiply_quant_panel)(const panel *p);

/* Rows of y lie far apart, so each is a cache miss. */
INLINE void prefetch_results(const panel *p, size_t row)
{
    prefetch(p->matmul->y, (row * p->matmul->y_stride + p->first_out + PANEL - 1) * sizeof(float));
}

/* `out` counts from the panel's first row of weights. */
INLINE void put_result(const panel *p, size_t row, size_t out, float value)
{
    const ps_matmul *matmul = p->matmul;
    float *y = &matmul->y[row * matmul->y_stride + p->first_out + out];
    if (matmul->bias)
        value += matmul->bias[p->first_out + out];
    *y = matmul->accumulate ? *y + value : value;
}
