/* Matmuls of few rows, straight from the file's blocks.
 *
 * A warp walks along OUTS rows of weights, unpacks each slice once, and multiplies it with ROWS
 * rows of activations. Every output is summed in the same order whatever ROWS and OUTS are. */
#include "kernels/cuda/dot_bytes.cuh"
#include "kernels/cuda/jobs.cuh"
#include "kernels/cuda/term.cuh"
#include "kernels/cuda/unpack.cuh"

namespace
{

constexpr uint32_t MATVEC_WARPS = 4;
constexpr uint32_t MATVEC_THREADS = MATVEC_WARPS * WARP;

/* A warp's share of a job. Past the last row or output it repeats the last, so that its loop has no
 * branches, and stores nothing for those. */
struct Share {
    const ps_cuda_jobs &op;
    const ps_cuda_job &job;
    Rows rows;
    uint32_t first_out, n_in;

    template <class Block> PS_INLINE const Block *weights(uint32_t out, uint32_t n_blocks) const
    {
        return (const Block *)rows.weights +
               (size_t)min(first_out + out, job.matmul.n_out - 1) * n_blocks;
    }

    PS_INLINE uint32_t row(uint32_t r) const
    {
        return min(rows.first + r, rows.end - 1);
    }

    PS_INLINE void store(uint32_t r, uint32_t o, float sum) const
    {
        const ps_matmul &product = job.matmul;
        if (rows.first + r >= rows.end || first_out + o >= product.n_out)
            return;
        sum = __fmul_rn(sum, rows.scale);
        if (rows.bias)
            sum += __ldg(rows.bias + first_out + o);
        float *y = results_of(op, job, rows.first + r);
        y[first_out + o] = product.accumulate ? y[first_out + o] + sum : sum;
    }
};

/* Takes what a lane has of its slice's two runs to what it has of its group's two halves. Where a
 * slice has halves of two groups, the next lane has the other halves, and the two trade. */
template <class Type, class T> PS_INLINE void trade(T &first, T &last)
{
    if constexpr (Type::place(0, 1) != 1) {
        const bool is_odd = threadIdx.x % 2;
        const T got = __shfl_xor_sync(ALL_LANES, is_odd ? first : last, 1);
        first = is_odd ? got : first;
        last = is_odd ? last : got;
    }
}

template <class Type> PS_INLINE Factors<Type> find_factors(Slice slice)
{
    Factors<Type> factors;
    if constexpr (Type::group_scales == 1) {
        factors.put_own(slice, threadIdx.x);
    } else {
        trade<Type>(slice.runs[0].scale, slice.runs[1].scale);
        if constexpr (Type::has_offsets)
            trade<Type>(slice.runs[0].offset, slice.runs[1].offset);
        factors.put(0, slice.runs[0]);
        factors.put(1, slice.runs[1]);
    }
    return factors;
}

/* The lanes find the terms of 32 groups at once, but each partial sum must take its eight in order.
 * So the terms go through shared memory, to a lane for each partial sum of each result. */
template <class Type, int ROWS, int OUTS> struct QuantisedWalk {
    /* With one row there is little arithmetic to hide a load behind, so more must be in flight.
     * Large blocks that are poorly aligned take so many loads that one step fills the registers. */
    static constexpr int MOST_STEPS =
        ROWS == 1 && (Type::alignment > 2 || Type::block_slices == 1) ? 2 : 1;
    static constexpr int RESULTS = ROWS * OUTS, AT_ONCE = WARP / PARTIAL_SUMS;
    static constexpr int LANE_SUMS = (RESULTS + AT_ONCE - 1) / AT_ONCE;

    /* By partial sum, and then in its order. The padding spares its readers bank conflicts. */
    struct alignas(16) Line {
        float at[WARP + 4];
    };
    struct Lines {
        Line terms[RESULTS], x_scales[ROWS];
    };

    const Share &share;
    const ps_cuda_coded &x;
    Lines *lines; /* [MOST_STEPS] */
    float sums[LANE_SUMS];

    static PS_INLINE uint32_t result(int k)
    {
        return (threadIdx.x % WARP / PARTIAL_SUMS + k * AT_ONCE) % RESULTS;
    }

    PS_INLINE void find_terms(Lines &to, const Slice *slices, uint32_t first_group) const
    {
        const uint32_t lane = threadIdx.x % WARP, s = lane % Type::block_slices;
        const uint32_t own = lane - s + Type::place(s, s % 2) / 2;
        const uint32_t place = own % SPAN_GROUPS / 2 * 8 + own / SPAN_GROUPS * 2 + own % 2;
        const uint32_t n_groups = share.n_in / PS_GROUP_VALUES;
        /* Lanes past the end of the row repeat its last block, and give x a scale of zero. */
        const uint32_t block_group = min(first_group + lane - s, n_groups - Type::block_slices);
        Factors<Type> factors[OUTS];
#pragma unroll
        for (int o = 0; o < OUTS; o++)
            factors[o] = find_factors<Type>(slices[o]);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const uint32_t start = share.row(r) * n_groups + block_group,
                           at = start + own - (lane - s);
            const uint4 *runs = (const uint4 *)x.codes + 2 * start + Type::place(s, 0);
            const uint4 codes[2] = {__ldg(runs), __ldg(runs + Type::place(0, 1))};
            const float scale = __ldg(x.scales + at);
            const float sum = Type::has_offsets ? __ldg(x.sums + at) : 0;
            const float first_sum = NEEDS_FIRST_SUMS<Type> ? __ldg(x.first_sums + at) : 0;
            to.x_scales[r].at[place] = first_group + lane < n_groups ? scale : 0;
#pragma unroll
            for (int o = 0; o < OUTS; o++) {
                constexpr int origin = DOT_ORIGIN_BITS / (Type::group_scales == 1 ? 2 : 1);
                int first = add_byte_products(origin, slices[o].runs[0].codes, codes[0]);
                int last = add_byte_products(origin, slices[o].runs[1].codes, codes[1]);
                trade<Type>(first, last);
                to.terms[o * ROWS + r].at[place] =
                    find_term(factors[o], Type::group_scales == 1 ? first + last : first, last, sum,
                              first_sum);
            }
        }
    }

