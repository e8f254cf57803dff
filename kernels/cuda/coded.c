/* A matmul's input as 8-bit codes.
 *
 * A norm, an activation or a gate can write its result's codes too, which spares the matmul after
 * it a launch and a reading. Only that matmul knows whether it wants codes, and in which layout. So
 * a queue holds such an operation back until its next call. */
#include "kernels/cuda/backend.h"

static ps_status launch_held(ps_queue *queue, ps_cuda_coded coded, ps_error *err)
{
    const ps_op *op = &queue->held;
    queue->is_holding = false;
    if (op->kind == PS_OP_NORM)
        return ps_cuda_check(ps_cuda_launch_norm(queue->stream, &op->norm, coded),
                             "starting a norm", err);
    if (op->kind == PS_OP_GATE)
        return ps_cuda_check(ps_cuda_launch_gate(queue->stream, &op->gate, coded),
                             "starting a gate", err);
    return ps_cuda_check(ps_cuda_launch_activate(queue->stream, &op->activate, coded),
                         "starting an activation", err);
}

ps_status ps_cuda_hold(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)err;
    queue->held = *op;
    queue->is_holding = true;
    return PS_OK;
}

ps_status ps_cuda_release(ps_queue *queue, ps_error *err)
{
    return queue->is_holding ? launch_held(queue, (ps_cuda_coded){0}, err) : PS_OK;
}

/* Whether it writes just these values, in rows of whole groups. */
static bool writes(const ps_op *op, const float *x, size_t n_values)
{
    const ps_norm_op *norm = &op->norm;
    const ps_gate_op *gate = &op->gate;
    if (op->kind == PS_OP_NORM)
        return norm->y == x && !norm->y_gap && norm->width % PS_GROUP_VALUES == 0 &&
               (size_t)norm->n_rows * norm->width == n_values;
    if (op->kind == PS_OP_GATE)
        return gate->x == x && gate->width % PS_GROUP_VALUES == 0 &&
               (size_t)gate->n_rows * gate->width == n_values;
    return op->activate.x == x && op->activate.n == n_values;
}

ps_status ps_cuda_code(ps_queue *queue, const ps_cuda_input *input, bool in_planes,
                       ps_cuda_coded *coded, ps_error *err)
{
    const size_t bytes = ps_cuda_carve_coded(coded, queue->workspace, input->n_rows, input->n_in);
    PS_TRY(ps_cuda_check_room(queue, bytes, err));
    coded->row_groups = input->n_in / PS_GROUP_VALUES;
    coded->plane_rows = in_planes ? (uint32_t)ps_round_up(input->n_rows, 2) : 0;
    if (queue->is_holding && !input->sources &&
        writes(&queue->held, input->x, (size_t)input->n_rows * input->n_in))
        return launch_held(queue, *coded, err);
    PS_TRY(ps_cuda_release(queue, err));
    return ps_cuda_check(ps_cuda_launch_quantise(queue->stream, *coded, input),
                         "quantising activations", err);
}
