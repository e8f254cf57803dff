/* Products of few rows, straight from the file's blocks.
 *
 * A warp walks along OUTS rows of weights, unpacks each slice once, and multiplies it with ROWS
 * rows of activations. Every output is summed in the same order whatever ROWS and OUTS are. */
#include "kernels/cuda/dot_bytes.cuh"
#include "kernels/cuda/unpack.cuh"

namespace
{

constexpr uint32_t MATVEC_WARPS = 4;
constexpr uint32_t MATVEC_THREADS = MATVEC_WARPS * WARP;

PS_INLINE float add_run(float sum, const Run &run, int4 codes, float2 scales)
{
    const uint32_t *words = run.codes;
    const int dot = dot_bytes({(int)words[0], (int)words[1], (int)words[2], (int)words[3]}, codes);
    return fmaf(run.offset, scales.y, fmaf(run.scale * scales.x, (float)dot, sum));
}

/* A warp's share of a product. Past the last row or output it repeats the last, so that its loop
 * has no branches, and stores nothing for those. */
struct Share {
    uint32_t first_row, n_rows;
    uint32_t first_out, n_outs;
    uint32_t n_in;

    template <class Block>
    PS_INLINE const Block *weights(const void *all, uint32_t out, uint32_t n_blocks) const
    {
        return (const Block *)all + (size_t)(first_out + min(out, n_outs - 1)) * n_blocks;
    }

    /* Counted from first_row. */
    PS_INLINE uint32_t row(uint32_t r) const
    {
        return min(r, n_rows - 1);
    }
};

template <class Type, int ROWS, int OUTS>
PS_INLINE void sum_quantised(float *sums, Share share, const void *weights, ps_cuda_coded x)
{
    using Block = typename Type::Block;
    const uint32_t n_runs = share.n_in / PS_CUDA_RUN;
    const uint32_t n_blocks = n_runs / Type::block_runs;
    const int4 *codes = x.codes + share.first_row * n_runs;
    const float2 *scales = x.scales + share.first_row * n_runs;
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t s = lane % Type::block_slices;

    /* With one row there is little arithmetic to hide a load behind, so more must be in flight.
     * Large blocks that are poorly aligned take so many loads that one step fills the registers. */
#pragma unroll(ROWS == 1 && (Type::alignment > 2 || Type::block_slices == 1) ? 2 : 1)
    for (uint32_t b = lane / Type::block_slices; b < n_blocks; b += WARP / Type::block_slices) {
        Slice slices[OUTS];
#pragma unroll
        for (int o = 0; o < OUTS; o++)
            slices[o] = Type::unpack(share.weights<Block>(weights, o, n_blocks) + b, s);
#pragma unroll
        for (int i = 0; i < ROWS * 2; i++) {
            const int row = i / 2;
            const uint32_t at =
                share.row(row) * n_runs + b * Type::block_runs + Type::place(s, i % 2);
            const int4 run_codes = __ldg(codes + at);
            const float2 run_scales = __ldg(scales + at);
#pragma unroll
            for (int o = 0; o < OUTS; o++)
                sums[row * OUTS + o] =
                    add_run(sums[row * OUTS + o], slices[o].runs[i % 2], run_codes, run_scales);
        }
    }
}

template <class Type, int ROWS, int OUTS>
PS_INLINE void sum_floats(float *sums, Share share, const void *weights, const float *x)
{
    using Block = typename Type::Block;
    const uint32_t n_blocks = share.n_in / 4;
    const float4 *rows = (const float4 *)x + (size_t)share.first_row * n_blocks;

#pragma unroll(ROWS == 1 ? 4 : 2)
    for (uint32_t b = threadIdx.x % WARP; b < n_blocks; b += WARP) {
        float4 values[OUTS];
#pragma unroll
        for (int o = 0; o < OUTS; o++)
            values[o] = Type::unpack(share.weights<Block>(weights, o, n_blocks) + b);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const float4 input = __ldg(rows + (share.row(row) * n_blocks + b));
#pragma unroll
            for (int o = 0; o < OUTS; o++)
                sums[row * OUTS + o] = add_dot(sums[row * OUTS + o], values[o], input);
        }
    }
}

