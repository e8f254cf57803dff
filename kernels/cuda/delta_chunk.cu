/* The delta rule for long runs, a chunk of rows at a time, in float32.
 *
 * With S the matrix before a chunk, d(i, j) the decay from after its row j to after its row i, and
 * d(i) that from before the chunk, the rule unrolls to
 *
 *     u_i   = b_i (v_i - d(i) S'k_i - sum over j < i of d(i, j) (k_i.k_j) u_j)
 *     out_i = d(i) S'q_i + sum over j <= i of d(i, j) (q_i.k_j) u_j
 *     S     = d(last) S + sum over j of d(last, j) k_j u_j'
 *
 * The first is a triangular system whose inverse does not depend on S. One kernel finds it for all
 * chunks at once. The other goes through a run's chunks with matrix products alone. Decays are only
 * ever multiplied, never divided, so the strongest merely reach zero. */
#include "kernels/cuda/delta_slice.cuh"

namespace
{

constexpr uint32_t CHUNK = PS_CUDA_CHUNK;
constexpr uint32_t HEAD_FOURS = PS_MAX_DELTA_HEAD / 4;
static_assert(CHUNK == WARP, "a lane solves one column");

constexpr uint32_t SOLVE_WARPS = 4;
constexpr uint32_t SOLVE_THREADS = SOLVE_WARPS * WARP;

/* k_i.k_j and q_i.k_j, which all the heads of a key head share. Zero past a chunk's end. */
struct Dots {
    float keys[CHUNK][CHUNK], queries[CHUNK][CHUNK];
};

/* A warp takes a few values of i, and a lane one of j. */
PS_INLINE void find_dots(Dots &dots, const HeadRows &head, const Piece<CHUNK> &chunk, uint32_t size)
{
    /* One longer, so that the lanes' keys lie on different banks. */
    __shared__ float4 keys[CHUNK][HEAD_FOURS + 1], queries[CHUNK][HEAD_FOURS];
    constexpr uint32_t n_mine = CHUNK / SOLVE_WARPS;
    const uint32_t first = threadIdx.x / WARP * n_mine;
    const uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (uint32_t i = 0; i < n_mine; i++) {
        const bool exists = first + i < chunk.n_rows && 4 * lane < size;
        const size_t at = exists ? (chunk.first_row + first + i) * head.stride + 4 * lane : 0;
        keys[first + i][lane] = four_if(exists, head.k + at);
        queries[first + i][lane] = four_if(exists, head.q + at);
    }
    __syncthreads();

    float of_keys[n_mine] = {}, of_queries[n_mine] = {};
#pragma unroll 1
    for (uint32_t four = 0; four < size / 4; four++) {
        const float4 key = keys[lane][four];
#pragma unroll
        for (uint32_t i = 0; i < n_mine; i++) {
            of_keys[i] = add_dot(of_keys[i], keys[first + i][four], key);
            of_queries[i] = add_dot(of_queries[i], queries[first + i][four], key);
        }
    }
#pragma unroll
    for (uint32_t i = 0; i < n_mine; i++) {
        dots.keys[first + i][lane] = of_keys[i];
        dots.queries[first + i][lane] = of_queries[i];
    }
    __syncthreads();
}

/* Lane j finds column j of the inverse, by substitution. Since d(i, m) d(m, j) = d(i, j), it can
 * solve without the decays and apply them afterwards. `at` is that of the head in the first row. */
PS_INLINE void solve_head(const Dots &dots, const ps_cuda_delta_work &work, size_t at,
                          uint32_t n_heads, uint32_t n_rows)
{
    const uint32_t j = threadIdx.x % WARP;
    const float2 gates = j < n_rows ? __ldg(work.gates + at + j * n_heads) : make_float2(1, 0);
    float column[CHUNK];
    float since_start = 1; /* d(j), once i has reached j */
    float since_own = 1;   /* d(i, j), from then on */
#pragma unroll
    for (uint32_t i = 0; i < CHUNK; i++) {
        const float decay = __shfl_sync(ALL_LANES, gates.x, i);
        since_start *= i <= j ? decay : 1;
        since_own *= i > j ? decay : 1;
        float sum = i == j;
#pragma unroll
        for (uint32_t m = 0; m < i; m++)
            sum = fmaf(-dots.keys[i][m], column[m], sum);
        column[i] = __shfl_sync(ALL_LANES, gates.y, i) * sum;
        if (i < n_rows) {
            ps_cuda_mix &mix = work.mixes[at + i * n_heads];
            mix.updates[j] = since_own * column[i];
            mix.outs[j] = i >= j ? since_own * dots.queries[i][j] : 0;
        }
    }
    if (j < n_rows)
        work.decays[at + j * n_heads] = make_float2(since_start, since_own);
}

/* One block for each chunk and key head. Its warps take that one's heads in turn. */
__global__ void __launch_bounds__(SOLVE_THREADS, LEAST_BLOCKS)
    solve_chunks(ps_delta_op op, ps_cuda_delta_work work, uint32_t chunk_steps)
{
    __shared__ __align__(16) Dots dots;
    const ps_delta_shape &shape = op.view.shape;
    const Piece<CHUNK> chunk(op, blockIdx.x);
    if (chunk.n_rows == 0 || !goes_in_chunks(chunk.run, chunk_steps))
        return;
    const uint32_t ratio = PS_DELTA_RATIO(shape);
    const uint32_t first = shape.is_grouped ? blockIdx.y * ratio : blockIdx.y;
    const uint32_t step = shape.is_grouped ? 1 : shape.n_key_heads;
    find_dots(dots, HeadRows(shape, work, first), chunk, shape.head_size);
#pragma unroll 1
    for (uint32_t i = threadIdx.x / WARP; i < ratio; i += SOLVE_WARPS)
        solve_head(dots, work, (size_t)chunk.first_row * shape.n_heads + (first + i * step),
                   shape.n_heads, chunk.n_rows);
}

/* In the scan's products, a thread has its slice's columns of this many rows of the chunk. */
constexpr uint32_t OWN_ROWS = CHUNK / SLICE_BANDS;
/* Runs that are scanned side by side. More would add only blocks that find their run short. */
constexpr uint32_t SCAN_RUNS = 16;

/* 32 KiB, so that an SM with 100 KiB holds three blocks. */
struct Table {
    float4 keys[CHUNK][HEAD_FOURS];
    union {
        float4 state[PS_MAX_DELTA_HEAD][SLICE_FOURS];
        struct {
            float4 news[CHUNK][SLICE_FOURS];    /* v_i - d(i) S'k_i */
            float4 updates[CHUNK][SLICE_FOURS]; /* u_i */
            float4 lasting[CHUNK][SLICE_FOURS]; /* d(last, i) u_i */
        } rows;
    };

