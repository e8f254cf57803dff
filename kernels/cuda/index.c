/* The indexer of sparse attention: how its rows go in rounds. */
#include "kernels/cuda/backend.h"
#include "kernels/cuda/index_launch.h"

ps_status ps_cuda_index_store(ps_queue *queue, const ps_op *op, ps_error *err)
{
    return ps_cuda_check(ps_cuda_launch_index_store(queue->stream, &op->index_store),
                         "storing the indexer's keys", err);
}

ps_status ps_cuda_index_select(ps_queue *queue, const ps_op *op, ps_error *err)
{
    const ps_index_select_op *select = &op->index_select;
    const char *doing = "choosing the slots to attend to";
    const uint32_t n_rows = select->kv.n_rows;
    ps_cuda_index_round round = {.n_rows = n_rows};
    if (select->max_slots / select->block_size <= select->n_blocks)
        return ps_cuda_check(ps_cuda_launch_index_list(queue->stream, select, round), doing, err);

    const size_t row_bytes = ps_cuda_index_row_bytes(select->max_slots, select->block_size);
    const size_t bytes = ps_cuda_index_bytes(n_rows, row_bytes);
    PS_TRY(ps_cuda_check_room(queue, bytes, err));
    const uint32_t most_rows = (uint32_t)(bytes / row_bytes);
    round.scores = (float *)queue->workspace;
    round.stride = (uint32_t)(row_bytes / sizeof(float));
    for (; round.first_row < n_rows; round.first_row += most_rows) {
        round.n_rows = PS_MIN(most_rows, n_rows - round.first_row);
        PS_TRY(ps_cuda_check(ps_cuda_launch_index_score(queue->stream, select, round), doing, err));
        PS_TRY(ps_cuda_check(ps_cuda_launch_index_list(queue->stream, select, round), doing, err));
    }
    return PS_OK;
}
