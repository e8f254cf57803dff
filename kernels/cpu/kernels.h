/* The kernels of the instruction set that is being compiled. */
#pragma once

#include "base/size.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/vector/vector.h"

ps_cpu_op_fn ISA(matmul), ISA(norm), ISA(activate), ISA(rope_store), ISA(attend);

size_t ISA(matmul_workspace_bytes)(const ps_op_limits *limits);
size_t ISA(attend_workspace_bytes)(const ps_op_limits *limits, uint32_t n_threads);

/* A pool's grain for items that each touch this many values: a few microseconds of work. */
static inline uint32_t grain_for(size_t item_values)
{
    return (uint32_t)ps_div_up(16384, item_values);
}

/* The size of the next piece, when `left` items are cut as evenly as can be into the fewest pieces
 * of at most `most`. A small last piece would run at a fraction of the speed. */
static inline uint32_t even_piece(uint32_t left, uint32_t most)
{
    const uint32_t n_pieces = (left + most - 1) / most;
    return left <= most ? left : left > 4 * most ? most : (left + n_pieces - 1) / n_pieces;
}

/* Where the page that holds a slot of a row's sequence starts, for one KV head. */
static inline size_t page_start(const ps_kv_view *kv, const ps_kv_row *row, uint32_t slot,
                                uint32_t kv_head)
{
    const size_t page = kv->page_table[row->pages + slot / PS_PAGE_SLOTS];
    return (page * kv->n_kv_heads + kv_head) * PS_PAGE_SLOTS * kv->head_size;
}
