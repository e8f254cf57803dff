/* Residual streams. These kernels only move memory, so each starts all the loads that it can before
 * it uses any: with one row, the time is that of a few trips to memory. */
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/streams.h"

namespace
{

constexpr uint32_t BATCH = 4; /* loads of one array that a thread has in flight */
constexpr uint32_t READ_THREADS = 128;

PS_INLINE float4 product(float4 a, float4 b)
{
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

/* A thread's share of a stretch of a row that its block takes. With row_threads, one stretch holds
 * any width up to 8,192. Values past the row's end are zeros. */
struct Stretch {
    uint32_t first, n_fours;

    static PS_INLINE uint32_t count(uint32_t width)
    {
        return (width / 4 - 1) / (BATCH * blockDim.x) + 1;
    }

    PS_INLINE Stretch(uint32_t number, uint32_t width)
        : first(number * BATCH * blockDim.x + threadIdx.x), n_fours(width / 4)
    {
    }

    PS_INLINE uint32_t index(uint32_t k) const
    {
        return first + k * blockDim.x;
    }

    PS_INLINE bool has(uint32_t k) const
    {
        return index(k) < n_fours;
    }

    /* Zeros if there is no row. */
    PS_INLINE void load(float4 *values, const float *row) const
    {
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++)
            values[k] = row && has(k) ? ((const float4 *)row)[index(k)] : zero4();
    }

    PS_INLINE void load_gain(float4 *values, const float *gain) const
    {
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++)
            values[k] = gain && has(k) ? load_gains(gain + 4 * index(k)) : zero4();
    }

    PS_INLINE void store(float *row, uint32_t k, float4 value) const
    {
        if (has(k))
            ((float4 *)row)[index(k)] = value;
    }
};

/* One block for each stream of each row. The update goes from the last stretch to the first, which
 * is then still in registers when the norm begins. */
__global__ void __launch_bounds__(MAX_ROW_THREADS, 1)
    write_streams(ps_streams_write_op op, ps_cuda_coded coded)
{
    const size_t item = blockIdx.x, row = blockIdx.x / op.n_streams;
    const uint32_t n_stretches = Stretch::count(op.width);
    float *stream = op.streams + item * op.width;
    const float *gain = op.gain ? op.gain + blockIdx.x % op.n_streams * op.width : nullptr;
    const float *result = op.update == PS_STREAMS_KEEP
                              ? nullptr
                              : op.result + (op.update == PS_STREAMS_ADD ? item : row) * op.width;
    const float gate = op.update == PS_STREAMS_GATED ? __ldg(op.gates + item) : 0;

    float4 values[BATCH] = {}, gains[BATCH];
    Stretch(0, op.width).load_gain(gains, gain);
    float squares = 0;
    for (uint32_t number = n_stretches; number-- > 0;) {
        const Stretch mine(number, op.width);
        float4 added[BATCH];
        mine.load(values, op.update == PS_STREAMS_COPY ? nullptr : stream);
        mine.load(added, result);
        const float share = op.update == PS_STREAMS_GATED ? times_sigmoid(2, gate) : 1;
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            values[k] =
                op.update == PS_STREAMS_COPY ? added[k] : add_scaled(values[k], added[k], share);
            if (result)
                mine.store(stream, k, values[k]);
            squares = add_dot(squares, values[k], values[k]);
        }
    }
    if (!gain)
        return;

    const float scale = op.scale * inverse_rms(squares, op.width, op.eps);
    for (uint32_t number = 0; number < n_stretches; number++) {
        const Stretch mine(number, op.width);
        if (number) {
            mine.load(values, stream);
            mine.load_gain(gains, gain);
        }
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            const float4 normed = product(times(values[k], scale), gains[k]);
            mine.store(op.normed + item * op.width, k, normed);
            if (coded.codes)
                store_codes(coded, blockIdx.x * mine.n_fours + mine.index(k), normed, mine.has(k));
        }
    }
}

