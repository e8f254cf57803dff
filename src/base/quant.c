#include "base/quant.h"

#include "base/blocks.h"
#include "base/codebook_types.h"
#include "base/e4m3.h"

static void decode_f32(float *out, const void *block)
{
    memcpy(out, block, sizeof *out);
}

static void decode_f16(float *out, const void *block)
{
    *out = ps_f16_to_float(*(const ps_f16 *)block);
}

static void decode_bf16(float *out, const void *block)
{
    *out = ps_bf16_to_float(*(const ps_bf16 *)block);
}

static void decode_f8_e4m3(float *out, const void *block)
{
    *out = ps_e4m3_to_float(*(const uint8_t *)block);
}

static void decode_q1_0(float *out, const void *block)
{
    const ps_q1_0 *b = block;
    for (int i = 0; i < 128; i++)
        out[i] = ps_f16_to_float(b->d) * (float)(2 * ((b->qs[i / 8] >> (i % 8)) & 1) - 1);
}

static void decode_q2_0(float *out, const void *block)
{
    const ps_q2_0 *b = block;
    for (int i = 0; i < 64; i++)
        out[i] = ps_f16_to_float(b->d) * (float)(((b->qs[i / 4] >> (i % 4 * 2)) & 3) - 1);
}

/* Value i of a 32-value block. qh is NULL where there is no fifth bit. */
static int nibble_code(const uint8_t *qs, const uint8_t *qh, int i)
{
    const int low = (qs[i % 16] >> (i / 16 * 4)) & 15;
    return qh ? low | ((qh[i / 8] >> (i % 8)) & 1) << 4 : low;
}

static void decode_q4_0(float *out, const void *block)
{
    const ps_q4_0 *b = block;
    for (int i = 0; i < 32; i++)
        out[i] = ps_f16_to_float(b->d) * (float)(nibble_code(b->qs, NULL, i) - 8);
}

static void decode_q4_1(float *out, const void *block)
{
    const ps_q4_1 *b = block;
    for (int i = 0; i < 32; i++)
        out[i] = ps_f16_to_float(b->d) * (float)nibble_code(b->qs, NULL, i) + ps_f16_to_float(b->m);
}

static void decode_q5_0(float *out, const void *block)
{
    const ps_q5_0 *b = block;
    for (int i = 0; i < 32; i++)
        out[i] = ps_f16_to_float(b->d) * (float)(nibble_code(b->qs, b->qh, i) - 16);
}

static void decode_q5_1(float *out, const void *block)
{
    const ps_q5_1 *b = block;
    for (int i = 0; i < 32; i++)
        out[i] =
            ps_f16_to_float(b->d) * (float)nibble_code(b->qs, b->qh, i) + ps_f16_to_float(b->m);
}

static void decode_q8_0(float *out, const void *block)
{
    const ps_q8_0 *b = block;
    for (int i = 0; i < 32; i++)
        out[i] = ps_f16_to_float(b->d) * (float)b->qs[i];
}

/* Value i = 128h + 32g + l is bit pair g of byte 32h + l. */
static int pair_code(const uint8_t *bytes, int i)
{
    return (bytes[i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2)) & 3;
}

/* A group's byte holds its scale (low nibble) and its minimum. */
static void decode_q2_k(float *out, const void *block)
{
    const ps_q2_k *b = block;
    for (int i = 0; i < 256; i++) {
        const int packed = b->scales[i / 16];
        out[i] = ps_f16_to_float(b->d) * (float)((packed & 15) * pair_code(b->qs, i)) -
                 ps_f16_to_float(b->dmin) * (float)(packed >> 4);
    }
}

/* Scale g, biased by 32, is nibble g/8 of byte g%8, topped by bit pair g/4 of byte 8 + g%4.
 * Codes are biased by 4, and topped by bit i/32 of hmask[i%32]. */
