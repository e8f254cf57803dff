/* Hands out consecutive pieces of one allocation. With no allocation it only adds them up, so
 * that the code which lays memory out is also the code which sizes it. */
#pragma once

#include "base/size.h"

enum { PS_ARENA_ALIGNMENT = 256 };

typedef struct {
    uint8_t *base; /* NULL to measure */
    size_t used;
} ps_arena;

static inline void *ps_arena_take(ps_arena *arena, size_t bytes)
{
    void *piece = arena->base ? arena->base + arena->used : NULL;
    arena->used += ps_round_up(bytes, PS_ARENA_ALIGNMENT);
    return piece;
}
