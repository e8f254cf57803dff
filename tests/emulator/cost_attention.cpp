/* The costs of attention, and of storing and moving its keys and values. */
#include <algorithm>

#include "cost.h"

namespace ps_emu
{
namespace
{

uint64_t slot_bytes(const ps_kv_view &kv)
{
    return PS_KV_PAGE_BYTES(kv.types, kv.n_kv_heads, kv.head_size) / PS_PAGE_SLOTS;
}

uint64_t n_query_values(const ps_kv_view &kv)
{
    return uint64_t{kv.n_rows} * kv.n_heads * kv.head_size;
}

uint64_t parts_bytes(const ps_attend_op &op, ps_cuda_spans spans)
{
    return spans.n_spans > 1 ? float_bytes * n_query_values(op.kv) * spans.n_spans : 0;
}

} // namespace

void add_rope_store(Work &work, const ps_rope_store_op &op)
{
    const uint64_t n_keys = uint64_t{op.kv.n_rows} * op.kv.n_kv_heads * op.kv.head_size;
    work.activation_bytes += float_bytes * 2 * (n_query_values(op.kv) + n_keys);
    work.kv_bytes += op.kv.n_rows * slot_bytes(op.kv);
}

/* The number of moves is in the device's memory, so each group is charged for a page of them. */
void add_move(Work &work, const ps_move_op &op)
{
    work.kv_bytes += slot_bytes(op.kv) * op.n_groups * PS_PAGE_SLOTS * 2;
}

void add_attention(Work &work, const ps_attend_op &op, uint64_t n_walks)
{
    const uint64_t n_slots = op.firsts ? std::min(op.max_span, op.max_slots) : op.max_slots;
    work.activation_bytes += float_bytes * 2 * n_query_values(op.kv);
    work.kv_bytes += n_walks * n_slots * slot_bytes(op.kv);
    work.multiply_adds += 2 * n_query_values(op.kv) * n_slots;
}

} // namespace ps_emu

using namespace ps_emu;

COST(rope_store, (const ps_rope_store_op *op), (op))
{
    add_rope_store(work, *op);
}

COST(move, (const ps_move_op *op), (op))
{
    add_move(work, *op);
}

/* A block takes up to 8 query heads of one row. */
COST(attend_vector, (const ps_attend_op *op, ps_cuda_spans spans), (op, spans))
{
    add_attention(work, *op, op->kv.n_rows * ps_div_up(op->kv.n_heads / op->kv.n_kv_heads, 8));
    work.activation_bytes += parts_bytes(*op, spans);
}

/* A block takes 64 queries of one group. Two blocks share a head of over 128: both read its keys
 * and find its scores. */
COST(attend_tensor, (const ps_attend_op *op, ps_cuda_spans spans), (op, spans))
{
    const uint64_t n_queries = uint64_t{op->max_group_rows} * (op->kv.n_heads / op->kv.n_kv_heads);
    add_attention(work, *op, op->n_groups * ps_div_up(n_queries, 64));
    if (op->kv.head_size > 128) {
        work.kv_bytes += work.kv_bytes / 2;
        work.multiply_adds += work.multiply_adds / 2;
    }
    work.activation_bytes += parts_bytes(*op, spans);
    work.unit = Unit::f16;
}

COST(attend_merge, (const ps_attend_op *op, ps_cuda_spans spans), (op, spans))
{
    work.activation_bytes = parts_bytes(*op, spans) + float_bytes * n_query_values(op->kv);
}