    PS_INLINE void add_terms(const Lines &from)
    {
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            const uint32_t at = threadIdx.x % PARTIAL_SUMS * 2 + i;
            const float4 scales = ((const float4 *)from.x_scales[result(0) % ROWS].at)[at];
#pragma unroll
            for (int k = 0; k < LANE_SUMS; k++)
                sums[k] = add_dot(sums[k], ((const float4 *)from.terms[result(k)].at)[at], scales);
        }
    }

    template <int STEPS> PS_INLINE void advance(uint32_t first_group)
    {
        const uint32_t n_blocks = share.n_in / PS_GROUP_VALUES / Type::block_slices;
        const uint32_t lane = threadIdx.x % WARP;
        Slice slices[STEPS][OUTS];
#pragma unroll
        for (int i = 0; i < STEPS * OUTS; i++) {
            const uint32_t b = (first_group + i / OUTS * WARP + lane) / Type::block_slices;
            slices[i / OUTS][i % OUTS] = Type::unpack(
                share.weights<typename Type::Block>(i % OUTS, n_blocks) + min(b, n_blocks - 1),
                lane % Type::block_slices);
        }
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            find_terms(lines[step], slices[step], first_group + step * WARP);
        __syncwarp();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            add_terms(lines[step]);
        __syncwarp();
    }

    PS_INLINE void run()
    {
        const uint32_t n_groups = share.n_in / PS_GROUP_VALUES;
        uint32_t group = 0;
#pragma unroll 1
        for (; group + (MOST_STEPS - 1) * WARP < n_groups; group += MOST_STEPS * WARP)
            advance<MOST_STEPS>(group);
        if (MOST_STEPS > 1 && group < n_groups)
            advance<1>(group);

#pragma unroll
        for (int k = 0; k < LANE_SUMS; k++) {
            sums[k] += __shfl_xor_sync(ALL_LANES, sums[k], 2);
            sums[k] += __shfl_xor_sync(ALL_LANES, sums[k], 1);
        }
        /* The four lanes of a result all have it, so each stores another. */
        const uint32_t lane = threadIdx.x % WARP, own = lane % PARTIAL_SUMS;
        float sum = sums[0];
#pragma unroll
        for (uint32_t k = 1; k < LANE_SUMS; k++)
            sum = own == k ? sums[k] : sum;
        if (own < LANE_SUMS && lane / PARTIAL_SUMS < RESULTS)
            share.store(result(own) % ROWS, result(own) / ROWS, sum);
    }
};

