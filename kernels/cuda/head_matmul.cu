/* What a head matmul needs besides the kernels of other matmuls. */
#include "kernels/cuda/quantise.cuh"
#include "kernels/cuda/unpack.cuh"

namespace
{

constexpr uint32_t SPLIT_THREADS = 128;

PS_INLINE const float4 *head_input(const ps_head_matmul_op &op, uint32_t row, uint32_t head)
{
    return (const float4 *)(op.x + ((size_t)row * op.n_heads + head) * (op.n_in + op.n_copied));
}

PS_INLINE float *head_output(const ps_head_matmul_op &op, uint32_t row, uint32_t head)
{
    return op.y + ((size_t)row * op.n_heads + head) * (op.n_out + op.n_copied);
}

/* `i` counts a head's copied values in fours, row by row, from `first_row`. */
PS_INLINE void copy_four(const ps_head_matmul_op &op, uint32_t head, uint32_t first_row, uint32_t i)
{
    const uint32_t row = first_row + i / (op.n_copied / 4), four = i % (op.n_copied / 4);
    if (row < op.n_rows)
        ((float4 *)(head_output(op, row, head) + op.n_out))[four] =
            __ldg(head_input(op, row, head) + op.n_in / 4 + four);
}

/* The grid's y counts through heads. */
__global__ void __launch_bounds__(SPLIT_THREADS)
    split_heads(ps_head_matmul_op op, ps_cuda_coded to, uint32_t coded_rows)
{
    const uint32_t i = (uint32_t)grid_thread(), head = blockIdx.y, n_fours = op.n_in / 4;
    if (to.codes) {
        const bool is_real = i < op.n_rows * n_fours;
        store_codes(to, head * coded_rows * n_fours + i,
                    is_real ? __ldg(head_input(op, i / n_fours, head) + i % n_fours) : zero4(),
                    is_real);
    }
    if (op.n_copied)
        copy_four(op, head, 0, i);
}

/* A block takes one head's tile of rows and outputs, DEPTH times four inputs at a time, through
 * shared memory. Its threads form a square, and each has every SIDE-th row and output. */
constexpr uint32_t SIDE = 16, TILE_THREADS = SIDE * SIDE, DEPTH = 8;
constexpr uint32_t OWN_OUTS = 4, OWN_ROWS = PS_CUDA_TILE_ROWS / SIDE, TILE_OUTS = OWN_OUTS * SIDE;

/* The padding puts the next line in other banks. */
using TileLine = float4[DEPTH + 1];

/* Line i gets the fours from `first` on that `load(i, four)` gives, and zeros past the last. */
template <uint32_t N, class Load>
PS_INLINE void fill_lines(TileLine (&lines)[N], uint32_t first, uint32_t n_fours, Load load)
{
    const uint32_t k = threadIdx.x % DEPTH;
#pragma unroll
    for (uint32_t turn = 0; turn < N * DEPTH / TILE_THREADS; turn++) {
        const uint32_t i = (turn * TILE_THREADS + threadIdx.x) / DEPTH;
        lines[i][k] = first + k < n_fours ? load(i, first + k) : zero4();
    }
}

/* The grid counts through outputs, rows and heads. Past the last row or output, a tile repeats it.
 */
template <class Type>
__global__ void __launch_bounds__(TILE_THREADS, LEAST_BLOCKS) float_heads(ps_head_matmul_op op)
{
    __shared__ TileLine inputs[PS_CUDA_TILE_ROWS], weights[TILE_OUTS];
    const uint32_t first_out = blockIdx.x * TILE_OUTS, first_row = blockIdx.y * PS_CUDA_TILE_ROWS;
    const uint32_t head = blockIdx.z, n_fours = op.n_in / 4;
    const uint32_t own_out = threadIdx.x % SIDE, own_row = threadIdx.x / SIDE;
    const auto *matrix =
        (const typename Type::Block *)op.weights + (size_t)head * op.n_out * n_fours;

    float sums[OWN_ROWS][OWN_OUTS] = {};
#pragma unroll 1
    for (uint32_t first = 0; first < n_fours; first += DEPTH) {
        fill_lines(inputs, first, n_fours, [&](uint32_t i, uint32_t four) {
            return __ldg(head_input(op, min(first_row + i, op.n_rows - 1), head) + four);
        });
        fill_lines(weights, first, n_fours, [&](uint32_t i, uint32_t four) {
            return Type::unpack(matrix + (size_t)min(first_out + i, op.n_out - 1) * n_fours + four);
        });
        __syncthreads();
#pragma unroll 2
        for (uint32_t k = 0; k < DEPTH; k++) {
#pragma unroll
            for (uint32_t i = 0; i < OWN_ROWS * OWN_OUTS; i++) {
                const uint32_t r = i / OWN_OUTS, o = i % OWN_OUTS;
                sums[r][o] = add_dot(sums[r][o], weights[own_out + o * SIDE][k],
                                     inputs[own_row + r * SIDE][k]);
            }
        }
        __syncthreads();
    }

    const float scale = op.scale ? __ldg(op.scale) : 1;
#pragma unroll
    for (uint32_t i = 0; i < OWN_ROWS * OWN_OUTS; i++) {
        const uint32_t r = i / OWN_OUTS, o = i % OWN_OUTS;
        const uint32_t row = first_row + own_row + r * SIDE, out = first_out + own_out + o * SIDE;
        if (row < op.n_rows && out < op.n_out)
            head_output(op, row, head)[out] = sums[r][o] * scale;
    }
    for (uint32_t i = blockIdx.x * TILE_THREADS + threadIdx.x;
         i < PS_CUDA_TILE_ROWS * op.n_copied / 4; i += gridDim.x * TILE_THREADS)
        copy_four(op, head, first_row, i);
}

} // namespace

cudaError_t ps_cuda_launch_split_heads(cudaStream_t stream, const ps_head_matmul_op *op,
                                       ps_cuda_coded coded, uint32_t coded_rows)
{
    const size_t n_fours = PS_MAX(coded.codes ? op->n_in : 0, op->n_copied) / 4;
    const dim3 grid(blocks_for(op->n_rows * n_fours, SPLIT_THREADS), op->n_heads);
    return launch(stream, split_heads, grid, SPLIT_THREADS, *op, coded, coded_rows);
}

cudaError_t ps_cuda_launch_float_heads(cudaStream_t stream, const ps_head_matmul_op *op)
{
    const dim3 grid(blocks_for(op->n_out, TILE_OUTS), blocks_for(op->n_rows, PS_CUDA_TILE_ROWS),
                    op->n_heads);
    return TypeTable<F16, BF16, F8_E4M3>::dispatch(op->type, [&](auto type) {
        return launch(stream, float_heads<decltype(type)>, grid, TILE_THREADS, *op);
    });
}
