/* The one search that forecasts use. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The least n from 1 to `most` that is enough, or 0. It doubles and then halves, so it expects
 * that more is no worse, at least up to twice the answer. */
static inline uint32_t ps_search_least(bool (*is_enough)(void *context, uint32_t n), void *context,
                                       uint32_t most)
{
    uint32_t too_few = 0;
    uint32_t enough = 1;
    while (!is_enough(context, enough)) {
        if (enough >= most)
            return 0;
        too_few = enough;
        enough = enough > most / 2 ? most : 2 * enough;
    }
    while (enough - too_few > 1) {
        const uint32_t middle = too_few + (enough - too_few) / 2;
        *(is_enough(context, middle) ? &enough : &too_few) = middle;
    }
    return enough;
}
