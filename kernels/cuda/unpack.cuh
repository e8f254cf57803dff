/* Reading weights in the file's layout: one small unpacker for each type, and their table.
 * src/base/quant.c defines the layouts. */
#pragma once

#include "kernels/cuda/slice.cuh"
#include "kernels/cuda/unpack_codebook.cuh"

/* The field of BITS bits at `shift` in each of 16 bytes. */
template <int BITS>
PS_INLINE Run make_run(const uint32_t *words, uint32_t shift, float scale, float offset)
{
    Run run = {{}, scale, offset};
#pragma unroll
    for (int i = 0; i < 4; i++)
        run.codes[i] = (words[i] >> shift) & (((1U << BITS) - 1) * EACH_BYTE);
    return run;
}

/* Puts another such field on top of codes of LOW_BITS bits. A rotation moves it either way. */
template <int BITS, int LOW_BITS>
PS_INLINE void top_run(Run &run, const uint32_t *words, uint32_t shift)
{
#pragma unroll
    for (int i = 0; i < 4; i++)
        run.codes[i] |= __funnelshift_r(words[i], words[i], shift - LOW_BITS) &
                        ((((1U << BITS) - 1) << LOW_BITS) * EACH_BYTE);
}

/* Codes of two such fields, less half their range. At the top of its byte, a code needs only its
 * highest bit turned over for that, and the scale makes up for its place. */
template <int LOW_BITS, int HIGH_BITS>
PS_INLINE Run make_centred_run(const uint32_t *lows, uint32_t low_shift, const uint32_t *highs,
                               uint32_t high_shift, float scale)
{
    constexpr uint32_t high_place = 8 - HIGH_BITS, low_place = high_place - LOW_BITS;
    constexpr uint32_t high_mask = (256 - (1 << high_place)) * EACH_BYTE;
    constexpr uint32_t low_mask = ((1 << high_place) - (1 << low_place)) * EACH_BYTE;
    Run run = {{}, scale / (1 << low_place), 0};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint32_t low = __funnelshift_r(lows[i], lows[i], low_shift - low_place);
        const uint32_t high = __funnelshift_r(highs[i], highs[i], high_shift - high_place);
        run.codes[i] = (low & low_mask) | ((high & high_mask) ^ 128 * EACH_BYTE);
    }
    return run;
}

/* Takes BIAS from codes of under eight bits. With its top bit set, a byte never borrows. */
template <uint32_t BIAS> PS_INLINE Slice make_signed(Slice slice)
{
#pragma unroll
    for (int i = 0; i < 8; i++) {
        uint32_t &codes = slice.runs[i / 4].codes[i % 4];
        codes = (codes + (128 - BIAS) * EACH_BYTE) ^ (128 * EACH_BYTE);
    }
    return slice;
}

/* A 32-value block. Bit i of fifth_bits tops value i. */
PS_INLINE Slice unpack_nibbles(const uint32_t *qs, uint32_t fifth_bits, float scale, float offset)
{
    Slice slice = {{make_run<4>(qs, 0, scale, offset), make_run<4>(qs, 4, scale, offset)}};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        /* The product has copies of four bits 7 apart, which puts bit j at bit 4 of byte j. */
        const uint32_t spread = ((fifth_bits >> (4 * i)) & 15) * 0x02040810;
        slice.runs[i / 4].codes[i % 4] |= spread & (16 * EACH_BYTE);
    }
    return slice;
}

/* The bytes of `table` that each of the eight lowest pairs of bits picks, in order. */
PS_INLINE uint2 look_up_pairs(uint32_t table, uint32_t pairs)
{
    const uint32_t evens = __byte_perm(table, 0, pairs & 0x3333);
    const uint32_t odds = __byte_perm(table, 0, (pairs >> 2) & 0x3333);
    return make_uint2(__byte_perm(evens, odds, 0x5140), __byte_perm(evens, odds, 0x7362));
}

/* Each bit becomes a nibble, which then picks -1 or 1. */
struct Q1_0 : InGroups<PS_Q1_0, ps_q1_0, 128> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const float d = low_half(__ldg(&block->d));
        const auto signs = [](uint32_t nibbles) { return __byte_perm(0x01FF, 0, nibbles); };
        Slice slice;
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint32_t bits = __ldg((const uint16_t *)block->qs + 2 * s + r);
            const uint2 n = look_up_pairs(0x11100100, bits);
            slice.runs[r] = {{signs(n.x), signs(n.x >> 16), signs(n.y), signs(n.y >> 16)}, d, 0};
        }
        return slice;
    }
};

