/* Finding a row's keys and values, and what it may see of them. */
#pragma once

#include <float.h>
#include <math.h>

#include "kernels/cuda/common.cuh"

static_assert(PS_PAGE_SLOTS == WARP, "a page's slots are a warp's lanes, and the bits of a word");

/* Scores are kept in base 2, which the hardware exponentiates directly. */
constexpr float LOG2_E = 1.44269504089F;
/* The peak before any slot is seen. Finite, so that subtracting it from itself gives no NaN. */
constexpr float NO_PEAK = -FLT_MAX;

inline bool has_codes(const ps_kv_view &kv)
{
    return kv.types.keys == PS_Q8_0 || kv.types.values == PS_Q8_0;
}

/* For the kernels that are never given latents, so that they pay nothing for them. */
PS_INLINE ps_kv_view without_latents(ps_kv_view kv)
{
    kv.latent_size = 0;
    return kv;
}

/* Being able to read Q8_0 costs registers and instructions, so each attention kernel is compiled
 * again for F16 alone, where this makes the types constants. */
template <bool HAS_CODES> PS_INLINE ps_kv_view with_known_types(ps_kv_view kv)
{
    if (!HAS_CODES)
        kv.types = {PS_F16, PS_F16};
    return without_latents(kv);
}

/* One KV head's share of a page. Both parts start on 64 bytes. Of latents, they are the same. */
struct PageHead {
    uint8_t *keys, *values;
};

/* In page `page` of the row's sequence. */
PS_INLINE PageHead find_head(const ps_kv_view &kv, const ps_kv_row &row, uint32_t page,
                             uint32_t kv_head)
{
    const uint32_t entry = __ldg(kv.page_table + row.pages + page);
    const uint32_t key_bytes = PS_KV_HEAD_BYTES(kv.types.keys, kv.head_size);
    const uint32_t value_bytes =
        kv.latent_size ? 0 : PS_KV_HEAD_BYTES(kv.types.values, kv.head_size);
    const uint32_t page_bytes = kv.n_kv_heads * (key_bytes + value_bytes);
    uint8_t *start = (entry & PS_TRANSIENT_PAGE ? kv.transient : kv.kv_cache) +
                     (size_t)(entry & ~PS_TRANSIENT_PAGE) * page_bytes;
    uint8_t *keys = start + kv_head * key_bytes;
    return {keys,
            kv.latent_size ? keys : start + (kv.n_kv_heads * key_bytes + kv_head * value_bytes)};
}

PS_INLINE ps_type value_type(const ps_kv_view &kv)
{
    return kv.latent_size ? kv.types.keys : kv.types.values;
}

/* Comparisons, because fminf and fmaxf would turn a NaN into a number. */
PS_INLINE float clamp_to_half(float value)
{
    constexpr float limit = 65504;
    value = value > limit ? limit : value;
    return value < -limit ? -limit : value;
}

/* In a PS_Q8_0 head, the scale of the code at byte `at`. */
PS_INLINE uint32_t load_scale(const uint8_t *head, uint32_t head_size, uint32_t at)
{
    return __ldg((const ps_f16 *)(head + PS_PAGE_SLOTS * head_size) + at / PS_KV_BLOCK);
}

/* Four values as they are stored: halves, or codes and then their scale. */
template <ps_type TYPE>
PS_INLINE uint2 load_four(const uint8_t *values, uint32_t n_fours, uint32_t index)
{
    if constexpr (TYPE == PS_Q8_0)
        return make_uint2(__ldg((const uint32_t *)values + index),
                          load_scale(values, 4 * n_fours, 4 * index));
    else
        return __ldg((const uint2 *)values + index);
}

/* Four codes times their scale, exactly. Converting integers is slow, so each code, plus 128, is
 * set into the float 2^15. The offset times the scale has only 20 bits. */
