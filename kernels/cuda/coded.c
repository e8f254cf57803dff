/* A matmul's input as 8-bit codes.
 *
 * A norm, an activation, a gate, or a writing or reading of the residual streams can write its
 * result's codes too, which spares the matmul after it a launch and a reading. Only that matmul
 * knows whether it wants codes, and in which layout. So a queue holds such an operation back until
 * its next call. */
#include "kernels/cuda/backend.h"
#include "kernels/cuda/streams.h"

static ps_status launch_held(ps_queue *queue, ps_cuda_coded coded, ps_error *err)
{
    const ps_op *op = &queue->held;
    cudaStream_t stream = queue->stream;
    queue->is_holding = false;
    switch (op->kind) {
    case PS_OP_NORM:
        return ps_cuda_check(ps_cuda_launch_norm(stream, &op->norm, coded), "starting a norm", err);
    case PS_OP_GATE:
        return ps_cuda_check(ps_cuda_launch_gate(stream, &op->gate, coded), "starting a gate", err);
    case PS_OP_STREAMS_WRITE:
        return ps_cuda_check(ps_cuda_launch_streams_write(stream, &op->streams_write, coded),
                             "writing the residual streams", err);
    case PS_OP_STREAMS_READ:
        return ps_cuda_check(ps_cuda_launch_streams_read(stream, &op->streams_read, coded),
                             "reading the residual streams", err);
    default:
        return ps_cuda_check(ps_cuda_launch_activate(stream, &op->activate, coded),
                             "starting an activation", err);
    }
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

/* What an operation could leave codes of: rows with no gaps between them. */
typedef struct {
    const float *first; /* NULL if there are none */
    size_t n_rows, width;
} result_rows;

static result_rows result_of(const ps_op *op)
{
    const ps_streams_write_op *write = &op->streams_write;
    const ps_streams_read_op *read = &op->streams_read;
    switch (op->kind) {
    case PS_OP_NORM:
        return (result_rows){op->norm.y_gap ? NULL : op->norm.y, op->norm.n_rows, op->norm.width};
    case PS_OP_GATE:
        return (result_rows){op->gate.x, op->gate.n_rows, op->gate.width};
    case PS_OP_STREAMS_WRITE:
        return (result_rows){write->gain ? write->normed : NULL,
                             (size_t)write->n_rows * write->n_streams, write->width};
    case PS_OP_STREAMS_READ:
        return (result_rows){read->y, read->n_rows, read->width};
    default:
        return (result_rows){op->activate.x, 1, op->activate.n};
    }
}

/* Whether it writes just these values, in rows of whole groups. */
static bool writes(const ps_op *op, const float *x, size_t n_values)
{
    const result_rows rows = result_of(op);
    return rows.first == x && rows.width % PS_GROUP_VALUES == 0 &&
           rows.n_rows * rows.width == n_values;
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
