/* How a block of the tensor-core kernel brings a page's keys or values to shared memory, as f16. */
#pragma once

#include "kernels/cuda/pages.cuh"

PS_INLINE uint32_t zero_unless_finite(uint32_t halves)
{
    /* An exponent of all ones carries into the sign's place. */
    const uint32_t carries = ((halves & 0x7C007C00) + 0x04000400) & 0x80008000;
    return halves & ~((carries >> 15) * 0xFFFF);
}

PS_INLINE __half2 as_halves(uint32_t word)
{
    return __halves2half2(__ushort_as_half((uint16_t)word),
                          __ushort_as_half((uint16_t)(word >> 16)));
}

/* Eight codes times their scale, as halves. Each code, plus 128, is set into the half 1024. */
PS_INLINE uint4 decode_eight(uint32_t low, uint32_t high, uint32_t scale_bits)
{
    /* A block that reaches 65,504 has its scale rounded up to 516, and 127 of those overflow. */
    constexpr uint32_t overflowing = 0x6008;
    const __half2 scale = as_halves((scale_bits - (scale_bits == overflowing)) * 0x10001);
    const auto decode = [&](uint32_t codes, uint32_t selector) {
        const __half2 offset = as_halves(__byte_perm(codes ^ 0x80808080, 0x64646464, selector));
        const __half2_raw pair = __hmul2(__hsub2(offset, as_halves(0x64806480)), scale);
        return pair.x | (uint32_t)pair.y << 16;
    };
    return make_uint4(decode(low, 0x4140), decode(low, 0x4342), decode(high, 0x4140),
                      decode(high, 0x4342));
}

/* A thread's share of one head of a page: 16 bytes from each of a few slots. It takes DEPTH values
 * of each from `first_column` on, with zeros past the head's end. */
template <int DEPTH, int THREADS> struct PageShare {
    static constexpr uint32_t row_words = DEPTH / 8;
    static constexpr uint32_t slot_step = THREADS / row_words;
    static constexpr uint32_t n_words = PS_PAGE_SLOTS / slot_step;
    uint4 words[n_words]; /* codes need half of these, and half as many threads to a row */
    uint32_t scales[n_words / 2];

    /* Both types take the same loads, so that nothing has to wait for them before stage(). */
    PS_INLINE void fetch(const uint8_t *head, ps_type type, uint32_t head_size,
                         uint32_t first_column)
    {
        const bool is_coded = type == PS_Q8_0;
        const uint32_t row_bytes = is_coded ? head_size : 2 * head_size;
        const uint32_t place = is_coded ? 2 * threadIdx.x : threadIdx.x;
        const uint32_t column = first_column + place % row_words * 8;
        const uint32_t first = place / row_words * row_bytes + (is_coded ? column : 2 * column);
#pragma unroll
        for (uint32_t i = 0; i < n_words; i++) {
            const uint32_t at = first + i * slot_step * 2 * head_size;
            if (column < head_size && (i < n_words / 2 || !is_coded))
                words[i] = __ldg((const uint4 *)(head + at));
            if (column < head_size && i < n_words / 2 && is_coded)
                scales[i] = load_scale(head, head_size, at);
        }
    }

    /* A weight of zero would not cancel the NaN that an unwritten slot may hold. */
    static PS_INLINE uint4 finite_if(bool is_needed, uint4 word)
    {
        if (!is_needed)
            return word;
        return make_uint4(zero_unless_finite(word.x), zero_unless_finite(word.y),
                          zero_unless_finite(word.z), zero_unless_finite(word.w));
    }

    template <int STRIDE>
    PS_INLINE void stage(ps_f16 (*rows)[STRIDE], ps_type type, bool makes_finite) const
    {
        if (type == PS_Q8_0) {
            const uint32_t place = 2 * threadIdx.x;
#pragma unroll
            for (uint32_t i = 0; i < n_words / 2; i++) {
                uint4 *to =
                    (uint4 *)rows[place / row_words + 2 * i * slot_step] + place % row_words;
                to[0] = finite_if(makes_finite, decode_eight(words[i].x, words[i].y, scales[i]));
                to[1] = finite_if(makes_finite, decode_eight(words[i].z, words[i].w, scales[i]));
            }
        } else {
#pragma unroll
            for (uint32_t i = 0; i < n_words; i++)
                ((uint4 *)rows[threadIdx.x / row_words + i * slot_step])[threadIdx.x % row_words] =
                    finite_if(makes_finite, words[i]);
        }
    }
};
