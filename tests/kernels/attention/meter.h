/* Counts what kernels really do as the emulator runs them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_METERED_LAUNCHES = 4096 };

typedef struct {
    /* The caller sets these. */
    const void *watched;
    size_t watched_bytes;
    bool skips_kernels;

    uint64_t loaded_bytes; /* of those watched, once for each block that loads them */
    uint64_t n_tiles;      /* products of 16 x 16 x 16 on tensor cores */
    uint32_t n_launches;
    uint64_t n_blocks[MAX_METERED_LAUNCHES];
} kernel_meter;

extern kernel_meter meter;

#ifdef __cplusplus
}
#endif