struct Q2_0 : InGroups<PS_Q2_0, ps_q2_0, 64> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        constexpr uint32_t levels = 0x020100FF;
        const float d = low_half(__ldg(&block->d));
        const Words<2> qs = load<2>(block->qs + 8 * s);
        Slice slice;
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint2 a = look_up_pairs(levels, qs.at[r]);
            const uint2 b = look_up_pairs(levels, qs.at[r] >> 16);
            slice.runs[r] = {{a.x, a.y, b.x, b.y}, d, 0};
        }
        return slice;
    }
};

struct Q4_0 : Quantised<PS_Q4_0, ps_q4_0, 32> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t)
    {
        const auto [d, qs] = load_skewed<2, 4>(block);
        return make_signed<8>(unpack_nibbles(qs.at, 0, low_half(d), 0));
    }
};

struct Q4_1 : Quantised<PS_Q4_1, ps_q4_1, 32> {
    static constexpr bool has_offsets = true;

    static PS_INLINE Slice unpack(const Block *block, uint32_t)
    {
        const Words<5> all = load<5>(block);
        return unpack_nibbles(all.at + 1, 0, low_half(all.at[0]), high_half(all.at[0]));
    }
};

struct Q5_0 : Quantised<PS_Q5_0, ps_q5_0, 32> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t)
    {
        const float d = low_half(__ldg(&block->d));
        const Words<5> codes = load<5>((const uint8_t *)block + sizeof block->d);
        return make_signed<16>(unpack_nibbles(codes.at + 1, codes.at[0], d, 0));
    }
};

struct Q5_1 : Quantised<PS_Q5_1, ps_q5_1, 32> {
    static constexpr bool has_offsets = true;

    static PS_INLINE Slice unpack(const Block *block, uint32_t)
    {
        const Words<6> all = load<6>(block);
        return unpack_nibbles(all.at + 2, all.at[1], low_half(all.at[0]), high_half(all.at[0]));
    }
};

struct Q8_0 : Quantised<PS_Q8_0, ps_q8_0, 32> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t)
    {
        const auto [d, qs] = load_skewed<2, 8>(block);
        return {{make_run<8>(qs.at, 0, low_half(d), 0), make_run<8>(qs.at + 4, 0, low_half(d), 0)}};
    }
};

struct Q2_K : Quantised<PS_Q2_K, ps_q2_k, 256> {
    static constexpr bool has_offsets = true;
    static constexpr int group_scales = 2;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const uint32_t d_dmin = load<1>(&block->d).at[0];
        const uint32_t scales = load<1>(block->scales + s / 2 * 4).at[0];
        const Words<4> qs = load<4>(block->qs + s / 4 * 32 + s % 2 * 16);
        Slice slice;
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint32_t run = place(s, r);
            const uint32_t packed = scales >> (run % 4 * 8);
            slice.runs[r] = make_run<2>(qs.at, run % 8 / 2 * 2, low_half(d_dmin) * (packed & 15),
                                        -high_half(d_dmin) * ((packed >> 4) & 15));
        }
        return slice;
    }
};

struct Q3_K : Quantised<PS_Q3_K, ps_q3_k, 256> {
    static constexpr int group_scales = 2;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const float d = low_half(__ldg(&block->d));
        const Words<4> qs = load_inner(block->qs + s / 4 * 32 + s % 2 * 16);
        const Words<4> hmask = load_inner(block->hmask + s % 2 * 16);
        Slice slice;
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint32_t run = place(s, r);
            const int low = (__ldg(block->scales + run % 8) >> (run / 8 * 4)) & 15;
            const int high = (__ldg(block->scales + 8 + run % 4) >> (run / 4 * 2)) & 3;
            const float scale = d * ((low | high << 4) - 32);
            slice.runs[r] =
                make_centred_run<2, 1>(qs.at, run % 8 / 2 * 2, hmask.at, run / 2, scale);
        }
        return slice;
    }
};

/* Q4_K, and all of Q5_K but its fifth bits. `head` holds d, dmin and the packed scales. */
PS_INLINE Slice unpack_groups_of_32(const uint32_t *head, const uint32_t *qs, uint32_t s)
{
    /* The slice's two groups are neighbours, so their bytes are decoded together. */
    const uint32_t shift = s / 2 % 2 * 16;
    const uint32_t a = head[1] >> shift;
    const uint32_t b = head[2] >> shift;
    const uint32_t c = head[3] >> shift;
    const uint32_t scales = s < 4 ? a & 0x3F3F : (c & 0x0F0F) | ((a >> 2) & 0x3030);
    const uint32_t mins = s < 4 ? b & 0x3F3F : ((c >> 4) & 0x0F0F) | ((b >> 2) & 0x3030);
    const float d = low_half(head[0]);
    const float dmin = high_half(head[0]);
    return {{make_run<4>(qs, 0, d * (scales & 255), -dmin * (mins & 255)),
             make_run<4>(qs, 4, d * (scales >> 8), -dmin * (mins >> 8))}};
}

