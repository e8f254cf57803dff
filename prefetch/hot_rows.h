/* Keeps copies of the rows of a table that are asked for most, at a constant cost for each row. A
 * row that is seen only once never evicts another. One thread uses it at a time. */
#pragma once

#include "base/arena.h"

typedef struct {
    size_t row_bytes;
    uint8_t *rows;
    uint8_t *is_present; /* a bit for each row, if there is room for the whole table; else NULL */
    struct ps_row_set *sets;
    uint32_t n_sets, n_ways;
} ps_hot_rows;

/* The arena's memory must be zeros. It keeps about `n_kept` rows, or all of them if that takes no
 * more memory. */
void ps_hot_rows_carve(ps_hot_rows *hot, ps_arena *arena, uint64_t n_rows, size_t row_bytes,
                       size_t n_kept);

/* The row's bytes, until the next offer; or NULL. It counts as a use. */
const uint8_t *ps_hot_rows_find(ps_hot_rows *hot, uint32_t number);

/* For a row that was not found. It may be kept. */
void ps_hot_rows_offer(ps_hot_rows *hot, uint32_t number, const uint8_t *row);