static void decode_q3_k(float *out, const void *block)
{
    const ps_q3_k *b = block;
    for (int i = 0; i < 256; i++) {
        const int g = i / 16;
        const int scale = ((b->scales[g % 8] >> (g / 8 * 4)) & 15) |
                          ((b->scales[8 + g % 4] >> (g / 4 * 2)) & 3) << 4;
        const int code = pair_code(b->qs, i) | ((b->hmask[i % 32] >> (i / 32)) & 1) << 2;
        out[i] = ps_f16_to_float(b->d) * (float)(scale - 32) * (float)(code - 4);
    }
}

/* Q4_K and Q5_K pack eight 6-bit scales s and minimums m in 12 bytes (high bits on the left):
 *
 *     bytes 0-3    s[4+j]:5-4  s[j]:5-0
 *     bytes 4-7    m[4+j]:5-4  m[j]:5-0
 *     bytes 8-11   m[4+j]:3-0  s[4+j]:3-0
 *
 * Value l of group g is nibble g%2 of qs[32(g/2) + l], topped by bit g of qh[l]. */
static void decode_groups_of_32(float *out, ps_f16 d, ps_f16 dmin, const uint8_t *scales,
                                const uint8_t *qs, const uint8_t *qh)
{
    for (int i = 0; i < 256; i++) {
        const int g = i / 32;
        const int scale = g < 4 ? scales[g] & 63 : (scales[g + 4] & 15) | (scales[g - 4] >> 6) << 4;
        const int min = g < 4 ? scales[g + 4] & 63 : (scales[g + 4] >> 4) | (scales[g] >> 6) << 4;
        int code = (qs[g / 2 * 32 + i % 32] >> (g % 2 * 4)) & 15;
        if (qh)
            code |= ((qh[i % 32] >> g) & 1) << 4;
        out[i] = ps_f16_to_float(d) * (float)(scale * code) - ps_f16_to_float(dmin) * (float)min;
    }
}

static void decode_q4_k(float *out, const void *block)
{
    const ps_q4_k *b = block;
    decode_groups_of_32(out, b->d, b->dmin, b->scales, b->qs, NULL);
}

static void decode_q5_k(float *out, const void *block)
{
    const ps_q5_k *b = block;
    decode_groups_of_32(out, b->d, b->dmin, b->scales, b->qs, b->qh);
}

/* Value i = 128h + r is nibble r/64 of ql[64h + r%64], topped by its pair in qh, biased by 32. */
static void decode_q6_k(float *out, const void *block)
{
    const ps_q6_k *b = block;
    for (int i = 0; i < 256; i++) {
        const int low = (b->ql[i / 128 * 64 + i % 64] >> (i % 128 / 64 * 4)) & 15;
        const int code = low | pair_code(b->qh, i) << 4;
        const int8_t scale = b->scales[i / 16];
        out[i] = ps_f16_to_float(b->d) * (float)scale * (float)(code - 32);
    }
}

