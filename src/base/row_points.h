/* The row counts at which a card is timed: the fewest and the most of each step. */
#pragma once

#include "base/paths.h"

enum { PS_ROW_POINTS = 2 * PS_ROW_STEPS };

/* 1, 1, 2, 2, 3, 4, 5, 8, 9, 16 ... 513, 1024. A point is in step point / 2. */
static inline uint32_t ps_point_rows(uint32_t point)
{
    const uint32_t most = 1U << point / 2;
    return point % 2 ? most : most / 2 + 1;
}