template <class Type, int ROWS, int OUTS> PS_INLINE void multiply_floats(const Share &share)
{
    using Block = typename Type::Block;
    const float4 *x = (const float4 *)(share.op.x + blockIdx.z * share.op.heads.x_values);
    const uint32_t n_blocks = share.n_in / 4, lane = threadIdx.x % WARP;
    float sums[ROWS * OUTS] = {};
#pragma unroll(ROWS == 1 ? 4 : ROWS <= 8 ? 2 : 1)
    for (uint32_t b = lane; b < n_blocks; b += WARP) {
        float4 values[OUTS];
#pragma unroll
        for (int o = 0; o < OUTS; o++)
            values[o] = Type::unpack(share.weights<Block>(o, n_blocks) + b);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const float4 input = __ldg(x + (share.row(row) * (share.op.x_stride / 4) + b));
#pragma unroll
            for (int o = 0; o < OUTS; o++)
                sums[row * OUTS + o] = add_dot(sums[row * OUTS + o], values[o], input);
        }
    }
    constexpr uint32_t at_once = PS_MIN(ROWS * OUTS, (int)WARP), copies = WARP / at_once;
#pragma unroll
    for (uint32_t first = 0; first < ROWS * OUTS; first += at_once) {
        const float sum = scatter_sums<at_once, WARP>(sums + first);
        if (lane % copies == 0)
            share.store((first + lane / copies) / OUTS, (first + lane / copies) % OUTS, sum);
    }
}

/* The grid counts through jobs, then outputs, then tiles of ROWS rows. So blocks that read the
 * same weights run together, and all but one find them in L2. As grid constants, the parameters
 * are indexed where they lie, instead of in a copy for each thread. */
template <class Type, int ROWS, int OUTS>
__global__ void __launch_bounds__(MATVEC_THREADS, ROWS <= 4 ? 2 * LEAST_BLOCKS : LEAST_BLOCKS)
    matvec(const PS_GRID_CONSTANT ps_cuda_jobs op)
{
    const ps_cuda_job &job = find_job(op);
    constexpr RowTiles<1> tiles = {LOG2<ROWS>};
    const uint32_t n_tiles = tiles.count(op, job);
    uint32_t block = blockIdx.x - job.first_block, tile = 0;
    if (n_tiles > 1) {
        tile = block % n_tiles;
        block /= n_tiles;
    }
    const Share share = {op, job, tiles.find(op, job, tile),
                         (block * MATVEC_WARPS + threadIdx.x / WARP) * OUTS, op.n_in};
    if (share.first_out >= job.matmul.n_out || share.rows.is_empty())
        return;

    if constexpr (Type::is_quantised) {
        using Walk = QuantisedWalk<Type, ROWS, OUTS>;
        __shared__ typename Walk::Lines lines[MATVEC_WARPS][Walk::MOST_STEPS];
        Walk{share, op.coded, lines[threadIdx.x / WARP], {}}.run();
    } else {
        multiply_floats<Type, ROWS, OUTS>(share);
    }
}

template <class Type, int ROWS, int OUTS>
cudaError_t launch_matvec(cudaStream_t stream, ps_cuda_jobs op)
{
    uint32_t n_blocks = 0;
    for (uint32_t i = 0; i < op.n_jobs; i++) {
        op.jobs[i].first_block = n_blocks;
        n_blocks += blocks_for(op.jobs[i].matmul.n_out, MATVEC_WARPS * OUTS) *
                    RowTiles<1>{LOG2<ROWS>}.count(op, op.jobs[i]);
    }
    return launch(stream, matvec<Type, ROWS, OUTS>, dim3(n_blocks, 1, PS_MAX(op.heads.count, 1)),
                  MATVEC_THREADS, op);
}

} // namespace

/* More rows get more outputs for each warp, which share the loads of the activations. */
cudaError_t ps_cuda_launch_matvec(cudaStream_t stream, const ps_cuda_jobs *op)
{
    return WeightTypes::dispatch(op->jobs[0].matmul.type, [&](auto type) {
        using Type = decltype(type);
        if (op->tile_rows == 1)
            return launch_matvec<Type, 1, 2>(stream, *op);
        if (op->tile_rows == 4)
            return launch_matvec<Type, 4, 2>(stream, *op);
        if constexpr (Type::id == PS_F32)
            if (op->tile_rows == 16)
                return launch_matvec<Type, 16, 8>(stream, *op);
        return launch_matvec<Type, 8, 4>(stream, *op);
    });
}
