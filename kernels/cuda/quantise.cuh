/* Activations as 8-bit codes. Every kernel that makes them calls this, so their bits agree. */
#pragma once

#include "kernels/cuda/common.cuh"

/* Stores the codes of values 4 * four and on, if `is_real`. The whole warp calls, and each eight
 * neighbouring lanes hold one group. */
PS_INLINE void store_codes(const ps_cuda_coded &to, uint32_t four, float4 v, bool is_real)
{
    constexpr uint32_t lanes = PS_GROUP_VALUES / 4;
    /* As integers, magnitudes keep their order, and NaN is the largest. */
    const auto bits = [](float value) { return __float_as_uint(fabsf(value)); };
    uint32_t largest = max(max(bits(v.x), bits(v.y)), max(bits(v.z), bits(v.w)));
#pragma unroll
    for (uint32_t step = 1; step < lanes; step *= 2)
        largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, step));
    const float peak = __uint_as_float(largest);

    v = times(v, peak > PS_LEAST_PEAK ? 127 / peak : 0);
    const int4 codes = {__float2int_rn(v.x), __float2int_rn(v.y), __float2int_rn(v.z),
                        __float2int_rn(v.w)};
    int half_sum = codes.x + codes.y + codes.z + codes.w;
    half_sum += __shfl_xor_sync(ALL_LANES, half_sum, 1);
    half_sum += __shfl_xor_sync(ALL_LANES, half_sum, 2);
    const int sum = half_sum + __shfl_xor_sync(ALL_LANES, half_sum, 4);
    if (!is_real)
        return;

    uint32_t group = four / lanes, word = four;
    if (to.plane_rows) {
        group = group % to.row_groups * to.plane_rows + group / to.row_groups;
        word = group / 2 * 2 * lanes + four % 4 * 4 + four % lanes / 4 * 2 + group % 2;
    }
    to.codes[word] = __byte_perm(__byte_perm(codes.x, codes.y, 0x40),
                                 __byte_perm(codes.z, codes.w, 0x40), 0x5410);
    if (four % lanes == 0) {
        to.scales[group] = peak / 127;
        to.sums[group] = (float)sum;
        to.first_sums[group] = (float)half_sum;
    }
}
