/* The table of tensor types. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The types that penstock computes with. The values are GGUF's. */
typedef enum {
    PS_F32 = 0,
    PS_F16 = 1,
    PS_Q4_0 = 2,
    PS_Q4_1 = 3,
    PS_Q5_0 = 6,
    PS_Q5_1 = 7,
    PS_Q8_0 = 8,
    PS_Q2_K = 10,
    PS_Q3_K = 11,
    PS_Q4_K = 12,
    PS_Q5_K = 13,
    PS_Q6_K = 14,
    PS_IQ2_XXS = 16,
    PS_IQ2_XS = 17,
    PS_IQ3_XXS = 18,
    PS_IQ1_S = 19,
    PS_IQ4_NL = 20,
    PS_IQ3_S = 21,
    PS_IQ2_S = 22,
    PS_IQ4_XS = 23,
    PS_IQ1_M = 29,
    PS_BF16 = 30,
    PS_MXFP4 = 39,
    PS_NVFP4 = 40,
    PS_Q1_0 = 41,
    PS_Q2_0 = 42,
    PS_F8_E4M3 = 43,
    PS_TYPE_LIMIT = 400, /* above every id in the table */
} ps_type;

typedef struct {
    const char *name;
    uint32_t block_values;
    uint32_t block_bytes;
    /* The definition of the type. NULL for one that is known by name and size only. */
    void (*decode_block)(float *out, const void *block);
    uint32_t row_bytes; /* of a scale for each row, which only types with no decoder have */
} ps_quant;

/* Bytes of weights, by type. */
typedef struct {
    uint64_t bytes[PS_TYPE_LIMIT];
} ps_type_mix;

/* Of the floats that f16 or bf16 holds exactly. */
static inline uint64_t ps_mix_half_bytes(const ps_type_mix *mix)
{
    return mix->bytes[PS_F16] + mix->bytes[PS_BF16] + mix->bytes[PS_F8_E4M3];
}

static inline bool ps_mix_has_halves(const ps_type_mix *mix)
{
    return ps_mix_half_bytes(mix) > 0;
}

/* NULL if unknown. The id comes from a file, and the table has gaps. */
const ps_quant *ps_quant_find(uint32_t id);

static inline bool ps_is_quantised(ps_type type)
{
    return ps_quant_find(type)->block_values > 1;
}

/* n_values is a whole number of blocks, here and below; one row, for a type with row_bytes. */
size_t ps_quant_bytes(ps_type type, size_t n_values);

/* Plain and slow: for embedding rows, imports and reference kernels. */
void ps_quant_decode(ps_type type, float *out, const void *blocks, size_t n_values);

#ifdef __cplusplus
}
#endif