static const ps_quant quants[PS_TYPE_LIMIT] = {
    [PS_F32] = {"F32", 1, 4, decode_f32, 0},
    [PS_F16] = {"F16", 1, 2, decode_f16, 0},
    [PS_BF16] = {"BF16", 1, 2, decode_bf16, 0},
    [PS_F8_E4M3] = {"F8_E4M3", 1, 1, decode_f8_e4m3, 0},
    [PS_Q1_0] = {"Q1_0", 128, sizeof(ps_q1_0), decode_q1_0, 0},
    [PS_Q2_0] = {"Q2_0", 64, sizeof(ps_q2_0), decode_q2_0, 0},
    [PS_Q4_0] = {"Q4_0", 32, sizeof(ps_q4_0), decode_q4_0, 0},
    [PS_Q4_1] = {"Q4_1", 32, sizeof(ps_q4_1), decode_q4_1, 0},
    [PS_Q5_0] = {"Q5_0", 32, sizeof(ps_q5_0), decode_q5_0, 0},
    [PS_Q5_1] = {"Q5_1", 32, sizeof(ps_q5_1), decode_q5_1, 0},
    [PS_Q8_0] = {"Q8_0", 32, sizeof(ps_q8_0), decode_q8_0, 0},
    [PS_Q2_K] = {"Q2_K", 256, sizeof(ps_q2_k), decode_q2_k, 0},
    [PS_Q3_K] = {"Q3_K", 256, sizeof(ps_q3_k), decode_q3_k, 0},
    [PS_Q4_K] = {"Q4_K", 256, sizeof(ps_q4_k), decode_q4_k, 0},
    [PS_Q5_K] = {"Q5_K", 256, sizeof(ps_q5_k), decode_q5_k, 0},
    [PS_Q6_K] = {"Q6_K", 256, sizeof(ps_q6_k), decode_q6_k, 0},
    [PS_IQ4_NL] = {"IQ4_NL", 32, sizeof(ps_iq4_nl), ps_decode_iq4_nl, 0},
    [PS_MXFP4] = {"MXFP4", 32, sizeof(ps_mxfp4), ps_decode_mxfp4, 0},
    [PS_NVFP4] = {"NVFP4", 64, sizeof(ps_nvfp4), ps_decode_nvfp4, 0},
    [PS_IQ4_XS] = {"IQ4_XS", 256, sizeof(ps_iq4_xs), ps_decode_iq4_xs, 0},
    [PS_IQ3_XXS] = {"IQ3_XXS", 256, sizeof(ps_iq3_xxs), ps_decode_iq3_xxs, 0},
    [PS_IQ3_S] = {"IQ3_S", 256, sizeof(ps_iq3_s), ps_decode_iq3_s, 0},
    [PS_IQ2_XXS] = {"IQ2_XXS", 256, sizeof(ps_iq2_xxs), ps_decode_iq2_xxs, 0},
    [PS_IQ2_XS] = {"IQ2_XS", 256, sizeof(ps_iq2_xs), ps_decode_iq2_xs, 0},
    [PS_IQ2_S] = {"IQ2_S", 256, sizeof(ps_iq2_s), ps_decode_iq2_s, 0},
    [PS_IQ1_S] = {"IQ1_S", 256, sizeof(ps_iq1_s), ps_decode_iq1_s, 0},
    [PS_IQ1_M] = {"IQ1_M", 256, sizeof(ps_iq1_m), ps_decode_iq1_m, 0},

    /* Known so that a file that has them can be measured, and refused by name. */
    [9] = {"Q8_1", 32, 36, NULL, 0},
    [15] = {"Q8_K", 256, 292, NULL, 0},
    [24] = {"I8", 1, 1, NULL, 0},
    [25] = {"I16", 1, 2, NULL, 0},
    [26] = {"I32", 1, 4, NULL, 0},
    [27] = {"I64", 1, 8, NULL, 0},
    [28] = {"F64", 1, 8, NULL, 0},
    [31] = {"Q4_0_4X4", 32, 18, NULL, 0},
    [32] = {"Q4_0_4X8", 32, 18, NULL, 0},
    [33] = {"Q4_0_8X8", 32, 18, NULL, 0},
    [34] = {"TQ1_0", 256, 54, NULL, 0},
    [35] = {"TQ2_0", 256, 66, NULL, 0},

    /* Likewise, those of ik_llama.cpp. */
    [133] = {"Q6_0", 32, 26, NULL, 0},
    [134] = {"IQ1_BN", 64, 13, NULL, 2},
    [135] = {"IQ2_BN", 64, 16, NULL, 4},
    [137] = {"IQ2_K", 256, 76, NULL, 0},
    [138] = {"IQ3_K", 256, 110, NULL, 0},
    [139] = {"IQ4_K", 256, 144, NULL, 0},
    [140] = {"IQ5_K", 256, 176, NULL, 0},
    [141] = {"IQ6_K", 256, 212, NULL, 0},
    [144] = {"IQ4_KS", 256, 136, NULL, 4},
    [145] = {"IQ2_KS", 256, 70, NULL, 2},
    [146] = {"IQ4_KSS", 256, 128, NULL, 4},
    [151] = {"Q8_KV", 32, 32, NULL, 8},
    [152] = {"IQ5_KS", 256, 168, NULL, 4},
    [153] = {"IQ2_KT", 256, 68, NULL, 4},
    [154] = {"IQ3_KT", 256, 100, NULL, 4},
    [155] = {"IQ4_KT", 256, 128, NULL, 4},
    [156] = {"IQ3_KS", 256, 102, NULL, 2},
    [157] = {"IQ2_KL", 256, 86, NULL, 2},
    [158] = {"IQ1_KT", 256, 56, NULL, 4},
    [202] = {"Q4_0_R8", 32, 18, NULL, 0},
    [206] = {"Q5_0_R4", 32, 22, NULL, 0},
    [208] = {"Q8_0_R8", 32, 34, NULL, 0},
    [210] = {"Q2_K_R4", 256, 84, NULL, 0},
    [211] = {"Q3_K_R4", 256, 110, NULL, 0},
    [212] = {"Q4_K_R4", 256, 144, NULL, 0},
    [213] = {"Q5_K_R4", 256, 176, NULL, 0},
    [214] = {"Q6_K_R4", 256, 210, NULL, 0},
    [216] = {"IQ2_XXS_R4", 256, 66, NULL, 0},
    [217] = {"IQ2_XS_R4", 256, 74, NULL, 0},
    [218] = {"IQ3_XXS_R4", 256, 98, NULL, 0},
    [219] = {"IQ1_S_R4", 32, 6, NULL, 2},
    [220] = {"IQ4_NL_R4", 32, 18, NULL, 0},
    [221] = {"IQ3_S_R4", 256, 110, NULL, 0},
    [222] = {"IQ2_S_R4", 256, 82, NULL, 0},
    [223] = {"IQ4_XS_R8", 256, 136, NULL, 0},
    [229] = {"IQ1_M_R4", 32, 7, NULL, 2},
    [230] = {"BF16_R16", 1, 2, NULL, 0},
    [233] = {"Q6_0_R4", 32, 26, NULL, 0},
    [335] = {"IQ2_BN_R4", 64, 16, NULL, 4},
    [337] = {"IQ2_K_R4", 256, 76, NULL, 0},
    [338] = {"IQ3_K_R4", 256, 110, NULL, 0},
    [339] = {"IQ4_K_R4", 256, 144, NULL, 0},
    [340] = {"IQ5_K_R4", 256, 176, NULL, 0},
    [344] = {"IQ4_KS_R4", 256, 136, NULL, 4},
    [352] = {"IQ5_KS_R4", 256, 168, NULL, 4},
    [353] = {"MXFP4_R8", 32, 17, NULL, 0},
    [398] = {"Q8_KV_R8", 32, 32, NULL, 4},
    [399] = {"Q8_K_R8", 256, 258, NULL, 0},
};

const ps_quant *ps_quant_find(uint32_t id)
{
    return id < PS_TYPE_LIMIT && quants[id].name ? &quants[id] : NULL;
}

size_t ps_quant_bytes(ps_type type, size_t n_values)
{
    const ps_quant *quant = &quants[type];
    return n_values ? n_values / quant->block_values * quant->block_bytes + quant->row_bytes : 0;
}

void ps_quant_decode(ps_type type, float *out, const void *blocks, size_t n_values)
{
    const ps_quant *quant = &quants[type];
    const uint8_t *block = blocks;
    for (size_t i = 0; i < n_values; i += quant->block_values, block += quant->block_bytes)
        quant->decode_block(out + i, block);
}
