/* The vectors that every CPU kernel is written in.
 *
 * A vector is LANES lanes of 16 bytes, each four 32-bit words. Arithmetic, shifts and comparisons
 * are the compiler's own operators. An instruction set adds the few functions declared here, none
 * of which moves data between lanes, except as it loads or stores. So one kernel serves every
 * width: a wider vector holds more rows of weights, one in each lane. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/half.h"

/* ISA(name) keeps the builds' symbols apart. */
#if defined(PS_AVX512)
#define ISA(name) ps_avx512_##name
#define ISA_HEADER "kernels/cpu/vector/avx512.h"
#define EACH_LANE(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
enum { LANES = 4 };
#elif defined(PS_AVX2)
#define ISA(name) ps_avx2_##name
#define ISA_HEADER "kernels/cpu/vector/avx2.h"
#define EACH_LANE(...) __VA_ARGS__, __VA_ARGS__
enum { LANES = 2 };
#else
#define ISA(name) ps_portable_##name
#define ISA_HEADER "kernels/cpu/vector/portable.h"
#define EACH_LANE(...) __VA_ARGS__
enum { LANES = 1 };
#endif

/* Inner loops are specialised by inlining them with constant arguments. That does not change
 * results, so builds that are not for speed save the compile time. */
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) &&    \
    !defined(PS_UNSPECIALISED)
#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__) /* given a count, it unrolls before it knows the constants */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#else
#define INLINE static inline
#define UNROLL
#endif

enum { WORDS = 4 * LANES, CACHE_LINE = 64 };

typedef uint8_t vb __attribute__((vector_size(4 * WORDS)));
typedef uint32_t vu __attribute__((vector_size(4 * WORDS)));
typedef int32_t vi __attribute__((vector_size(4 * WORDS)));
typedef float vf __attribute__((vector_size(4 * WORDS)));
typedef uint16_t vh __attribute__((vector_size(2 * WORDS))); /* half as wide */

/* Where each lane reads from. */
typedef struct {
    const uint8_t *at[LANES];
} lane_rows;

INLINE vu v_load_lanes(lane_rows rows, size_t offset);
/* 32 bytes from each lane's row: the first 16 in out[0], and the others in out[1]. */
INLINE void v_load_lanes_twice(vu out[2], lane_rows rows, size_t offset);
INLINE vu v_load_repeated(const void *sixteen_bytes);
INLINE vi v_load_i8(const void *from);
INLINE vh v_load_i8_as_halves(const void *from);
INLINE vu v_load_u16(const void *from);
INLINE vu v_gather(const uint32_t *table, vu indices);
INLINE vf v_load_f16(const void *from);
INLINE void v_store_f16(ps_f16 *to, vf v);
/* From the low half of each word. */
INLINE vf v_from_f16(vu v);
INLINE vf v_fma(vf a, vf b, vf c);

/* In each lane: its words, or its bytes widened to words, in the order given. */
INLINE vu v_pick_words(vu v, int a, int b, int c, int d);
INLINE vu v_pick_bytes(vu v, int a, int b, int c, int d);
/* In each word: four copies of its byte k. */
INLINE vu v_repeat_byte(vu v, int k);
/* In each lane: the bytes of `table` that those of `indices`, all below 16, pick. */
INLINE vu v_look_up(vu table, vu indices);
/* In each lane: word j of v[i] trades places with word i of v[j]. */
INLINE void v_transpose(vu v[4]);

/* For each word: `start` plus the products of its four bytes in codes[i] and x[i], for i < n. Bytes
 * of x lie in [-127, 127]. Codes of fewer than 8 bits are unsigned; codes of 8 are signed values
 * plus the instruction set's BYTE_BIAS. Unless that is 0, any unsigned byte will do. */
INLINE vi v_dot(vi start, const vu *codes, const int8_t (*x)[16], int n, int code_bits);

/* The same four words in every lane. */
INLINE vu v_words(uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    return (vu){EACH_LANE(a, b, c, d)};
}

/* How many sums of two products fit in 16 bits. */
INLINE int pairs_in_int16(int code_bits)
{
    return code_bits <= 4 ? 8 : code_bits < 8 ? 1 << (7 - code_bits) : 1;
}

#include ISA_HEADER

INLINE vf v_splat(float value)
{
    return value - (vf){0};
}

