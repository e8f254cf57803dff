/* IEEE half precision and bfloat16, held as their bits, in portable C. */
#pragma once

#include <stdint.h>
#include <string.h>

typedef uint16_t ps_f16;
typedef uint16_t ps_bf16;

static inline float ps_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t ps_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float ps_f16_to_float(ps_f16 half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t rest = half & 0x7FFFU;
    if (rest < 0x400) /* subnormal */
        return ps_float_from_bits(sign | ps_float_bits((float)rest * 0x1p-24F));
    const uint32_t rebias = rest >= 0x7C00 ? 255U - 31 : 127U - 15;
    return ps_float_from_bits(sign | ((rest << 13) + (rebias << 23)));
}

/* Rounds to nearest even; overflows to infinity. */
static inline ps_f16 ps_f16_from_float(float value)
{
    const uint32_t sign = (ps_float_bits(value) >> 16) & 0x8000;
    const uint32_t rest = ps_float_bits(value) & 0x7FFFFFFF;
    if (rest >= 0x47800000) /* 65536 and up, or NaN */
        return (ps_f16)(sign | (rest > 0x7F800000 ? 0x7E00 : 0x7C00));
    if (rest < 0x38800000) /* subnormal: beside 0.5, a float's last place is 2^-24 */
        return (ps_f16)(sign | (ps_float_bits(ps_float_from_bits(rest) + 0.5F) & 0x7FF));
    return (ps_f16)(sign | ((rest - ((127U - 15) << 23) + 0xFFF + ((rest >> 13) & 1)) >> 13));
}

static inline float ps_bf16_to_float(ps_bf16 half)
{
    return ps_float_from_bits((uint32_t)half << 16);
}