PS_INLINE float4 unpack_codes(uint32_t codes, uint32_t scale_bits)
{
    const float scale = low_half(scale_bits);
    const float offset = -(32768 + 128) * scale;
    const auto unpack = [&](uint32_t i) {
        const uint32_t bits = __byte_perm(codes ^ 0x80808080, 0x47000000, 0x7404 | i << 4);
        return fmaf(__uint_as_float(bits), scale, offset);
    };
    return make_float4(unpack(0), unpack(1), unpack(2), unpack(3));
}

/* What load_four gave. */
template <ps_type TYPE> PS_INLINE float4 unpack_four(uint2 packed)
{
    return TYPE == PS_Q8_0 ? unpack_codes(packed.x, packed.y) : unpack_halves(packed);
}

/* Bit i is set if the row attends to slot i of the page. */
PS_INLINE uint32_t visible_slots(const ps_kv_row &row, const uint32_t *masks, uint32_t page)
{
    const uint32_t first = page * PS_PAGE_SLOTS;
    if (first > row.slot)
        return 0;
    if (first + PS_PAGE_SLOTS <= row.n_trunk)
        return ~0U;

    const uint32_t last = min(row.slot - first, PS_PAGE_SLOTS - 1U);
    uint32_t bits;
    if (first < row.n_trunk) {
        const uint32_t n_trunk = row.n_trunk - first;
        const uint32_t tree = n_trunk <= last ? __ldg(masks + row.mask) : 0;
        bits = ((1U << n_trunk) - 1) | tree << n_trunk;
    } else {
        const uint32_t bit = first - row.n_trunk;
        const uint32_t *words = masks + row.mask + bit / 32;
        const bool takes_two = bit % 32 + last >= 32; /* the mask ends with the row's own bit */
        bits = __funnelshift_r(__ldg(words), takes_two ? __ldg(words + 1) : 0, bit % 32);
    }
    return bits & (~0U >> (31 - last));
}

/* The first slot that a row of the operation may see. */
PS_INLINE uint32_t window_start(const ps_attend_op &op, uint32_t row)
{
    return op.firsts ? __ldg(op.firsts + row) : 0;
}

/* Bit i is set if slot i of the page is not before `start`. */
PS_INLINE uint32_t slots_from(uint32_t start, uint32_t page)
{
    const uint32_t n_before = start - min(start, page * PS_PAGE_SLOTS);
    return n_before < PS_PAGE_SLOTS ? ~0U << n_before : 0;
}

/* Where a block leaves one query's share of the result. A query is row * n_heads + head. */
struct SpanResult {
    float4 *sums;
    float shrink;  /* for the sink */
    float inverse; /* of the total; 1 if there is a merge to apply that */

    /* Notes the peak and the total for the merge, if there is one and `notes` is set. The sink
     * counts as a slot of the first span. */
    PS_INLINE SpanResult(const ps_attend_op &op, const ps_cuda_spans &spans, size_t query,
                         uint32_t span, float peak, float total, bool notes)
    {
        shrink = 1;
        if (op.sinks && span == 0) {
            const float sink = __ldg(op.sinks + (uint32_t)query % op.kv.n_heads) * LOG2_E;
            const float higher = fmaxf(peak, sink);
            shrink = exp2f(peak - higher);
            total = fmaf(total, shrink, exp2f(sink - higher));
            peak = higher;
        }
        const size_t part = query * spans.n_spans + span;
        const bool is_whole = spans.n_spans == 1;
        sums = (float4 *)((is_whole ? op.out : spans.sums) + part * PS_KV_VALUE_SIZE(op.kv));
        inverse = is_whole ? 1 / total : 1;
        if (notes && !is_whole)
            spans.weights[part] = make_float2(peak, total);
    }

    /* With the roundings, and the sign of zero, that a merge with empty spans would give. */
    PS_INLINE void write(uint32_t four, float4 sum) const
    {
        sums[four] = times(add_scaled(zero4(), sum, shrink), inverse);
    }
};
