/* Every step is in float32, in the order that gives the same bits as other GGUF writers. */
#include "tools/import/quantise.h"

#include <math.h>

#include "base/blocks.h"
#include "base/size.h"

enum { BLOCK = 32, F16_EXPONENT = 0x7C00, F32_EXPONENT = 0x7F800000 };

static ps_type choose_type(const ps_import_tensor *tensor, ps_type quant)
{
    if (ps_import_needs_f32(tensor) || strcmp(tensor->name, "position_embd.weight") == 0)
        return PS_F32;
    if (tensor->n_columns % BLOCK)
        return tensor->source_type;
    if (strcmp(tensor->name, "token_embd.weight") != 0 &&
        strcmp(tensor->name, "output.weight") != 0)
        return quant;
    /* Rounding here reaches the logits undiluted; docs/guide/import.md has the measurements. A
     * table that is already coarser would only grow. */
    return ps_is_quantised(tensor->source_type) ? tensor->source_type : PS_Q8_0;
}

void ps_import_choose_types(ps_import_tensors *tensors, ps_type quant)
{
    tensors->quant = quant;
    for (size_t i = 0; i < tensors->count; i++)
        tensors->items[i].type = choose_type(&tensors->items[i], quant);
}

/* Compared as integers, which puts infinity and NaN on top, and lets the loop be vectorised. */
static int32_t peak_bits(const float *values, size_t count)
{
    int32_t peak = 0;
    for (size_t i = 0; i < count; i++)
        peak = PS_MAX(peak, (int32_t)(ps_float_bits(values[i]) & INT32_MAX));
    return peak;
}

size_t ps_import_find_non_finite(const float *values, size_t count)
{
    size_t i = peak_bits(values, count) < F32_EXPONENT ? count : 0;
    while (i < count && isfinite(values[i]))
        i++;
    return i;
}

/* The first value of the largest magnitude becomes code 0, which stands for -8. */
static ps_f16 encode_q4_0(void *block, const float *values)
{
    const float peak = ps_float_from_bits((uint32_t)peak_bits(values, BLOCK));
    size_t at = 0;
    while (fabsf(values[at]) != peak)
        at++;
    const float scale = values[at] / -8, inverse = scale == 0 ? 0 : 1 / scale;
    ps_q4_0 b = {.d = ps_f16_from_float(scale)};
    if (isfinite(inverse)) { /* otherwise d is 0, and any codes will do */
        int32_t codes[BLOCK];
        for (size_t i = 0; i < BLOCK; i++) {
            const float steps = values[i] * inverse; /* apart, so that no compiler fuses the sum */
            codes[i] = (int32_t)(steps + 8.5F);
            codes[i] = PS_MIN(codes[i], 15);
        }
        for (size_t i = 0; i < BLOCK / 2; i++)
            b.qs[i] = (uint8_t)(codes[i] | codes[i + BLOCK / 2] << 4);
    }
    memcpy(block, &b, sizeof b);
    return b.d;
}

static ps_f16 encode_q8_0(void *block, const float *values)
{
    const float scale = ps_float_from_bits((uint32_t)peak_bits(values, BLOCK)) / 127;
    const float inverse = scale == 0 ? 0 : 1 / scale;
    ps_q8_0 b = {.d = ps_f16_from_float(scale)};
    if (isfinite(inverse)) {
        for (size_t i = 0; i < BLOCK; i++) {
            /* roundf, without a call: halves go away from zero. */
            const float steps = values[i] * inverse;
            const int32_t whole = (int32_t)steps;
            b.qs[i] = (int8_t)(whole + (int32_t)(2 * (steps - (float)whole)));
        }
    }
    memcpy(block, &b, sizeof b);
    return b.d;
}

size_t ps_import_encode(ps_type type, void *blocks, const float *values, size_t count)
{
    /* Each returns the block's scale. */
    ps_f16 (*const encode)(void *, const float *) = type == PS_Q4_0 ? encode_q4_0 : encode_q8_0;
    const size_t block_bytes = ps_quant_bytes(type, BLOCK);
    uint8_t *block = blocks;
    for (size_t i = 0; i < count; i += BLOCK, block += block_bytes)
        if ((encode(block, values + i) & F16_EXPONENT) == F16_EXPONENT)
            return i;
    return count;
}
