/* The quantised blocks, byte for byte as GGUF stores them. quant.c defines what they mean. */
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

/* 256 values, in groups of 16 (Q2_K, Q3_K, Q6_K) or 32 that each have a small integer scale. */
typedef struct { uint8_t scales[16], qs[64]; ps_f16 d, dmin; }            ps_q2_k;
typedef struct { uint8_t hmask[32], qs[64], scales[12]; ps_f16 d; }       ps_q3_k;
typedef struct { ps_f16 d, dmin; uint8_t scales[12], qs[128]; }           ps_q4_k;
typedef struct { ps_f16 d, dmin; uint8_t scales[12], qh[32], qs[128]; }   ps_q5_k;
typedef struct { uint8_t ql[128], qh[64]; int8_t scales[16]; ps_f16 d; }  ps_q6_k;

/* clang-format on */

static_assert(sizeof(ps_q4_0) == 18 && sizeof(ps_q4_1) == 20 && sizeof(ps_q5_0) == 22 &&
                  sizeof(ps_q5_1) == 24 && sizeof(ps_q8_0) == 34,
              "blocks must match their GGUF layout");
static_assert(sizeof(ps_q2_k) == 84 && sizeof(ps_q3_k) == 110 && sizeof(ps_q4_k) == 144 &&
                  sizeof(ps_q5_k) == 176 && sizeof(ps_q6_k) == 210,
              "blocks must match their GGUF layout");
