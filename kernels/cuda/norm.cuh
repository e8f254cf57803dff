/* What the kernels with a norm in them share. */
#pragma once

#include "kernels/cuda/quantise.cuh"

/* Nothing promises gains and biases more than a float's alignment. */
PS_INLINE float4 load_gains(const float *from)
{
    return make_float4(__ldg(from), __ldg(from + 1), __ldg(from + 2), __ldg(from + 3));
}

/* One over a row's root mean square, given each thread's sum of squares. The whole block calls. */
PS_INLINE float inverse_rms(float squares, uint32_t width, float eps)
{
    return rsqrtf(block_reduce<Sum>(squares) / width + eps);
}
