/* Activations as 8-bit codes. Every kernel that makes them calls this, so their bits agree. */
#pragma once

#include "kernels/cuda/common.cuh"

/* Stores the codes of values 4 * four and on, if `is_real`. The whole warp calls, and each four
 * neighbouring lanes hold one run. */
PS_INLINE void store_codes(ps_cuda_coded to, size_t four, float4 v, bool is_real)
{
    static_assert(PS_CUDA_RUN == 4 * 4, "a run is four lanes of four values");
    /* As integers, magnitudes keep their order, and NaN is the largest. */
    const auto bits = [](float value) { return __float_as_uint(fabsf(value)); };
    uint32_t largest = max(max(bits(v.x), bits(v.y)), max(bits(v.z), bits(v.w)));
    largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
    largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
    const float peak = __uint_as_float(largest);

    v = times(v, peak > 0x1p-120F ? 127 / peak : 0);
    const int4 codes = {__float2int_rn(v.x), __float2int_rn(v.y), __float2int_rn(v.z),
                        __float2int_rn(v.w)};
    int sum = codes.x + codes.y + codes.z + codes.w;
    sum += __shfl_xor_sync(ALL_LANES, sum, 1);
    sum += __shfl_xor_sync(ALL_LANES, sum, 2);
    if (!is_real)
        return;

    ((uint32_t *)to.codes)[four] = __byte_perm(__byte_perm(codes.x, codes.y, 0x40),
                                               __byte_perm(codes.z, codes.w, 0x40), 0x5410);
    /* NaN if a value is not finite, which codes alone would hide. */
    const float scale = fmaf(peak, 0, peak * (1.0F / 127));
    if (four % 4 == 0)
        to.scales[four / 4] = make_float2(scale, scale * sum);
}
