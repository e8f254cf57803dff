/* What comes before the delta rule: the convolution, SiLU, the norms of q and k, and the gates.
 *
 * A warp takes one head of q, k or v, and a lane four of its channels. */
#include "kernels/cuda/delta.cuh"

namespace
{

constexpr uint32_t CONVOLVE_WARPS = 4;
constexpr uint32_t CONVOLVE_THREADS = CONVOLVE_WARPS * WARP;
constexpr uint32_t CONVOLVE_ROWS = 8;
static_assert(CONVOLVE_ROWS >= PS_MAX_TAPS - 1, "only a run's first piece may read stored inputs");

uint32_t head_blocks(const ps_delta_shape &shape)
{
    return blocks_for(2 * shape.n_key_heads + shape.n_heads, CONVOLVE_WARPS);
}

/* A lane's channels. Lanes past a small head's end carry zeros through the warp's sums. */
struct Channels {
    uint32_t head; /* counting through q, k and v */
    uint32_t first;
    bool exist;
    Filter filter;

    static PS_INLINE uint32_t warp_head()
    {
        return blockIdx.y * CONVOLVE_WARPS + threadIdx.x / WARP;
    }

    static PS_INLINE bool warp_has_head(const ps_delta_shape &shape)
    {
        return warp_head() < 2 * shape.n_key_heads + shape.n_heads;
    }

    PS_INLINE Channels(const ps_delta_shape &shape, const float *all_taps)
        : head(warp_head()), first(head * shape.head_size + threadIdx.x % WARP * 4),
          exist(threadIdx.x % WARP * 4 < shape.head_size),
          filter(all_taps, exist ? shape.n_taps : 0, first)
    {
    }

    PS_INLINE float4 load(const float *row) const
    {
        return exist ? *(const float4 *)(row + first) : zero4();
    }

    PS_INLINE void store(float *row, float4 values) const
    {
        if (exist)
            *(float4 *)(row + first) = values;
    }

