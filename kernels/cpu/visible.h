/* The slots that a row attends to, and their positions in its text. A position counts the slots of
 * the trunk and of the row's ancestors, so it is never above its slot. */
#pragma once

#include "kernels/cpu/kernels.h"

_Static_assert(PS_PAGE_SLOTS == 32, "a page's slots are the bits of a word");

/* Bit i stands for first + i, and is set if that is in [from, end). */
static inline uint32_t bits_between(uint32_t first, uint32_t from, uint32_t end)
{
    const uint64_t low = 1ULL << PS_MIN(PS_MAX(from, first) - first, 32);
    const uint64_t high = 1ULL << PS_MIN(PS_MAX(end, first) - first, 32);
    return (uint32_t)((high - 1) & ~(low - 1));
}

static inline uint32_t window_start(const ps_attend_op *op, const ps_kv_row *row)
{
    return op->firsts ? op->firsts[row - op->kv.rows] : 0;
}

/* The word of a row's mask that has that branch, or 0 beyond the row. */
static inline uint32_t mask_word(const uint32_t *masks, const ps_kv_row *row, uint32_t branch)
{
    const uint32_t first = row->n_trunk + branch / 32 * 32;
    if (first > row->slot)
        return 0;
    return masks[row->mask + branch / 32] & bits_between(first, first, row->slot + 1);
}

/* A bit for each slot of the page that starts at `first`. */
static inline uint32_t find_visible(const ps_attend_op *op, const ps_kv_row *row, uint32_t first)
{
    const uint32_t in_window =
        op->firsts ? bits_between(first, window_start(op, row), UINT32_MAX) : UINT32_MAX;
    if (row->n_trunk >= first + PS_PAGE_SLOTS)
        return in_window;
    if (row->n_trunk >= first)
        return in_window & (bits_between(first, first, row->n_trunk) |
                            mask_word(op->masks, row, 0) << (row->n_trunk - first));
    const uint32_t branch = first - row->n_trunk;
    const uint64_t both =
        (uint64_t)mask_word(op->masks, row, branch + 32) << 32 | mask_word(op->masks, row, branch);
    return in_window & (uint32_t)(both >> branch % 32);
}

/* Of the row's first slot from `slot` on, which is at most its own. */
static inline uint32_t position_of(const uint32_t *masks, const ps_kv_row *row, uint32_t slot)
{
    uint32_t position = PS_MIN(slot, row->n_trunk);
    for (uint32_t first = row->n_trunk; first < slot; first += 32)
        position += __builtin_popcount(mask_word(masks, row, first - row->n_trunk) &
                                       bits_between(first, first, slot));
    return position;
}

/* Its own among them. */
static inline uint32_t count_positions(const uint32_t *masks, const ps_kv_row *row)
{
    return position_of(masks, row, row->slot) + 1;
}

/* So many positions are in the slots of their numbers: any number, if all of the row's are. */
static inline uint32_t count_in_place(const ps_kv_row *row, uint32_t n_positions)
{
    return n_positions == row->slot + 1 ? UINT32_MAX : row->n_trunk;
}

/* One past the row's own slot, for a position beyond it. */
static inline uint32_t slot_of(const uint32_t *masks, const ps_kv_row *row, uint32_t position)
{
    if (position < row->n_trunk)
        return position;
    uint32_t n_left = position - row->n_trunk;
    for (uint32_t first = row->n_trunk; first <= row->slot; first += 32)
        for (uint32_t bits = mask_word(masks, row, first - row->n_trunk); bits; bits &= bits - 1)
            if (n_left-- == 0)
                return first + __builtin_ctz(bits);
    return row->slot + 1;
}

/* Where a row has the positions that it sees, of a page's worth. All zeros if it sees none. */
typedef struct {
    uint32_t first_slot, end_slot;
    uint32_t offset; /* of the first of them, in that page's worth */
} slot_range;

static inline slot_range find_range(const ps_attend_op *op, const ps_kv_row *row, uint32_t first)
{
    const uint32_t from = PS_MAX(slot_of(op->masks, row, first), window_start(op, row));
    const uint32_t end = slot_of(op->masks, row, first + PS_PAGE_SLOTS);
    return from < end ? (slot_range){from, end, position_of(op->masks, row, from) - first}
                      : (slot_range){0};
}
