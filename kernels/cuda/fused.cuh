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
constexpr uint32_t SPAN_STRIDE = 2 * SPAN_GROUPS + 1;
struct SpanCodes {
    uint4 runs[SPAN_STRIDE];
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
    uint32_t y_stride;
    bool accumulates;
    uint2 lane_places[TEAM]; /* in bytes: where a thread reads a span's codes, and its factors */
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
        float2 scales[M], sums[M], first_sums[M]; /* of the lane's two rows */
    };

    Shared &shared;
    FusedTask &task;
    const ps_cuda_coded &x;
    uint32_t n_outs; /* from the tile's first output to the matrix's last */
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
        return task.rows.weights + (size_t)min(out, n_outs - 1) * row_bytes();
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
        Factors<Type> *factors = (Factors<Type> *)shared.span.factors[run_of(s, 0) / 2] + out;
        /* The slice is one group, or the same half of two that are this far apart. */
        constexpr uint32_t step =
            Type::place(0, 1) / 2 * sizeof *shared.span.factors / sizeof *factors;
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint32_t *codes = slice.runs[r].codes;
            shared.span.codes[out].runs[r * SPAN_GROUPS + s] =
                make_uint4(codes[0], codes[1], codes[2], codes[3]);
            if constexpr (Type::group_scales == 2)
                factors[r * step].put(step ? s % 2 : r, slice.runs[r]);
        }
        if constexpr (Type::group_scales == 1)
            factors[s % 2 * step].put_own(slice, s);
    }

    /* A thread takes the same slice of two outputs at a time, and loads them before it waits for
     * the last span's readers. Past the end of a row it repeats the last block, times zero. */
    PS_INLINE void unpack_span(uint32_t span) const
    {
        const uint32_t s = threadIdx.x % SPAN_GROUPS;
        const uint32_t block =
            SPAN_BLOCKS > 1 ? min(s, x.row_groups - 1 - span * SPAN_GROUPS) / Type::block_slices
                            : 0;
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
                    if (SPAN_BLOCKS > 1 && s / Type::block_slices != block)
                        for (Run &run : slices[i].runs)
                            run.scale = run.offset = 0;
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
    PS_INLINE Inputs load_inputs(uint32_t first_row, uint32_t group) const
    {
        group = min(group, x.row_groups - 1);
        const uint32_t row = group * x.plane_rows + first_row;
        const auto load_pair = [&](bool is_needed, const float *all, int m) {
            return is_needed ? __ldg((const float2 *)(all + row) + 8 * m) : make_float2(0, 0);
        };
        const uint4 *codes = (const uint4 *)x.codes + Cores::lane_quad();
        Inputs inputs;
#pragma unroll
        for (int m = 0; m < M; m++) {
            inputs.codes[m] = Cores::load_rows(codes + 2 * (size_t)row + 32 * m);
            inputs.scales[m] = load_pair(true, x.scales, m);
            inputs.sums[m] = load_pair(Type::has_offsets, x.sums, m);
            inputs.first_sums[m] = load_pair(NEEDS_FIRST_SUMS<Type>, x.first_sums, m);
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
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const auto of_row = [&](float2 pair) { return i < 2 ? pair.x : pair.y; };
            const float term = find_term(factors.of_out[i % 2], first[i], last[i],
                                         of_row(inputs.sums[m]), of_row(inputs.first_sums[m]));
            to[i] = fmaf(term, of_row(inputs.scales[m]), to[i]);
        }
    }

    /* In every type, each pair of groups has its four runs the same way apart. */
    static PS_INLINE constexpr uint32_t run_distance(uint32_t run)
    {
        return (list_places() >> 4 * run & 15) - (list_places() & 15);
    }

    static PS_INLINE uint32_t first_group()
    {
        return threadIdx.x % TEAM / WARP * 2;
    }

    PS_INLINE void note_lane_places() const
    {
        constexpr uint64_t places = list_places(), EACH_PAIR = 0x0001000100010001;
        constexpr uint32_t half_step = run_distance(1), group_step = run_distance(2);
        static_assert(places == (places & 15 * EACH_PAIR) * 0x1111 +
                                    (half_step * 0x1010 + group_step * 0x1100) * EACH_PAIR);
        const uint32_t run = (uint32_t)(places >> 8 * first_group()) & 15;
        task.lane_places[threadIdx.x] = make_uint2(
            Cores::lane_out() * sizeof(SpanCodes) + (run + Cores::lane_half() * half_step) * 16,
            first_group() * sizeof *shared.span.factors + threadIdx.x % 4 * sizeof(FactorPair));
    }

    /* The warp's first group of the span, or its second. */
    PS_INLINE void multiply(const Inputs &inputs, uint32_t i)
    {
        constexpr uint32_t half_step = run_distance(1), group_step = run_distance(2);
        const uint2 places = task.lane_places[threadIdx.x % TEAM];
        const uint4 *runs =
            (const uint4 *)((uint8_t *)shared.span.codes + places.x) + i * group_step;
        const FactorPair *pairs =
            (const FactorPair *)((uint8_t *)shared.span.factors[i] + places.y);
        const int4 origin = task.origin;
        /* The branches also keep ptxas from starting more products than it has registers for. */
#pragma unroll
        for (uint32_t n = 0; n < N; n += Cores::TILES) {
            if (n && 8 * n >= n_outs)
                return;
            typename Cores::Weights codes[Cores::TILES];
            Cores::load_weights(codes, runs + 8 * n * SPAN_STRIDE, half_step);
#pragma unroll
            for (uint32_t k = 0; k < Cores::TILES; k++) {
                if (k && Type::group_scales == 2 && 8 * (n + k) >= n_outs)
                    return;
                const FactorPair factors = pairs[4 * (n + k)];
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

        const uint32_t own = first_group();
        const uint32_t first_row = task.rows.first + team_row();
        const uint32_t lane_row = first_row + threadIdx.x % WARP / 4 * 2;
        const bool has_rows = first_row < task.rows.end;
        /* A span's first inputs are on their way while it is unpacked, if there are registers. */
        constexpr bool loads_ahead = Cores::IS_TENSOR && !NEEDS_FIRST_SUMS<Type>;
        Inputs inputs = load_inputs(lane_row, own);
#pragma unroll 1
        for (uint32_t span = 0; span * SPAN_GROUPS < x.row_groups; span++) {
            unpack_span(span);
            if (!has_rows)
                continue;
#pragma unroll(loads_ahead &&M == 2 ? 2 : 1)
            for (uint32_t i = 0; i < 2; i++) {
                if constexpr (!loads_ahead)
                    inputs = load_inputs(lane_row, span * SPAN_GROUPS + own + i);
                multiply(inputs, i);
                if constexpr (loads_ahead)
                    inputs = load_inputs(lane_row, (span + i) * SPAN_GROUPS + own + 1 - i);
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
        if (out >= n_outs)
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
                y[(size_t)row(k) * stride] =
                    __fmul_rn(results[k / TURNS][k % TURNS], rows.scale) + bias + olds[k];
    }
};

/* Codes lie in pairs of rows, so a tile starts on an even one. */
using FusedRows = RowTiles<2>;

/* The grid's x counts through jobs and their outputs, and its y through tiles of rows. */
template <class Type, class Cores, int M, int N>
__global__ void __launch_bounds__((FusedTile<Type, Cores, M, N>::MOST_THREADS), 1)
    fused_matmul(const PS_GRID_CONSTANT ps_cuda_jobs op, FusedRows tiles)
{
    using Tile = FusedTile<Type, Cores, M, N>;
    const ps_cuda_job &job = find_job(op);
    const Rows rows = tiles.find(op, job, blockIdx.y);
    if (rows.is_empty())
        return;

    __shared__ FusedTask task;
    __shared__ typename Tile::Shared shared;
    const uint32_t out = (blockIdx.x - job.first_block) * Tile::OUTS;
    Tile tile = {shared, task, op.coded, job.matmul.n_out - out, {}};
    if (threadIdx.x == 0) {
        const ps_matmul &matmul = job.matmul;
        task.origin = {DOT_ORIGIN_BITS, DOT_ORIGIN_BITS, DOT_ORIGIN_BITS, DOT_ORIGIN_BITS};
        task.y = results_of(op, job, rows.first) + out;
        task.y_stride = matmul.y_stride;
        task.accumulates = matmul.accumulate;
        task.rows = rows;
        task.rows.weights += (size_t)out * tile.row_bytes();
        task.rows.bias = rows.bias ? rows.bias + out : nullptr;
    }
    if (threadIdx.x < TEAM)
        tile.note_lane_places();
    __syncthreads();
    tile.multiply_spans();
    tile.store_results();
}

template <class Type, class Cores, int M, int N>
cudaError_t launch_fused(cudaStream_t stream, ps_cuda_jobs op)
{
    const FusedRows tiles = {(uint32_t)__builtin_ctz(op.tile_rows)};
    dim3 grid(0, 0, PS_MAX(op.heads.count, 1));
    for (uint32_t i = 0; i < op.n_jobs; i++) {
        op.jobs[i].first_block = grid.x;
        grid.x += blocks_for(op.jobs[i].matmul.n_out, 8 * N);
        grid.y = PS_MAX(grid.y, tiles.count(op, op.jobs[i]));
    }
    return launch(stream, fused_matmul<Type, Cores, M, N>, grid, op.tile_rows / (16 * M) * TEAM, op,
                  tiles);
}