    PS_INLINE float4 convolved(const ps_delta_shape &shape, float eps) const
    {
        const float4 sum = filter.result();
        if (head >= 2 * shape.n_key_heads)
            return sum;
        const float factor = rsqrtf(warp_reduce<Sum>(add_dot(0, sum, sum)) + eps);
        return times(sum,
                     head < shape.n_key_heads ? factor * rsqrtf((float)shape.head_size) : factor);
    }
};

/* Writes the gates of a row's head, and returns its g. */
PS_INLINE float write_gates(const ps_delta_rows &rows, const ps_cuda_delta_work &work,
                            const ps_delta_shape &shape, size_t row, uint32_t head)
{
    const size_t at = PS_DELTA_GATE_AT(shape, row, head);
    const float alpha = __ldg(rows.alpha + at) + __ldg(rows.alpha_biases + head);
    const float g =
        __ldg(rows.decay_rates + head) * (fmaxf(alpha, 0) + log1pf(expf(-fabsf(alpha))));
    work.gates[row * shape.n_heads + head] =
        make_float2(expf(g), times_sigmoid(1, __ldg(rows.beta + at)));
    return g;
}

/* The thread that has read a channel's stored inputs is the one that replaces them, so `to` may be
 * `from`. It goes from the oldest, and so reads each before overwriting it. */
PS_INLINE void store_inputs(const ps_delta_op &op, const ps_delta_run &run, const Channels &mine)
{
    const ps_delta_shape &shape = op.view.shape;
#pragma unroll 1
    for (uint32_t age = shape.n_taps - 1; age > 0; age--) {
        float4 input = zero4();
        if (age <= run.n_rows)
            input = mine.load(op.rows.input +
                              (run.first_row + run.n_rows - age) * PS_DELTA_CHANNELS(shape));
        else if (run.from != PS_NO_STATE)
            input = mine.load(stored_input(shape, find_state(op.view, run.from), age - run.n_rows));
        mine.store(stored_input(shape, find_state(op.view, run.to), age), input);
    }
}

/* The grid is pieces of runs, by sets of heads. */
__global__ void __launch_bounds__(CONVOLVE_THREADS, LEAST_BLOCKS)
    convolve_runs(ps_delta_op op, ps_cuda_delta_work work)
{
    const ps_delta_shape &shape = op.view.shape;
    const size_t stride = PS_DELTA_CHANNELS(shape);
    const Piece<CONVOLVE_ROWS> piece(op, blockIdx.x);
    if (!Channels::warp_has_head(shape) || (piece.n_rows == 0 && !piece.is_first))
        return;
    Channels mine(shape, op.rows.taps);
#pragma unroll
    for (uint32_t age = 1; age < PS_MAX_TAPS; age++) {
        if (age < shape.n_taps && !piece.is_first)
            mine.filter.inputs[age] = mine.load(op.rows.input + (piece.first_row - age) * stride);
        else if (age < shape.n_taps && piece.run.from != PS_NO_STATE)
            mine.filter.inputs[age] =
                mine.load(stored_input(shape, find_state(op.view, piece.run.from), age));
    }

#pragma unroll 1
    for (size_t row = piece.first_row; row < piece.first_row + piece.n_rows; row++) {
        mine.filter.inputs[0] = mine.load(op.rows.input + row * stride);
        mine.store(work.heads + row * stride, mine.convolved(shape, op.rows.eps));
#pragma unroll
        for (uint32_t age = PS_MAX_TAPS - 1; age > 0; age--)
            mine.filter.inputs[age] = mine.filter.inputs[age - 1];
    }

    const uint32_t lane = threadIdx.x % WARP;
    if (mine.head < shape.n_heads && lane < piece.n_rows)
        write_gates(op.rows, work, shape, piece.first_row + lane, mine.head);
    if (piece.is_first && piece.run.to != PS_NO_STATE)
        store_inputs(op, piece.run, mine);
}

/* The grid is rows, by sets of heads. */
__global__ void __launch_bounds__(CONVOLVE_THREADS, LEAST_BLOCKS)
    convolve_branches(ps_delta_branch_op op, ps_cuda_delta_work work)
{
    const ps_delta_shape &shape = op.view.shape;
    const size_t stride = PS_DELTA_CHANNELS(shape);
    const size_t row = blockIdx.x;
    const Branch branch(op, blockIdx.x);
    if (!Channels::warp_has_head(shape) || !branch.exists)
        return;
    Channels mine(shape, op.rows.taps);
    mine.filter.inputs[0] = mine.load(op.rows.input + row * stride);

    int32_t ancestor = branch.number;
    uint32_t trunk_age = 0;
#pragma unroll
    for (uint32_t age = 1; age < PS_MAX_TAPS; age++) {
        if (age >= shape.n_taps)
            continue;
        ancestor = ancestor < 0 ? ancestor : __ldg(branch.parents + ancestor);
        const float *input;
        if (ancestor < 0)
            input = stored_input(shape, find_state(op.view, branch.tree.state), ++trunk_age);
        else if (branch.is_new(ancestor))
            input = op.rows.input + branch.row_of(ancestor) * stride;
        else
            input = find_note(op.view, branch.tree.notes + ancestor);
        mine.filter.inputs[age] = mine.load(input);
    }

    float *note = find_note(op.view, branch.tree.notes + branch.number);
    const float4 result = mine.convolved(shape, op.rows.eps);
    mine.store(work.heads + row * stride, result);
    mine.store(note, mine.filter.inputs[0]);
    if (mine.head / shape.n_key_heads == 1)
        mine.store(note + (PS_DELTA_NOTE_KEYS(shape) - shape.n_key_heads * shape.head_size),
                   result);
    if (mine.head < shape.n_heads && threadIdx.x % WARP == 0)
        note[PS_DELTA_NOTE_DECAYS(shape) + mine.head] =
            write_gates(op.rows, work, shape, row, mine.head);
}

} // namespace

cudaError_t ps_cuda_launch_convolve_runs(cudaStream_t stream, const ps_delta_op *op,
                                         ps_cuda_delta_work work)
{
    const dim3 grid(Piece<CONVOLVE_ROWS>::count(op->rows.n_rows, op->n_runs),
                    head_blocks(op->view.shape));
    return launch(stream, convolve_runs, grid, CONVOLVE_THREADS, *op, work);
}

cudaError_t ps_cuda_launch_convolve_branches(cudaStream_t stream, const ps_delta_branch_op *op,
                                             ps_cuda_delta_work work)
{
    const dim3 grid(op->rows.n_rows, head_blocks(op->view.shape));
    return launch(stream, convolve_branches, grid, CONVOLVE_THREADS, *op, work);
}
