/* The delta rule row by row: for decoding and other short runs, and for keeping a tree's path.
 * Each state is read once and written once. */
#include "kernels/cuda/delta_slice.cuh"

namespace
{

constexpr uint32_t SLICE_WARPS = SLICE_THREADS / WARP;

using Meeting = float4[SLICE_WARPS][SLICE_FOURS];

/* Sums over the block's bands, in a fixed order. Every thread gets its own columns' sums. */
PS_INLINE float4 sum_bands(float4 v, Meeting &meeting)
{
#pragma unroll
    for (uint32_t step = SLICE_FOURS; step < WARP; step *= 2) {
        v.x += __shfl_xor_sync(ALL_LANES, v.x, step);
        v.y += __shfl_xor_sync(ALL_LANES, v.y, step);
        v.z += __shfl_xor_sync(ALL_LANES, v.z, step);
        v.w += __shfl_xor_sync(ALL_LANES, v.w, step);
    }
    if (threadIdx.x % WARP < SLICE_FOURS)
        meeting[threadIdx.x / WARP][slice_four()] = v;
    __syncthreads();
    float4 sum = meeting[0][slice_four()];
#pragma unroll
    for (uint32_t warp = 1; warp < SLICE_WARPS; warp++)
        sum = add_scaled(sum, meeting[warp][slice_four()], 1);
    return sum;
}

/* One block for each run, head and slice. */
__global__ void __launch_bounds__(SLICE_THREADS, 2 * LEAST_BLOCKS)
    step_runs(ps_delta_op op, ps_cuda_delta_work work, uint32_t chunk_steps, uint32_t first_head)
{
    /* Used in turn, so that the barrier of each keeps the other's readers from its next writers. */
    __shared__ Meeting of_keys, of_queries;
    const ps_delta_run run = op.runs[blockIdx.x];
    if (goes_in_chunks(run, chunk_steps))
        return;
    const ps_delta_shape &shape = op.view.shape;
    const bool has_columns = slice_column() < shape.head_size;
    StateSlice state(op.view, run.from, first_head + blockIdx.y);
    const HeadRows head(shape, work, state.head);

#pragma unroll 1
    for (size_t row = run.first_row; row < run.first_row + run.n_rows; row++) {
        const size_t at = row * shape.n_heads + state.head;
        const float2 gates = __ldg(work.gates + at);
        const Band k = Band::of(head.k + row * head.stride, shape.head_size);
        const Band q = Band::of(head.q + row * head.stride, shape.head_size);
        const float4 v = four_if(has_columns, head.v + row * head.stride + slice_column());

        state.decay(gates.x);
        state.add(k, times(add_scaled(v, sum_bands(state.recall(k), of_keys), -1), gates.y));
        const float4 out = sum_bands(state.recall(q), of_queries);
        if (has_columns && slice_band() == 0)
            *(float4 *)(op.rows.out + at * shape.head_size + slice_column()) = out;
    }
    state.store(op.view, run.to);
}

/* The path's blocks share out the channels. A thread takes all ages of its own, the oldest first,
 * so that it reads each before overwriting it. */
PS_INLINE void keep_inputs(const ps_delta_keep_op &op, const ps_delta_path &path)
{
    const ps_delta_shape &shape = op.view.shape;
    const uint32_t first = (blockIdx.y * gridDim.z + blockIdx.z) * SLICE_THREADS + threadIdx.x;
    static_assert(SLICE_THREADS >= 3 * SLICE_FOURS, "a head has at most three heads of channels");
    if (first >= PS_DELTA_CHANNELS(shape) / 4)
        return;
    float *state = find_state(op.view, path.state);
#pragma unroll 1
    for (uint32_t age = shape.n_taps - 1; age > 0; age--) {
        const float *from =
            age <= path.count ? find_note(op.view, __ldg(op.notes + path.first + path.count - age))
                              : stored_input(shape, state, age - path.count);
        ((float4 *)stored_input(shape, state, age))[first] = ((const float4 *)from)[first];
    }
}

/* One block for each path, head and slice. */
__global__ void __launch_bounds__(SLICE_THREADS, 2 * LEAST_BLOCKS) keep_paths(ps_delta_keep_op op)
{
    const ps_delta_shape &shape = op.view.shape;
    const ps_delta_path path = op.paths[blockIdx.x];
    const uint32_t head = blockIdx.y;
    const size_t key = PS_DELTA_NOTE_KEYS(shape) + PS_DELTA_KEY_HEAD(shape, head) * shape.head_size;
    const size_t update = PS_DELTA_NOTE_UPDATES(shape) + head * shape.head_size + slice_column();
    StateSlice state(op.view, path.state, head);

#pragma unroll 1
    for (uint32_t i = 0; i < path.count; i++) {
        const float *note = find_note(op.view, __ldg(op.notes + path.first + i));
        state.decay(expf(__ldg(note + PS_DELTA_NOTE_DECAYS(shape) + head)));
        state.add(Band::of(note + key, shape.head_size),
                  four_if(slice_column() < shape.head_size, note + update));
    }
    state.store(op.view, path.state);
    keep_inputs(op, path);
}

} // namespace

cudaError_t ps_cuda_launch_step_runs(cudaStream_t stream, const ps_delta_op *op,
                                     ps_cuda_delta_work work, uint32_t chunk_steps,
                                     uint32_t first_head, uint32_t n_heads)
{
    dim3 grid = slice_grid(op->n_runs, op->view.shape);
    grid.y = n_heads;
    return launch(stream, step_runs, grid, SLICE_THREADS, *op, work, chunk_steps, first_head);
}

cudaError_t ps_cuda_launch_delta_keep(cudaStream_t stream, const ps_delta_keep_op *op)
{
    return launch(stream, keep_paths, slice_grid(op->n_paths, op->view.shape), SLICE_THREADS, *op);
}