struct Q4_K : Quantised<PS_Q4_K, ps_q4_k, 256> {
    static constexpr bool has_offsets = true;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        return unpack_groups_of_32(load<4>(block).at, load<4>(block->qs + s * 16).at, s);
    }
};

struct Q5_K : Quantised<PS_Q5_K, ps_q5_k, 256> {
    static constexpr bool has_offsets = true;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const Words<4> qh = load<4>(block->qh + s % 2 * 16);
        Slice slice = unpack_groups_of_32(load<4>(block).at, load<4>(block->qs + s * 16).at, s);
#pragma unroll
        for (uint32_t r = 0; r < 2; r++)
            top_run<1, 4>(slice.runs[r], qh.at, place(s, r) / 2);
        return slice;
    }
};

struct Q6_K : Quantised<PS_Q6_K, ps_q6_k, 256> {
    static constexpr int group_scales = 2;

    static PS_INLINE constexpr uint32_t place(uint32_t slice, uint32_t r)
    {
        return slice / 4 * 8 + r * 4 + slice % 4;
    }

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const float d = low_half(__ldg(&block->d));
        const Words<4> ql = load_inner(block->ql + s * 16);
        const Words<4> qh = load_inner(block->qh + s / 4 * 32 + s % 2 * 16);
        Slice slice;
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint32_t run = place(s, r);
            const float scale = d * __ldg(block->scales + run);
            slice.runs[r] = make_centred_run<4, 2>(ql.at, 4 * r, qh.at, run % 8 / 2 * 2, scale);
        }
        return slice;
    }
};

/* Float types are read four values at a time: every width is a multiple of that. */
template <ps_type ID, class B> struct Floating {
    using Block = B;
    static constexpr ps_type id = ID;
    static constexpr bool is_quantised = false;
};

struct F32 : Floating<PS_F32, float4> {
    static PS_INLINE float4 unpack(const Block *block)
    {
        return __ldg(block);
    }
};

struct F16 : Floating<PS_F16, uint2> {
    static PS_INLINE float4 unpack(const Block *block)
    {
        return unpack_halves(__ldg(block));
    }
};

struct BF16 : Floating<PS_BF16, uint2> {
    static PS_INLINE float4 unpack(const Block *block)
    {
        const uint2 words = __ldg(block);
        return make_float4(__uint_as_float(words.x << 16), __uint_as_float(words.x & 0xFFFF0000),
                           __uint_as_float(words.y << 16), __uint_as_float(words.y & 0xFFFF0000));
    }
};

/* By way of f16: see e4m3.h. Only NaN's magnitude carries into the exponent's highest bit. */
struct F8_E4M3 : Floating<PS_F8_E4M3, uint32_t> {
    static PS_INLINE uint32_t widen(uint32_t high_bytes)
    {
        const uint32_t magnitudes = (high_bytes >> 1) & 0x3F803F80;
        return (high_bytes & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    }

    static PS_INLINE float4 unpack(const Block *block)
    {
        const uint32_t bytes = __ldg(block);
        const uint2 halves = {widen(__byte_perm(bytes, 0, 0x1404)),
                              widen(__byte_perm(bytes, 0, 0x3424))};
        return times(unpack_halves(halves), 256);
    }
};

template <class... Types> struct TypeTable {
    template <class... More> using With = TypeTable<Types..., More...>;

    /* Calls launcher(Type()) for the type with this id. */
    template <class Launcher> static cudaError_t dispatch(ps_type id, Launcher launcher)
    {
        cudaError_t code = cudaErrorNotSupported;
        ((code = Types::id == id ? launcher(Types()) : code), ...);
        return code;
    }
};

using QuantisedTypes =
    TypeTable<Q1_0, Q2_0, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, MXFP4,
              NVFP4, IQ4_XS, IQ3_XXS, IQ3_S, IQ2_XXS, IQ2_XS, IQ2_S, IQ1_S, IQ1_M>;
using WeightTypes = QuantisedTypes::With<F32, F16, BF16, F8_E4M3>;
