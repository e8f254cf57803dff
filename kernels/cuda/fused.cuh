/* The fused matmul: quantised weights, straight from the file's blocks, times many rows.
 *
 * A block takes a tile of outputs and rows, one span of 256 values at a time. Its threads unpack
 * the span's weights into shared memory. Then each warp multiplies two of the span's eight groups,
 * so that it holds one of the four partial sums that op.h prescribes:
 *
 *                    groups 0, 1   groups 2, 3   groups 4, 5   groups 6, 7
 *     16 M rows      warp 0        warp 1        warp 2        warp 3
 *     the next       warp 4        ...
 *
 * That also gives a card four times the warps where rows are few. No two warps read the same codes
 * of x, so those go from L2 straight to registers.
 *
 * `Cores` multiplies a group of 16 rows by 8 outputs. Lane 4g + t gets the sums of rows 2g and
 * 2g + 1 with outputs 2t and 2t + 1, row after row. */
#pragma once

#include "kernels/cuda/jobs.cuh"
#include "kernels/cuda/term.cuh"
#include "kernels/cuda/unpack.cuh"

constexpr uint32_t TEAM = PARTIAL_SUMS * WARP; /* threads that share some rows */

/* A span of one output's weights, run by run. The padding puts the next output in other banks. */
struct SpanCodes {
    uint4 runs[2 * SPAN_GROUPS + 1];
};

