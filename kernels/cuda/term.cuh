/* What one group of 32 weights adds to a result. op.h fixes this arithmetic, and every kernel for
 * quantised weights takes it from here. */
#pragma once

#include "kernels/cuda/slice.cuh"

/* A group's scales, and then its offsets if the type has any. */
template <class Type> struct Factors {
    static constexpr int N = Type::group_scales * (Type::has_offsets ? 2 : 1);
    float at[N];

    PS_INLINE void put(uint32_t half, const Run &run)
    {
        at[half] = run.scale;
        if constexpr (Type::has_offsets)
            at[Type::group_scales + half] = run.offset;
    }

    /* With one scale a group. Where two slices share two groups, the odd one takes the second. */
    PS_INLINE void put_own(const Slice &slice, uint32_t s)
    {
        Run own = slice.runs[0];
        if (Type::place(0, 1) != 1 && s % 2)
            own = slice.runs[1];
        put(0, own);
    }
};

/* Sums of bytes' products start from the bits of this float. It has no fraction, and room for any
 * such sum, so the result's bits are those of a float too, and need no conversion. */
constexpr float DOT_ORIGIN = 0x1.8p23F;
constexpr int DOT_ORIGIN_BITS = 0x4B400000;

/* `first` and `last` began at DOT_ORIGIN_BITS. They are of the group's halves; for a type with one
 * scale, `first` is of both. The sums are of x's codes: of the group, and of its first half. */
template <class Type>
PS_INLINE float find_term(const Factors<Type> &factors, int first, int last, float sum,
                          float first_sum)
{
    const float *scales = factors.at, *offsets = factors.at + Type::group_scales;
    /* A scale has at most 19 significant bits, so the addend is exact, and cancels the origin. */
    float term = fmaf(__int_as_float(first), scales[0], -DOT_ORIGIN * scales[0]);
    if constexpr (Type::group_scales == 2)
        term = fmaf(__int_as_float(last) - DOT_ORIGIN, scales[1], term);
    if constexpr (Type::has_offsets && Type::group_scales == 2)
        term = fmaf(offsets[1], sum - first_sum, fmaf(offsets[0], first_sum, term));
    else if constexpr (Type::has_offsets)
        term = fmaf(offsets[0], sum, term);
    return term;
}

template <class Type>
constexpr bool NEEDS_FIRST_SUMS = (Type::group_scales == 2) && Type::has_offsets;

constexpr uint32_t SPAN_GROUPS = 8;
constexpr uint32_t PARTIAL_SUMS = 4; /* each takes two neighbouring groups of every span */
