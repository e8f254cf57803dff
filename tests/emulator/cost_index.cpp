/* The costs of the indexer of sparse attention. Every row is charged for the longest context. */
#include <algorithm>

#include "cost.h"
#include "kernels/cuda/index_launch.h"

namespace ps_emu
{
namespace
{

uint64_t key_bytes(const ps_kv_view &kv)
{
    return PS_KV_PAGE_BYTES(kv) / PS_PAGE_SLOTS;
}

/* None if every row lists all of its blocks. */
uint64_t n_scores(const ps_index_select_op &op)
{
    const uint64_t n_whole = op.max_slots / op.block_size;
    return n_whole > op.n_blocks ? n_whole : 0;
}

/* The keys are read `n_walks` times. */
void add_scores(Work &work, const ps_index_select_op &op, uint64_t n_rows, uint64_t n_walks)
{
    const uint64_t n_query_values = n_rows * op.kv.n_heads * op.kv.head_size;
    work.activation_bytes += float_bytes * (n_query_values + n_rows * n_scores(op));
    work.kv_bytes += n_walks * n_scores(op) * key_bytes(op.kv);
    work.multiply_adds += n_query_values * n_scores(op);
}

void add_lists(Work &work, const ps_index_select_op &op, uint64_t n_rows)
{
    work.activation_bytes +=
        n_rows * float_bytes * (n_scores(op) + std::min(op.lists.most, op.max_slots));
}

} // namespace

/* Each key is written, and read again for its block's. */
void add_index_store(Work &work, const ps_index_store_op &op)
{
    work.activation_bytes += float_bytes * op.kv.n_rows * (2 * op.kv.n_heads + 1) * op.kv.head_size;
    work.kv_bytes += 2 * op.kv.n_rows * key_bytes(op.kv);
}

void add_index_select(Work &work, const ps_index_select_op &op)
{
    add_scores(work, op, op.kv.n_rows, op.n_groups);
    add_lists(work, op, op.kv.n_rows);
}

} // namespace ps_emu

using namespace ps_emu;

COST(index_store, (const ps_index_store_op *op), (op))
{
    add_index_store(work, *op);
}

/* A block's rows share a read if they are of one group. */
COST(index_score, (const ps_index_select_op *op, ps_cuda_index_round round), (op, round))
{
    const uint64_t n_walks =
        ps_div_up(round.n_rows, std::min<uint32_t>(op->max_group_rows, PS_CUDA_INDEX_ROWS));
    add_scores(work, *op, round.n_rows, n_walks);
}

COST(index_list, (const ps_index_select_op *op, ps_cuda_index_round round), (op, round))
{
    add_lists(work, *op, round.n_rows);
}