#ifdef __CUDACC__ /* the emulator has its own */
PS_INLINE void prefetch_to_l2(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
#endif

/* What a block is to do. It lies in shared memory, to leave the registers to the sums. */
struct FusedTask {
    int4 origin; /* DOT_ORIGIN_BITS: for a constant, ptxas sets four registers at every product */
    Rows rows;   /* with the weights and bias of the tile's first output */
    float *y;    /* of that output, and the first row */
    uint32_t y_stride, n_outs; /* from that output to the matrix's last */
    bool accumulates;
};

/* A warp takes M times 16 rows, and N times 8 outputs. */
template <class Type, class Cores, int M, int N> struct FusedTile {
    static constexpr uint32_t OUTS = 8 * N, TEAM_ROWS = 16 * M;
    static constexpr uint32_t MOST_THREADS = PS_CUDA_TILE_ROWS / TEAM_ROWS * TEAM;
    static constexpr uint32_t SPAN_BLOCKS = SPAN_GROUPS / Type::block_slices;
    static constexpr uint32_t SPAN_BYTES = SPAN_BLOCKS * sizeof(typename Type::Block);
    /* Spans between the one that is being unpacked and the one that is asked of VRAM. */
    static constexpr uint32_t LEAD = 3;

    struct alignas(sizeof(Factors<Type>) < 8 ? 8 : 16) FactorPair {
        Factors<Type> of_out[2];
    };
    union Shared {
        struct {
            SpanCodes codes[OUTS];
            FactorPair factors[SPAN_GROUPS][OUTS / 2 + 2];
        } span;
        /* By warp, row, and even or odd output. If a lane's two were neighbours, they would be
         * stored at once, and would have to be in neighbouring registers throughout. */
        float partial_sums[MOST_THREADS / WARP][8][2][OUTS / 2 + 2];
    };
    /* A group of the warp's rows. */
    struct Inputs {
        typename Cores::Rows codes[M];
        float4 scales[M]; /* and sums, of the lane's two rows */
        float2 first_sums[M];
    };

    Shared &shared;
    const FusedTask &task;
    const ps_cuda_coded &x;
    float sums[M][N][4];

    static PS_INLINE constexpr uint32_t run_of(uint32_t slice, uint32_t r)
    {
        return slice / Type::block_slices * Type::block_runs +
               Type::place(slice % Type::block_slices, r);
    }

    /* Run r of slice s is stored at 8r + s, so that neighbouring threads write to neighbouring
     * banks. This lists those places by run, a nibble each. */
    static PS_INLINE constexpr uint64_t list_places()
    {
        uint64_t places = 0;
        for (uint32_t place = 0; place < 2 * SPAN_GROUPS; place++)
            places |= (uint64_t)place << 4 * run_of(place % SPAN_GROUPS, place / SPAN_GROUPS);
        return places;
    }

    /* Within the tile. */
    static PS_INLINE uint32_t team_row()
    {
        return threadIdx.x / TEAM * TEAM_ROWS;
    }

    PS_INLINE uint32_t row_bytes() const
    {
        return x.row_groups / Type::block_slices * sizeof(typename Type::Block);
    }

    PS_INLINE const uint8_t *weights_of(uint32_t out) const
    {
        return task.rows.weights + (size_t)min(out, task.n_outs - 1) * row_bytes();
    }

    /* The threads of an output's eight slices ask for an eighth of a span each. */
    PS_INLINE void prefetch(const uint8_t *blocks, uint32_t span) const
    {
        if (span < x.row_groups / SPAN_GROUPS)
            prefetch_to_l2(blocks + threadIdx.x % SPAN_GROUPS * (SPAN_BYTES / SPAN_GROUPS));
    }

    PS_INLINE void store_slice(uint32_t out, const Slice &slice) const
    {
        const uint32_t s = threadIdx.x % SPAN_GROUPS;
        const auto factors_of = [&](uint32_t run) -> Factors<Type> & {
            return ((Factors<Type> *)shared.span.factors[run / 2])[out];
        };
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint32_t *codes = slice.runs[r].codes, run = run_of(s, r);
            shared.span.codes[out].runs[r * SPAN_GROUPS + s] =
                make_uint4(codes[0], codes[1], codes[2], codes[3]);
            if constexpr (Type::group_scales == 2)
                factors_of(run).put(run % 2, slice.runs[r]);
        }
        /* Where two slices share two groups, each stores one's. */
        if constexpr (Type::group_scales == 1) {
            Run own = slice.runs[0];
            if (Type::place(0, 1) != 1 && s % 2)
                own = slice.runs[1];
            factors_of(run_of(s, s % 2)).put(0, own);
        }
    }

    /* A thread takes the same slice of two outputs at a time, and loads them before it waits for
     * the last span's readers. Past the end of a row it repeats the last block, times zero. */
    PS_INLINE void unpack_span(uint32_t span) const
    {
        const uint32_t s = threadIdx.x % SPAN_GROUPS;
        const uint32_t block =
            Type::block_slices == 1 ? min(s, x.row_groups - 1 - span * SPAN_GROUPS) : 0;
        const uint32_t trip_outs = blockDim.x / SPAN_GROUPS * 2;
        uint32_t first = 0;
#pragma unroll 1
        do {
            const uint32_t out = first + threadIdx.x / WARP * 8 + threadIdx.x % WARP / SPAN_GROUPS;
            const bool has_work = MOST_THREADS / SPAN_GROUPS * 2 <= OUTS || out < OUTS;
            Slice slices[2];
            if (has_work) {
#pragma unroll
                for (uint32_t i = 0; i < 2; i++) {
                    const uint8_t *blocks = weights_of(out + 4 * i) + span * SPAN_BYTES;
                    slices[i] = Type::unpack((const typename Type::Block *)blocks + block,
                                             s % Type::block_slices);
                    if (Type::block_slices == 1 && s != block)
                        slices[i].runs[0].scale = slices[i].runs[0].offset = 0;
                    prefetch(blocks + LEAD * SPAN_BYTES, span + LEAD);
                }
            }
            __syncthreads();
            if (has_work) {
                store_slice(out, slices[0]);
                store_slice(out + 4, slices[1]);
            }
        } while (TEAM / SPAN_GROUPS * 2 < OUTS && (first += trip_outs) < OUTS);
        __syncthreads();
    }

    /* Rows past the job's last are read too, whatever they hold. */
    PS_INLINE Inputs load_inputs(uint32_t first_pair, uint32_t group) const
    {
        group = min(group, x.row_groups - 1);
        const uint32_t pair = group * (x.plane_rows / 2) + first_pair;
        Inputs inputs;
#pragma unroll
        for (int m = 0; m < M; m++) {
            inputs.codes[m] = Cores::load_rows((const uint4 *)x.codes + 4 * (size_t)pair + 32 * m);
            inputs.scales[m] = __ldg((const float4 *)x.scales + pair + 8 * m);
            inputs.first_sums[m] = NEEDS_FIRST_SUMS<Type>
                                       ? __ldg((const float2 *)x.first_sums + pair + 8 * m)
                                       : make_float2(0, 0);
        }
        return inputs;
    }

    PS_INLINE void add_terms(float *to, const Inputs &inputs, int m,
                             const typename Cores::Weights &codes, const FactorPair &factors,
                             int4 origin)
    {
        int first[4], last[4] = {};
        if constexpr (Type::group_scales == 1) {
            Cores::multiply_group(first, inputs.codes[m], codes, origin);
        } else {
            Cores::multiply_half(first, inputs.codes[m], codes, 0, origin);
            Cores::multiply_half(last, inputs.codes[m], codes, 1, origin);
        }
        const float4 scales = inputs.scales[m];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float term =
                find_term(factors.of_out[i % 2], first[i], last[i], i < 2 ? scales.y : scales.w,
                          i < 2 ? inputs.first_sums[m].x : inputs.first_sums[m].y);
            to[i] = fmaf(term, i < 2 ? scales.x : scales.z, to[i]);
        }
    }

    /* Group `own + i` of the span. In every type, an odd group lies a fixed way after the last. */
    PS_INLINE void multiply(const Inputs &inputs, uint32_t own, uint32_t i)
    {
        constexpr uint64_t places = list_places(), EVEN_BYTES = 0x00FF00FF00FF00FF;
        constexpr uint32_t step = (places >> 8 & 15) - (places & 15);
        static_assert((places >> 8 & EVEN_BYTES) ==
                      (places & EVEN_BYTES) + step * 0x11 * (EVEN_BYTES / 255));
        const uint32_t both = (uint32_t)(places >> 8 * own), group = own + i;
        const int4 origin = task.origin;
        /* The branches also keep ptxas from starting more products than it has registers for. */
        const uint32_t n_outs = task.n_outs;
#pragma unroll
        for (uint32_t n = 0; n < N; n += Cores::TILES) {
            if (n && 8 * n >= n_outs)
                return;
            typename Cores::Weights codes[Cores::TILES];
            Cores::load_weights(codes, shared.span.codes + 8 * n, (both & 15) + i * step,
                                (both >> 4 & 15) + i * step);
#pragma unroll
            for (uint32_t k = 0; k < Cores::TILES; k++) {
                if (k && NEEDS_FIRST_SUMS<Type> && 8 * (n + k) >= n_outs)
                    return;
                const FactorPair factors =
                    shared.span.factors[group][4 * (n + k) + threadIdx.x % 4];
#pragma unroll
                for (int m = 0; m < M; m++)
                    add_terms(sums[m][n + k], inputs, m, codes[k], factors, origin);
            }
        }
    }

    PS_INLINE void multiply_spans()
    {
#pragma unroll 1
        for (uint32_t i = threadIdx.x / SPAN_GROUPS; i < (LEAD - 1) * OUTS;
             i += blockDim.x / SPAN_GROUPS)
            prefetch(weights_of(i % OUTS) + (1 + i / OUTS) * SPAN_BYTES, 1 + i / OUTS);

        const uint32_t own = threadIdx.x % TEAM / WARP * 2;
        const uint32_t first_row = task.rows.first + team_row();
        const uint32_t first_pair = first_row / 2 + threadIdx.x % WARP / 4;
        const bool has_rows = first_row < task.rows.end;
        /* A span's first inputs are on their way while it is unpacked, if there are registers. */
        constexpr bool loads_ahead = !NEEDS_FIRST_SUMS<Type>;
        Inputs inputs = load_inputs(first_pair, own);
#pragma unroll 1
        for (uint32_t span = 0; span * SPAN_GROUPS < x.row_groups; span++) {
            unpack_span(span);
            if (!has_rows)
                continue;
                /* Unrolled, the loads would move up, and take more registers than there are. */
#pragma unroll 1
            for (uint32_t i = 0; i < 2; i++) {
                if constexpr (!loads_ahead)
                    inputs = load_inputs(first_pair, span * SPAN_GROUPS + own + i);
                multiply(inputs, own, i);
                if constexpr (loads_ahead)
                    inputs = load_inputs(first_pair, (span + i) * SPAN_GROUPS + own + 1 - i);
            }
        }
    }

    /* The team's warps add up their partial sums, eight rows at a time, and deal the results out so
     * that neighbouring threads have neighbouring outputs. */
    static constexpr uint32_t ROWS_AT_ONCE = TEAM / OUTS, TURNS = 8 / ROWS_AT_ONCE;

    PS_INLINE void gather_results(float (&results)[2 * M][TURNS]) const
    {
        const uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < 2 * M; i++) {
            __syncthreads();
#pragma unroll
            for (int k = 0; k < 2 * N; k++)
                shared.partial_sums[warp][lane / 4][k % 2][k / 2 * 4 + lane % 4] =
                    sums[i / 2][k / 2][i % 2 * 2 + k % 2];
            __syncthreads();
#pragma unroll
            for (uint32_t turn = 0; turn < TURNS; turn++) {
                const uint32_t g = turn * ROWS_AT_ONCE + threadIdx.x % TEAM / OUTS;
                const auto part = [&](uint32_t j) {
                    return shared.partial_sums[warp - warp % PARTIAL_SUMS + j][g][threadIdx.x % 2]
                                              [threadIdx.x % OUTS / 2];
                };
                results[i][turn] = (part(0) + part(2)) + (part(1) + part(3));
            }
        }
    }

    /* Every old value is loaded before any is stored, so that the loads overlap. */
    PS_INLINE void store_results() const
    {
        float results[2 * M][TURNS];
        gather_results(results);
        const Rows rows = task.rows;
        const uint32_t out = threadIdx.x % OUTS, top = team_row() + threadIdx.x % TEAM / OUTS * 2;
        if (out >= task.n_outs)
            return;
        const uint32_t stride = task.y_stride;
        float *y = task.y + out + (size_t)top * stride;
        const auto row = [](uint32_t k) {
            return k / TURNS / 2 * 16 + k % TURNS * ROWS_AT_ONCE * 2 + k / TURNS % 2;
        };
        const auto is_real = [&](uint32_t k) {
            return rows.first - rows.least + top + row(k) < rows.end - rows.least;
        };
        /* Adding -0 changes no bit. */
        const float bias = rows.bias ? __ldg(rows.bias + out) : -0.0F;
        const bool accumulates = task.accumulates;
        float olds[2 * M * TURNS];
#pragma unroll
        for (uint32_t k = 0; k < 2 * M * TURNS; k++)
            olds[k] = accumulates && is_real(k) ? y[(size_t)row(k) * stride] : -0.0F;
#pragma unroll
        for (uint32_t k = 0; k < 2 * M * TURNS; k++)
            if (is_real(k))
                y[(size_t)row(k) * stride] = results[k / TURNS][k % TURNS] + bias + olds[k];
    }
};

