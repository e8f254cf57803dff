/* A dilated causal convolution. A thread takes four channels, so the grid's y is stretches of
 * channels. Its x is pieces of runs, rows of trees, or paths. */
#include "kernels/cuda/delta.cuh"
#include "kernels/cuda/streams.h"

namespace
{

constexpr uint32_t FILTER_THREADS = 128;
constexpr uint32_t PIECE_ROWS =
    (PS_MAX_TAPS - 1) * PS_MAX_DILATION; /* so that only a run's first piece reads its state */
constexpr uint32_t SHIFT_ROWS = 12;      /* inputs of a state that a thread has in flight */

PS_INLINE uint32_t first_channel()
{
    return 4 * (blockIdx.y * FILTER_THREADS + threadIdx.x);
}

/* The thread's channels of a row, or zeros if there is none. */
PS_INLINE float4 load_own(const float *row)
{
    return row ? *(const float4 *)(row + first_channel()) : zero4();
}

PS_INLINE void store_own(float *row, float4 values)
{
    *(float4 *)(row + first_channel()) = values;
}

/* The input that was `age` rows before a state's newest. NULL for PS_NO_STATE. */
PS_INLINE float *in_state(const ps_convolve_op &op, uint32_t state, uint32_t age)
{
    const size_t history = PS_CONVOLUTION_HISTORY(op.shape);
    const size_t row = (state & ~PS_TRANSIENT_STATE) * history + (history - 1 - age);
    float *pool = state & PS_TRANSIENT_STATE ? op.transient : op.states;
    return state == PS_NO_STATE ? nullptr : pool + row * op.shape.n_channels;
}

/* Makes `input_of(age)` each input of a state. It may be a younger one of the same state: going
 * from the oldest, that is read before its place is taken. */
template <class Input>
PS_INLINE void replace_state(const ps_convolve_op &op, uint32_t state, Input input_of)
{
#pragma unroll 1
    for (int32_t left = (int32_t)PS_CONVOLUTION_HISTORY(op.shape); left > 0; left -= SHIFT_ROWS) {
        float4 inputs[SHIFT_ROWS];
#pragma unroll
        for (int32_t k = 0; k < (int32_t)SHIFT_ROWS; k++)
            inputs[k] = k < left ? load_own(input_of(left - 1 - k)) : zero4();
#pragma unroll
        for (int32_t k = 0; k < (int32_t)SHIFT_ROWS; k++)
            if (k < left)
                store_own(in_state(op, state, left - 1 - k), inputs[k]);
    }
}

__global__ void __launch_bounds__(FILTER_THREADS, LEAST_BLOCKS) filter_runs(ps_convolve_op op)
{
    const size_t stride = op.shape.n_channels;
    const Piece<PIECE_ROWS> piece(op, blockIdx.x);
    const ps_delta_run run = piece.run;
    if (first_channel() >= stride || (piece.n_rows == 0 && !piece.is_first))
        return;
    /* The input `age` rows before the newest, once the run has had `n_rows`. */
    const auto input_of = [&](uint32_t n_rows, uint32_t age) -> const float * {
        return age < n_rows ? op.input + (run.first_row + n_rows - 1 - age) * stride
                            : in_state(op, run.from, age - n_rows);
    };

    Filter filter(op.taps, op.shape.n_taps, first_channel());
#pragma unroll 1
    for (uint32_t row = piece.first_row; row < piece.first_row + piece.n_rows; row++) {
#pragma unroll
        for (uint32_t back = 0; back < PS_MAX_TAPS; back++)
            if (back < op.shape.n_taps)
                filter.inputs[back] =
                    load_own(input_of(row - run.first_row + 1, back * op.shape.dilation));
        store_own(op.out + row * stride, filter.result());
    }
    if (piece.is_first && run.to != PS_NO_STATE)
        replace_state(op, run.to, [&](uint32_t age) { return input_of(run.n_rows, age); });
}

__global__ void __launch_bounds__(FILTER_THREADS, LEAST_BLOCKS) filter_branches(ps_convolve_op op)
{
    const size_t stride = op.shape.n_channels;
    const Branch branch(op, blockIdx.x);
    if (first_channel() >= stride || !branch.exists)
        return;
    float *notes = op.notes + branch.tree.notes * stride;
    Filter filter(op.taps, op.shape.n_taps, first_channel());
    filter.inputs[0] = load_own(op.input + blockIdx.x * stride);

    int32_t ancestor = branch.number; /* -1 and below go back into the state */
#pragma unroll
    for (uint32_t back = 1; back < PS_MAX_TAPS; back++) {
        if (back >= op.shape.n_taps)
            continue;
#pragma unroll 1
        for (uint32_t step = 0; step < op.shape.dilation; step++)
            ancestor = ancestor < 0 ? ancestor - 1 : __ldg(branch.parents + ancestor);
        if (ancestor < 0)
            filter.inputs[back] = load_own(in_state(op, branch.tree.state, -1 - ancestor));
        else if (branch.is_new(ancestor))
            filter.inputs[back] = load_own(op.input + branch.row_of(ancestor) * stride);
        else
            filter.inputs[back] = load_own(notes + ancestor * stride);
    }
    store_own(op.out + blockIdx.x * stride, filter.result());
    store_own(notes + branch.number * stride, filter.inputs[0]);
}

__global__ void __launch_bounds__(FILTER_THREADS, LEAST_BLOCKS) keep_inputs(ps_convolve_op op)
{
    const size_t stride = op.shape.n_channels;
    const ps_delta_path path = op.paths[blockIdx.x];
    if (first_channel() >= stride)
        return;
    replace_state(op, path.state, [&](uint32_t age) {
        return age < path.count
                   ? op.notes + __ldg(op.path_notes + (path.first + path.count - 1 - age)) * stride
                   : in_state(op, path.state, age - path.count);
    });
}

} // namespace

cudaError_t ps_cuda_launch_convolve(cudaStream_t stream, const ps_convolve_op *op)
{
    const uint32_t n_stretches = blocks_for(op->shape.n_channels / 4, FILTER_THREADS);
    if (op->n_runs)
        return launch(stream, filter_runs,
                      dim3(Piece<PIECE_ROWS>::count(op->n_rows, op->n_runs), n_stretches),
                      FILTER_THREADS, *op);
    if (op->n_trees)
        return launch(stream, filter_branches, dim3(op->n_rows, n_stretches), FILTER_THREADS, *op);
    return launch(stream, keep_inputs, dim3(op->n_paths, n_stretches), FILTER_THREADS, *op);
}
