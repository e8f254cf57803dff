/* What the cases of every kind of matmul share. */
#pragma once

#include <math.h>

#include "base/size.h"
#include "kernels/check/cases.h"

/* A share of (length of the weights' row) x (largest input). Rounding errors are independent, so
 * their sum has a spread of that length times the spread of one. */
static inline float matmul_tolerance(const trial *t, ps_type type, matmul_input input)
{
    /* int8 inputs move by up to 1/254 of the largest: a spread of 1/440. Allow six of those. */
    if (ps_is_quantised(type) && input != X_EXACT && input != X_EXTREME)
        return 6.0F / 440;
    /* Tensor cores round both operands to the 11 bits of f16, or the 8 of bf16. */
    if (!t->device->is_host)
        return type == PS_BF16 ? 0x1p-6F : 0x1p-9F;
    /* float32 sums of up to 10,000 terms a lane: six times 2^-24 x sqrt(10,000) / 2. */
    return 2e-5F;
}

/* Returns the largest magnitude. Sizes change every 32 values, or every 256 where int8 must be
 * exact, so that a scale taken from the wrong block shows. */
static inline float matmul_fill_row(trial *t, float *x, size_t n, matmul_input input, size_t row)
{
    static const float wild[] = {1e6F, 0, 1e-6F};
    const float reach = input == X_WILD ? wild[row % PS_COUNT(wild)] : 1;
    float size = 1, largest = 0;
    for (size_t i = 0; i < n; i++) {
        if (i % (input == X_EXACT ? 256 : 32) == 0)
            size = reach / (float)(1 << ps_random_below(&t->random, 3));
        const float unit = trial_uniform(t, 1);
        if (input == X_EXTREME)
            x[i] = row % 2 ? -127.0F / 128 : 127.0F / 128;
        else if (input == X_EXACT)
            x[i] = size * (i % 16 == row % 16 ? copysignf(127, unit) : roundf(127 * unit)) / 128;
        else
            x[i] = size * unit;
        largest = fmaxf(largest, fabsf(x[i]));
    }
    return largest;
}

/* Scales of either sign, from 1/4 to 3/4 in size: smaller results keep their tolerances. */
static inline void matmul_add_scales(trial *t, const float *const *field, size_t n)
{
    float *scales = trial_add_floats(t, "scales", field, INPUT, n, 4, 0.5F)->data;
    for (size_t i = 0; i < n; i++)
        scales[i] += copysignf(0.25F, scales[i]);
}