/* Codes lie in pairs of rows, so a tile starts on an even one. */
using FusedRows = RowTiles<2>;

/* The grid's x counts through jobs and their outputs, and its y through tiles of rows. */
template <class Type, class Cores, int M, int N>
__global__ void __launch_bounds__((FusedTile<Type, Cores, M, N>::MOST_THREADS), 1)
    fused_matmul(const PS_GRID_CONSTANT Starts starts, const PS_GRID_CONSTANT ps_cuda_jobs op,
                 FusedRows tiles)
{
    using Tile = FusedTile<Type, Cores, M, N>;
    const uint32_t index = starts.find_job(op.n_jobs);
    const ps_cuda_job &job = op.jobs[index];
    const Rows rows = tiles.find(op, job, blockIdx.y);
    if (rows.is_empty())
        return;

    __shared__ FusedTask task;
    __shared__ typename Tile::Shared shared;
    Tile tile = {shared, task, op.coded, {}};
    if (threadIdx.x == 0) {
        const ps_product &product = job.product;
        const uint32_t out = (blockIdx.x - starts.of_job[index]) * Tile::OUTS;
        task = {{DOT_ORIGIN_BITS, DOT_ORIGIN_BITS, DOT_ORIGIN_BITS, DOT_ORIGIN_BITS},
                rows,
                product.y + out + (int64_t)(int)(rows.first - job.first_row) * product.y_stride,
                product.y_stride,
                product.n_out - out,
                product.accumulate};
        task.rows.weights += (size_t)out * tile.row_bytes();
        task.rows.bias = rows.bias ? rows.bias + out : nullptr;
    }
    __syncthreads();
    tile.multiply_spans();
    tile.store_results();
}

template <class Type, class Cores, int M, int N>
cudaError_t launch_fused(cudaStream_t stream, const ps_cuda_jobs &op)
{
    const FusedRows tiles = {(uint32_t)__builtin_ctz(op.tile_rows)};
    Starts starts = {};
    dim3 grid(0, 0);
    for (uint32_t i = 0; i < op.n_jobs; i++) {
        starts.of_job[i] = grid.x;
        grid.x += blocks_for(op.jobs[i].product.n_out, 8 * N);
        grid.y = PS_MAX(grid.y, tiles.count(op, op.jobs[i]));
    }
    return launch(stream, fused_matmul<Type, Cores, M, N>, grid, op.tile_rows / (16 * M) * TEAM,
                  starts, op, tiles);
}
