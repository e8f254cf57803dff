/* NVIDIA's cards from Pascal on, by their published figures. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t generation, lanes;
} ps_link;

/* Cards of one design. docs/internals/cost-model.md explains the last three figures. */
typedef struct {
    const char *name;
    bool needs_cuda_12;      /* 13 begins at Turing */
    bool is_recent;          /* usually found beside DDR5 */
    double matrix_multiple;  /* of the FP32 peak: FP16 on tensor cores, or the best without them */
    double arithmetic_share; /* of that, which matmuls of quantised weights reach */
    double memory_share;     /* of the bandwidth, which one row reaches */
    double launch_multiple;  /* of the usual fixed time for a layer */
} ps_card_family;

typedef enum {
    PS_CARD_PLAIN,
    PS_CARD_CAPPED, /* its power limit holds it well under its peak */
    PS_CARD_LAPTOP, /* likewise */
} ps_card_build;

typedef struct {
    const char *name; /* variants in memory share it, and the usual one is first */
    const ps_card_family *family;
    double vram_gib, gb_per_second, fp32_tflops;
    ps_link link;
    ps_card_build build;
} ps_card;

extern const ps_card ps_card_table[];
extern const size_t ps_card_count;

/* By a loose name, such as "rtx4070" or "NVIDIA A100-SXM4-80GB"; NULL if there is none. *vram_bytes
 * picks among variants. If it is 0 and the name has a size, it becomes that size. */
const ps_card *ps_card_find(const char *name, uint64_t *vram_bytes);

enum { PS_NEAREST_CARDS = 3 };

/* Those whose names are most like `name`, best first. */
void ps_card_nearest(const ps_card *nearest[PS_NEAREST_CARDS], const char *name);