/* Where in the grid each job's blocks begin. */
struct Starts {
    uint32_t of_job[PS_MAX_GROUPED_PRODUCTS];

    PS_INLINE uint32_t find_job(uint32_t n_jobs) const
    {
        uint32_t job = 0;
#pragma unroll 1
        for (uint32_t n = n_jobs; n > 1; n -= n / 2)
            if (of_job[job + n / 2] <= blockIdx.x)
                job += n / 2;
        return job;
    }
};

static_assert(sizeof(ps_cuda_matvec) + sizeof(Starts) <= 4096, "a kernel's parameters must fit");

/* The grid counts through jobs, then outputs, then batches of ROWS rows. So blocks that read the
 * same weights run together, and all but one find them in L2. As grid constants, the parameters
 * are indexed where they lie, instead of in a copy for each thread. */
template <class Type, int ROWS, int OUTS>
__global__ void __launch_bounds__(MATVEC_THREADS, ROWS <= 4 ? 2 * LEAST_BLOCKS : LEAST_BLOCKS)
    matvec(const PS_GRID_CONSTANT Starts starts, const PS_GRID_CONSTANT ps_cuda_matvec op)
{
    const uint32_t index = starts.find_job(op.n_jobs);
    const ps_cuda_job &job = op.jobs[index];
    const ps_product &product = job.product;
    const uint32_t block = blockIdx.x - starts.of_job[index];
    const uint32_t n_batches = ROWS == 1 ? 1 : (job.n_rows + ROWS - 1) / ROWS;
    const uint32_t first_out = (block / n_batches * MATVEC_WARPS + threadIdx.x / WARP) * OUTS;
    if (first_out >= product.n_out)
        return;

    const uint32_t first_row = block % n_batches * ROWS;
    const Share share = {job.first_row + first_row, job.n_rows - first_row, first_out,
                         product.n_out - first_out, op.n_in};
    float sums[ROWS * OUTS] = {};
    if constexpr (Type::is_quantised)
        sum_quantised<Type, ROWS, OUTS>(sums, share, product.weights, op.coded);
    else
        sum_floats<Type, ROWS, OUTS>(sums, share, product.weights, op.x);

    float sum = scatter_sums<ROWS * OUTS, WARP>(sums);
    constexpr uint32_t copies = WARP / (ROWS * OUTS);
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t row = lane / copies / OUTS;
    const uint32_t out = lane / copies % OUTS;
    if (lane % copies != 0 || row >= share.n_rows || out >= share.n_outs)
        return;
    if (product.bias)
        sum += __ldg(product.bias + first_out + out);
    float *y = product.y + (size_t)(first_row + row) * product.y_stride + first_out + out;
    *y = product.accumulate ? *y + sum : sum;
}

template <class Type, int ROWS, int OUTS>
cudaError_t launch_matvec(cudaStream_t stream, const ps_cuda_matvec &op)
{
    Starts starts = {};
    uint32_t n_blocks = 0;
    for (uint32_t i = 0; i < op.n_jobs; i++) {
        starts.of_job[i] = n_blocks;
        n_blocks += blocks_for(op.jobs[i].product.n_out, MATVEC_WARPS * OUTS) *
                    blocks_for(op.jobs[i].n_rows, ROWS);
    }
    return launch(stream, matvec<Type, ROWS, OUTS>, n_blocks, MATVEC_THREADS, starts, op);
}

} // namespace

/* More rows get more outputs for each warp, which share the loads of the activations. The jobs'
 * mean decides, since a batch costs the same however few of its rows are real. */
cudaError_t ps_cuda_launch_matvec(cudaStream_t stream, const ps_cuda_matvec *op)
{
    size_t n_rows = 0;
    for (uint32_t i = 0; i < op->n_jobs; i++)
        n_rows += op->jobs[i].n_rows;
    const size_t mean_rows = ps_div_up(n_rows, op->n_jobs);
    return WeightTypes::dispatch(op->jobs[0].product.type, [&](auto type) {
        using Type = decltype(type);
        if (mean_rows == 1)
            return launch_matvec<Type, 1, 2>(stream, *op);
        if (mean_rows <= 4)
            return launch_matvec<Type, 4, 2>(stream, *op);
        return launch_matvec<Type, 8, 4>(stream, *op);
    });
}
