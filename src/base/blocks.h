/* The quantised blocks, byte for byte as GGUF stores them. quant.c and codebook_types.c define
 * what they mean. */
#pragma once

#include <assert.h>
#include <stdint.h>

#include "base/half.h"

/* clang-format off */

/* 32 values. Byte j of qs holds values j (low nibble) and j+16; bit i of qh tops value i. */
typedef struct { ps_f16 d;    uint8_t qs[16]; }        ps_q4_0; /* d(q-8)  */
typedef struct { ps_f16 d, m; uint8_t qs[16]; }        ps_q4_1; /* dq+m    */
typedef struct { ps_f16 d;    uint8_t qh[4], qs[16]; } ps_q5_0; /* d(q-16) */
typedef struct { ps_f16 d, m; uint8_t qh[4], qs[16]; } ps_q5_1; /* dq+m    */
typedef struct { ps_f16 d;    int8_t qs[32]; }         ps_q8_0; /* dq      */

/* 128 values of one bit, and 64 of two. The first is in the lowest bits of the first byte. */
typedef struct { ps_f16 d; uint8_t qs[16]; } ps_q1_0; /* d(2q-1) */
typedef struct { ps_f16 d; uint8_t qs[16]; } ps_q2_0; /* d(q-1)  */

/* 256 values, in groups of 16 (Q2_K, Q3_K, Q6_K) or 32 that each have a small integer scale. */
typedef struct { uint8_t scales[16], qs[64]; ps_f16 d, dmin; }            ps_q2_k;
typedef struct { uint8_t hmask[32], qs[64], scales[12]; ps_f16 d; }       ps_q3_k;
typedef struct { ps_f16 d, dmin; uint8_t scales[12], qs[128]; }           ps_q4_k;
typedef struct { ps_f16 d, dmin; uint8_t scales[12], qh[32], qs[128]; }   ps_q5_k;
typedef struct { uint8_t ql[128], qh[64]; int8_t scales[16]; ps_f16 d; }  ps_q6_k;

/* With codebooks: 32 values, as in Q4_0. */
typedef struct { ps_f16 d;  uint8_t qs[16]; } ps_iq4_nl;
typedef struct { uint8_t e; uint8_t qs[16]; } ps_mxfp4;

/* With a codebook: 64 values, in groups of 16. */
typedef struct { uint8_t scales[4], qs[32]; } ps_nvfp4;

/* With codebooks: 256 values, in groups of 16 (IQ2_XS, IQ2_S, IQ1_M) or 32. */
typedef struct { ps_f16 d; uint16_t scales_h; uint8_t scales_l[4], qs[128]; } ps_iq4_xs;
typedef struct { ps_f16 d; uint8_t qs[64], signs[8][4]; }                     ps_iq3_xxs;
typedef struct { ps_f16 d; uint8_t qs[64], qh[8], signs[32], scales[4]; }     ps_iq3_s;
typedef struct { ps_f16 d; struct { uint8_t qs[4], signs[4]; } groups[8]; }   ps_iq2_xxs;
typedef struct { ps_f16 d; uint16_t qs[32]; uint8_t scales[8]; }              ps_iq2_xs;
typedef struct { ps_f16 d; uint8_t qs[32], signs[32], qh[8], scales[8]; }     ps_iq2_s;
typedef struct { ps_f16 d; uint8_t qs[32]; uint16_t qh[8]; }                  ps_iq1_s;
typedef struct { uint8_t qs[32], qh[16]; uint16_t scales[4]; }                ps_iq1_m;

/* clang-format on */

static_assert(sizeof(ps_q4_0) == 18 && sizeof(ps_q4_1) == 20 && sizeof(ps_q5_0) == 22 &&
                  sizeof(ps_q5_1) == 24 && sizeof(ps_q8_0) == 34,
              "blocks must match their GGUF layout");
static_assert(sizeof(ps_q1_0) == 18 && sizeof(ps_q2_0) == 18 && sizeof(ps_nvfp4) == 36,
              "blocks must match their GGUF layout");
static_assert(sizeof(ps_q2_k) == 84 && sizeof(ps_q3_k) == 110 && sizeof(ps_q4_k) == 144 &&
                  sizeof(ps_q5_k) == 176 && sizeof(ps_q6_k) == 210,
              "blocks must match their GGUF layout");
static_assert(sizeof(ps_iq4_nl) == 18 && sizeof(ps_mxfp4) == 17 && sizeof(ps_iq4_xs) == 136 &&
                  sizeof(ps_iq3_xxs) == 98 && sizeof(ps_iq3_s) == 110 && sizeof(ps_iq2_xxs) == 66 &&
                  sizeof(ps_iq2_xs) == 74 && sizeof(ps_iq2_s) == 82 && sizeof(ps_iq1_s) == 50 &&
                  sizeof(ps_iq1_m) == 56,
              "blocks must match their GGUF layout");
