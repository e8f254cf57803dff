/* A seeded random stream (SplitMix64) that is the same on every machine. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state; /* any seed will do */
} ps_random;

static inline uint64_t ps_random_next(ps_random *random)
{
    uint64_t z = random->state += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

/* In [0, n). */
static inline uint32_t ps_random_below(ps_random *random, uint32_t n)
{
    return (uint32_t)(((ps_random_next(random) >> 32) * n) >> 32);
}

/* In [0, 1). */
static inline double ps_random_unit(ps_random *random)
{
    return (double)(ps_random_next(random) >> 11) * 0x1p-53;
}
