/* The costs of delta-net layers. */
#include "cost.h"
#include "kernels/cuda/launch.h"

namespace ps_emu
{

void add_convolution(Work &work, ps_delta_shape shape, uint64_t n_rows)
{
    work.activation_bytes += float_bytes * n_rows * PS_DELTA_CHANNELS(shape) * 2;
    work.multiply_adds += n_rows * PS_DELTA_CHANNELS(shape) * shape.n_taps;
}

/* A row multiplies the state by its k, adds to it, and multiplies it by its q. */
void add_delta_rule(Work &work, ps_delta_shape shape, uint64_t n_rows, uint64_t n_states)
{
    const uint64_t n_outs = uint64_t{shape.n_heads} * shape.head_size;
    work.activation_bytes += float_bytes * n_rows * (PS_DELTA_CHANNELS(shape) + n_outs);
    work.kv_bytes += float_bytes * n_states * PS_DELTA_STATE_FLOATS(shape) * 2;
    work.multiply_adds += n_rows * PS_DELTA_MATRIX_FLOATS(shape) * 3;
}

} // namespace ps_emu

using namespace ps_emu;

COST(convolve_runs, (const ps_delta_op *op, ps_cuda_delta_work memory), (op, memory))
{
    add_convolution(work, op->view.shape, op->rows.n_rows);
}

/* If there is a long run, all the others may be short. */
COST(step_runs,
     (const ps_delta_op *op, ps_cuda_delta_work memory, uint32_t steps, uint32_t first_head,
      uint32_t n_heads),
     (op, memory, steps, first_head, n_heads))
{
    const uint64_t n_runs = op->n_runs - (memory.mixes ? 1 : 0);
    const uint64_t n_rows = op->rows.n_rows - (memory.mixes ? op->max_run_rows : 0);
    ps_delta_shape shape = op->view.shape;
    shape.n_heads = n_heads;
    add_delta_rule(work, shape, n_runs ? n_rows : 0, n_runs);
    work.n_serial_steps = n_runs ? PS_MIN(n_rows, op->max_run_rows) : 0;
}

/* A row's k and q meet every k of its chunk. */
COST(solve_chunks, (const ps_delta_op *op, ps_cuda_delta_work memory, uint32_t steps),
     (op, memory, steps))
{
    const ps_delta_shape shape = op->view.shape;
    const uint64_t n_mixes = uint64_t{op->rows.n_rows} * shape.n_heads;
    work.activation_bytes = n_mixes * (2 * float_bytes * shape.head_size + sizeof(ps_cuda_mix));
    work.multiply_adds = n_mixes * PS_CUDA_CHUNK * (2 * shape.head_size + PS_CUDA_CHUNK);
}

COST(scan_runs, (const ps_delta_op *op, ps_cuda_delta_work memory, uint32_t steps),
     (op, memory, steps))
{
    const ps_delta_shape shape = op->view.shape;
    const uint64_t n_mixes = uint64_t{op->rows.n_rows} * shape.n_heads;
    add_delta_rule(work, shape, op->rows.n_rows, op->n_runs);
    work.activation_bytes += n_mixes * sizeof(ps_cuda_mix);
    work.multiply_adds += n_mixes * PS_CUDA_CHUNK * 2 * shape.head_size;
    work.n_serial_steps = 4 * ps_div_up(op->max_run_rows, PS_CUDA_CHUNK); /* a matmul each */
}

COST(convolve_branches, (const ps_delta_branch_op *op, ps_cuda_delta_work memory), (op, memory))
{
    add_convolution(work, op->view.shape, op->rows.n_rows);
}

/* Every row reads its tree's state, and none writes it. */
COST(delta_branch, (const ps_delta_branch_op *op, ps_cuda_delta_work memory), (op, memory))
{
    add_delta_rule(work, op->view.shape, op->rows.n_rows, ps_div_up(op->rows.n_rows, 2));
}

/* The paths' lengths are in the device's memory. Moving the states takes longer than adding a few.
 */
COST(delta_keep, (const ps_delta_keep_op *op), (op))
{
    add_delta_rule(work, op->view.shape, op->n_paths, op->n_paths);
}