    /* Shuffled within each 64 bytes, so that a warp's four rows lie on different banks. */
    PS_INLINE float4 &key(uint32_t row, uint32_t four)
    {
        return keys[row][four ^ row % 4];
    }
};

/* Adds four rows of a slice, from `rows` on. */
PS_INLINE float4 add_slice_rows(float4 sum, const float4 (*rows)[SLICE_FOURS], float4 factors)
{
    const uint32_t four = slice_four();
    const float4 mine[] = {rows[0][four], rows[1][four], rows[2][four], rows[3][four]};
    return add_rows(sum, mine, factors);
}

/* One of a thread's rows. Past the chunk's end it repeats the last, and writes nothing. */
struct OwnRow {
    uint32_t place; /* in the chunk */
    bool exists;
    size_t row, at; /* the latter is row * n_heads + head */
    float2 decays;
    float4 v, of_key, of_query; /* the last two are S'k and S'q */
};

/* Adds the chunk's rows up to this thread's `r`-th, by weights that are zero beyond it. */
PS_INLINE float4 add_mixed(float4 sum, const float *weights, const float4 (*rows)[SLICE_FOURS],
                           uint32_t r)
{
#pragma unroll
    for (uint32_t j = 0; j < (r + 1) * SLICE_BANDS; j += 4)
        sum = add_slice_rows(sum, rows + j, four_at(weights + j));
    return sum;
}

PS_INLINE void lay_table(Table &table, const StateSlice &state, const HeadRows &head,
                         uint32_t first_row, uint32_t n_rows, uint32_t size)
{
    constexpr uint32_t n_warps = SLICE_THREADS / WARP;
    const uint32_t lane = threadIdx.x % WARP;
    float4 keys[CHUNK / n_warps];
#pragma unroll
    for (uint32_t i = 0; i < CHUNK / n_warps; i++) {
        const uint32_t place = i * n_warps + threadIdx.x / WARP;
        const bool exists = place < n_rows && 4 * lane < size;
        keys[i] =
            four_if(exists, head.k + (exists ? (first_row + place) * head.stride + 4 * lane : 0));
    }
    __syncthreads(); /* every thread has finished with the last chunk */
#pragma unroll
    for (uint32_t i = 0; i < CHUNK / n_warps; i++)
        table.key(i * n_warps + threadIdx.x / WARP, lane) = keys[i];
#pragma unroll
    for (uint32_t i = 0; i < BAND_ROWS; i++)
        table.state[slice_band() * BAND_ROWS + i][slice_four()] = state.rows[i];
    __syncthreads();
}

/* Queries are needed only here, so they come straight from the workspace. */
PS_INLINE void recall_rows(OwnRow (&own)[OWN_ROWS], Table &table, const HeadRows &head,
                           uint32_t size)
{
#pragma unroll 2
    for (uint32_t first = 0; first < size; first += PS_DELTA_HEAD_STEP) {
#pragma unroll
        for (uint32_t i = 0; i < PS_DELTA_HEAD_STEP; i += 4) {
#pragma unroll
            for (OwnRow &mine : own) {
                const float4 key = table.key(mine.place, (first + i) / 4);
                const float4 query = four_at(head.q + mine.row * head.stride + first + i);
                mine.of_key = add_slice_rows(mine.of_key, table.state + first + i, key);
                mine.of_query = add_slice_rows(mine.of_query, table.state + first + i, query);
            }
        }
    }
}

PS_INLINE void scan_chunk(StateSlice &state, const ps_delta_op &op, const ps_cuda_delta_work &work,
                          uint32_t first_row, uint32_t n_rows)
{
    __shared__ Table table;
    const ps_delta_shape &shape = op.view.shape;
    const HeadRows head(shape, work, blockIdx.y);
    const bool has_columns = slice_column() < shape.head_size;
    const uint32_t four = slice_four();

    OwnRow own[OWN_ROWS] = {};
#pragma unroll
    for (uint32_t r = 0; r < OWN_ROWS; r++) {
        OwnRow &mine = own[r];
        mine.place = r * SLICE_BANDS + slice_band();
        mine.exists = mine.place < n_rows;
        mine.row = first_row + min(mine.place, n_rows - 1);
        mine.at = mine.row * shape.n_heads + blockIdx.y;
        mine.decays = __ldg(work.decays + mine.at);
        mine.v = four_if(has_columns, head.v + mine.row * head.stride + slice_column());
    }
    const size_t last = (size_t)(first_row + n_rows - 1) * shape.n_heads + blockIdx.y;
    const float whole_decay = __ldg(work.decays + last).x;
    lay_table(table, state, head, first_row, n_rows, shape.head_size);
    recall_rows(own, table, head, shape.head_size);

    __syncthreads(); /* the rows take the state's room */
#pragma unroll
    for (const OwnRow &mine : own)
        table.rows.news[mine.place][four] = add_scaled(mine.v, mine.of_key, -mine.decays.x);
    __syncthreads();
#pragma unroll
    for (uint32_t r = 0; r < OWN_ROWS; r++) {
        const float4 u = add_mixed(zero4(), work.mixes[own[r].at].updates, table.rows.news, r);
        table.rows.updates[own[r].place][four] = u;
        table.rows.lasting[own[r].place][four] = times(u, own[r].decays.y);
    }
    __syncthreads();
#pragma unroll
    for (uint32_t r = 0; r < OWN_ROWS; r++) {
        const float4 out = add_mixed(times(own[r].of_query, own[r].decays.x),
                                     work.mixes[own[r].at].outs, table.rows.updates, r);
        if (own[r].exists && has_columns)
            *(float4 *)(op.rows.out + own[r].at * shape.head_size + slice_column()) = out;
    }

    state.decay(whole_decay);
#pragma unroll 4
    for (uint32_t j = 0; j < n_rows; j++)
        state.add({table.key(j, 2 * slice_band()), table.key(j, 2 * slice_band() + 1)},
                  table.rows.lasting[j][four]);
}

/* One block for each head and slice of a few runs. */
__global__ void __launch_bounds__(SLICE_THREADS, 3)
    scan_runs(ps_delta_op op, ps_cuda_delta_work work, uint32_t chunk_steps)
{
#pragma unroll 1
    for (uint32_t r = blockIdx.x; r < op.n_runs; r += gridDim.x) {
        const ps_delta_run run = op.runs[r];
        if (!goes_in_chunks(run, chunk_steps))
            continue;
        StateSlice state(op.view, run.from, blockIdx.y);
#pragma unroll 1
        for (uint32_t done = 0; done < run.n_rows; done += CHUNK)
            scan_chunk(state, op, work, run.first_row + done, min(run.n_rows - done, CHUNK));
        state.store(op.view, run.to);
    }
}

} // namespace

cudaError_t ps_cuda_launch_solve_chunks(cudaStream_t stream, const ps_delta_op *op,
                                        ps_cuda_delta_work work, uint32_t chunk_steps)
{
    const dim3 grid(Piece<CHUNK>::count(op->rows.n_rows, op->n_runs), op->view.shape.n_key_heads);
    return launch(stream, solve_chunks, grid, SOLVE_THREADS, *op, work, chunk_steps);
}

cudaError_t ps_cuda_launch_scan_runs(cudaStream_t stream, const ps_delta_op *op,
                                     ps_cuda_delta_work work, uint32_t chunk_steps)
{
    return launch(stream, scan_runs, slice_grid(PS_MIN(op->n_runs, SCAN_RUNS), op->view.shape),
                  SLICE_THREADS, *op, work, chunk_steps);
}