/* Four values of y for each thread. The grid is rows, by stretches of a row. */
__global__ void __launch_bounds__(READ_THREADS, LEAST_BLOCKS)
    read_streams(ps_streams_read_op op, ps_cuda_coded coded)
{
    const size_t row = blockIdx.x;
    const uint32_t i = blockIdx.y * READ_THREADS + threadIdx.x, n_fours = op.width / 4;
    const bool is_real = i < n_fours;
    float4 y = zero4();
    for (uint32_t first = 0; is_real && first < op.n_streams; first += BATCH) {
        float4 values[BATCH], gates[BATCH];
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            const size_t at = (row * op.n_streams + first + k) * n_fours + i;
            const bool exists = first + k < op.n_streams;
            values[k] = exists ? __ldg((const float4 *)op.normed + at) : zero4();
            gates[k] = exists ? __ldg((const float4 *)op.gates + at) : zero4();
        }
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++)
            y = add_scaled(y, times_sigmoid(values[k], gates[k]), 1);
    }
    if (is_real)
        ((float4 *)op.y)[row * n_fours + i] = y;
    if (coded.codes)
        store_codes(coded, blockIdx.x * n_fours + i, y, is_real);
}

/* One block for each stream of each row. Both norms are only factors, so one pass finds all the
 * sums. A thread replaces only the part of a key that it alone reads. */
__global__ void __launch_bounds__(MAX_ROW_THREADS, 1) match_streams(ps_streams_match_op op)
{
    const size_t at = (size_t)blockIdx.x * op.width;
    const uint32_t first_gain = blockIdx.x % op.n_streams * op.width;
    const uint32_t n_stretches = Stretch::count(op.width);
    const float *value = op.value + (size_t)(blockIdx.x / op.n_streams) * op.width;

    float dot = 0, key_squares = 0, value_squares = 0;
    for (uint32_t number = 0; number < n_stretches; number++) {
        const Stretch mine(number, op.width);
        float4 keys[BATCH], queries[BATCH], gains[BATCH], values[BATCH];
        mine.load(keys, op.keys + at);
        mine.load(queries, op.queries + at);
        mine.load_gain(gains, op.key_gain + first_gain);
        mine.load(values, value);
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            dot = add_dot(dot, product(keys[k], gains[k]), queries[k]);
            key_squares = add_dot(key_squares, keys[k], keys[k]);
            value_squares = add_dot(value_squares, values[k], values[k]);
        }
    }
    const float key_scale = inverse_rms(key_squares, op.width, op.eps);
    const float m = block_reduce<Sum>(dot) * key_scale * rsqrtf((float)op.width);
    const float size = fabsf(m) < 1e-6F ? 1e-6F : fabsf(m); /* fmaxf would hide a NaN */
    const float share = times_sigmoid(1, m == 0 ? 0 : copysignf(sqrtf(size), m));
    const float scale = share * inverse_rms(share * share * value_squares, op.width, op.eps);

    for (uint32_t number = 0; number < n_stretches; number++) {
        const Stretch mine(number, op.width);
        float4 olds[BATCH], gains[BATCH], values[BATCH];
        mine.load(olds, op.streams + at);
        mine.load_gain(gains, op.out_gain + first_gain);
        mine.load(values, value);
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            mine.store(op.streams + at, k, add_scaled(olds[k], values[k], share));
            mine.store(op.keys + at, k, product(times(values[k], scale), gains[k]));
        }
    }
}

} // namespace

cudaError_t ps_cuda_launch_streams_write(cudaStream_t stream, const ps_streams_write_op *op,
                                         ps_cuda_coded coded)
{
    return launch(stream, write_streams, op->n_rows * op->n_streams, row_threads(op->width), *op,
                  coded);
}

cudaError_t ps_cuda_launch_streams_read(cudaStream_t stream, const ps_streams_read_op *op,
                                        ps_cuda_coded coded)
{
    const dim3 grid(op->n_rows, blocks_for(op->width / 4, READ_THREADS));
    return launch(stream, read_streams, grid, READ_THREADS, *op, coded);
}

cudaError_t ps_cuda_launch_streams_match(cudaStream_t stream, const ps_streams_match_op *op)
{
    return launch(stream, match_streams, op->n_rows * op->n_streams, row_threads(op->width), *op);
}
