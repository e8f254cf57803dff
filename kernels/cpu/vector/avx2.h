/* vector.h in AVX2, FMA and F16C. */
#pragma once

#include <immintrin.h>

#define ISA_NAME "AVX2"
enum { REGISTERS = 16, BYTE_BIAS = 0 };

INLINE vu v_load_lanes(lane_rows rows, size_t offset)
{
    return (vu)_mm256_loadu2_m128i((const void *)(rows.at[1] + offset),
                                   (const void *)(rows.at[0] + offset));
}

INLINE vu v_load_repeated(const void *sixteen_bytes)
{
    return (vu)_mm256_broadcastsi128_si256(_mm_loadu_si128(sixteen_bytes));
}

INLINE void v_load_lanes_twice(vu out[2], lane_rows rows, size_t offset)
{
    out[0] = v_load_lanes(rows, offset);
    out[1] = v_load_lanes(rows, offset + 16);
}

INLINE vi v_load_i8(const void *from)
{
    return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

INLINE vh v_load_i8_as_halves(const void *from)
{
    return (vh)_mm_cvtepi8_epi16(_mm_loadl_epi64(from));
}

INLINE vu v_load_u16(const void *from)
{
    return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE vu v_gather(const uint32_t *table, vu indices)
{
    return (vu)_mm256_i32gather_epi32((const int *)table, (__m256i)indices, 4);
}

INLINE vf v_load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE void v_store_f16(ps_f16 *to, vf v)
{
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vf v_from_f16(vu v)
{
    const vu low_halves = v_words(0x05040100, 0x0D0C0908, 0, 0);
    const __m256i packed = _mm256_shuffle_epi8((__m256i)v, (__m256i)low_halves);
    return _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64(packed, 0x08)));
}

INLINE vf v_fma(vf a, vf b, vf c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vu v_pick_words(vu v, int a, int b, int c, int d)
{
    const vu bytes = v_words(a, b, c, d) * 0x04040404 + 0x03020100;
    return (vu)_mm256_shuffle_epi8((__m256i)v, (__m256i)bytes);
}

INLINE vu v_pick_bytes(vu v, int a, int b, int c, int d)
{
    return (vu)_mm256_shuffle_epi8((__m256i)v, (__m256i)(v_words(a, b, c, d) | 0x80808000));
}

INLINE vu v_repeat_byte(vu v, int k)
{
    return v_look_up(v, (v_words(0, 4, 8, 12) + k) * 0x01010101);
}

INLINE vu v_look_up(vu table, vu indices)
{
    return (vu)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

INLINE void v_transpose(vu v[4])
{
    const __m256i low01 = _mm256_unpacklo_epi32((__m256i)v[0], (__m256i)v[1]);
    const __m256i low23 = _mm256_unpacklo_epi32((__m256i)v[2], (__m256i)v[3]);
    const __m256i high01 = _mm256_unpackhi_epi32((__m256i)v[0], (__m256i)v[1]);
    const __m256i high23 = _mm256_unpackhi_epi32((__m256i)v[2], (__m256i)v[3]);
    v[0] = (vu)_mm256_unpacklo_epi64(low01, low23);
    v[1] = (vu)_mm256_unpackhi_epi64(low01, low23);
    v[2] = (vu)_mm256_unpacklo_epi64(high01, high23);
    v[3] = (vu)_mm256_unpackhi_epi64(high01, high23);
}

/* vpmaddubsw wants one operand unsigned, and would saturate on biased bytes: signed codes hand
 * their signs to x. */
INLINE __m256i multiply_pairs(__m256i codes, __m256i x, bool is_signed)
{
    return is_signed ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes))
                     : _mm256_maddubs_epi16(codes, x);
}

INLINE vi v_dot(vi start, const vu *codes, const int8_t (*x)[16], int n, int code_bits)
{
    vi sum = start;
    __m256i pairs = _mm256_setzero_si256();
    UNROLL
    for (int i = 0; i < n; i++) {
        pairs =
            _mm256_add_epi16(pairs, multiply_pairs((__m256i)codes[i],
                                                   (__m256i)v_load_repeated(x[i]), code_bits == 8));
        /* Left alone, GCC turns this chain into a tree, whose terms push the codes out of the
         * registers. */
        __asm__("" : "+x"(pairs));
        if ((i + 1) % pairs_in_int16(code_bits) == 0 || i + 1 == n) {
            sum += (vi)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
            pairs = _mm256_setzero_si256();
        }
    }
    return sum;
}
