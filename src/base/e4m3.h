/* 8-bit floats: a sign, four bits of exponent with a bias of 7, and three of fraction. There is no
 * infinity, and only the largest magnitude is NaN.
 *
 * Moved up by seven bits, a magnitude is the f16 of 1/256 of its value, even if it is subnormal.
 * The kernels decode them that way. */
#pragma once

#include <math.h>
#include <stdint.h>

enum { PS_E4M3_NAN = 0x7F };

/* Ignores the sign, and takes NaN's bits for one more number. */
static inline float ps_e4m3_magnitude(uint8_t bits)
{
    const int exponent = bits >> 3 & 15, fraction = bits & 7;
    return exponent ? (float)((8 + fraction) << exponent) / 1024 : (float)fraction / 512;
}

static inline float ps_e4m3_to_float(uint8_t bits)
{
    const float magnitude = (bits & 127) == PS_E4M3_NAN ? NAN : ps_e4m3_magnitude(bits);
    return bits & 128 ? -magnitude : magnitude;
}