INLINE vf v_load(const void *from)
{
    vf v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void v_store(float *to, vf v)
{
    memcpy(to, &v, sizeof v);
}

/* For the end of a row: only the first n values, if that is fewer than WORDS. The rest read 0. */
INLINE vf v_load_some(const float *from, size_t n)
{
    if (n >= WORDS)
        return v_load(from);
    float some[WORDS] = {0};
    memcpy(some, from, n * sizeof *from);
    return v_load(some);
}

INLINE void v_store_some(float *to, vf v, size_t n)
{
    if (n >= WORDS) {
        v_store(to, v);
        return;
    }
    float all[WORDS];
    v_store(all, v);
    memcpy(to, all, n * sizeof *to);
}

INLINE vf v_to_float(vi v)
{
    return __builtin_convertvector(v, vf);
}

/* Rounds towards zero. */
INLINE vi v_to_int(vf v)
{
    return __builtin_convertvector(v, vi);
}

/* `mask` is the result of a comparison. */
INLINE vf v_select(vi mask, vf if_set, vf if_clear)
{
    return (vf)((mask & (vi)if_set) | (~mask & (vi)if_clear));
}

INLINE vf v_max(vf a, vf b)
{
    return v_select(a > b, a, b);
}

/* Every word becomes the sum of its lane. */
INLINE vf v_sum_lanes(vf v)
{
    v += (vf)v_pick_words((vu)v, 2, 3, 0, 1);
    return v + (vf)v_pick_words((vu)v, 1, 0, 3, 2);
}

INLINE float v_sum(vf v)
{
    v = v_sum_lanes(v);
    float sum = v[0];
    UNROLL
    for (int i = 4; i < WORDS; i += 4)
        sum += v[i];
    return sum;
}

INLINE float v_highest(vf v)
{
    v = v_max(v, (vf)v_pick_words((vu)v, 2, 3, 0, 1));
    v = v_max(v, (vf)v_pick_words((vu)v, 1, 0, 3, 2));
    float highest = v[0];
    UNROLL
    for (int i = 4; i < WORDS; i += 4)
        highest = v[i] > highest ? v[i] : highest;
    return highest;
}

/* Adding this to a float below 2^22 rounds it, and leaves the integer in the sum's low bits. */
#define ROUNDER 0x1.8p23F

/* For x up to a few, to within about 2^-22. Zero below -60, which keeps slow subnormals out of the
 * sums that follow. With a `degree` of 7 and FMA, it otherwise has the bits of ps_portable_exp. */
INLINE vf v_exp_of_degree(vf x, int degree)
{
    const float log2_e = 1.44269504F, ln2_high = 0x1.62e4p-1F, ln2_low = 1.42860677e-6F;
    const vf rounded = v_fma(x, v_splat(log2_e), v_splat(ROUNDER));
    const vf n = rounded - ROUNDER;
    const vf r = v_fma(n, v_splat(-ln2_low), v_fma(n, v_splat(-ln2_high), x));

    static const float taylor[] = {1,         1,          1.0F / 2,   1.0F / 6,
                                   1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040};
    vf sum = v_splat(taylor[degree]);
    UNROLL
    for (int i = degree - 1; i >= 0; i--)
        sum = v_fma(sum, r, v_splat(taylor[i]));
    const vf two_to_n = (vf)(((vu)rounded + 127) << 23);
    return v_select(x < -60, (vf){0}, sum * two_to_n);
}

INLINE vf v_exp(vf x)
{
    return v_exp_of_degree(x, 6);
}

INLINE vf v_sigmoid(vf x)
{
    const vf e = v_exp((vf)((vu)x | 0x80000000));
    return v_select(x < 0, e, v_splat(1)) / (1 + e);
}

/* Words i of four pieces of 16 bytes, `stride` apart, make out[i]. */
INLINE void v_load_transposed(vu out[4], lane_rows rows, size_t offset, size_t stride)
{
    UNROLL
    for (size_t i = 0; i < 4; i++)
        out[i] = v_load_lanes(rows, offset + i * stride);
    v_transpose(out);
}

/* Likewise for pieces of 32 bytes. */
INLINE void v_load_transposed_twice(vu out[8], lane_rows rows, size_t offset, size_t stride)
{
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        vu halves[2];
        v_load_lanes_twice(halves, rows, offset + i * stride);
        out[i] = halves[0];
        out[4 + i] = halves[1];
    }
    v_transpose(out);
    v_transpose(out + 4);
}

/* The address may lie past the end of anything: it is never read. */
INLINE void prefetch(const void *base, size_t offset)
{
    __builtin_prefetch((const void *)((uintptr_t)base + offset));
}

/* Only as far as the second-level cache. */
INLINE void prefetch_far(const void *base, size_t offset)
{
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 2);
}
