/* Matmuls through cuBLAS: operands become f16, the weights a tile at a time.
 *
 * cuBLAS picks its algorithm, and so its order of sums, by shapes, alignments and the size of its
 * scratch memory. All three follow from the operation's shapes alone: every operand is a copy in
 * the workspace, and the queue's limits play no part. */
#include "kernels/cuda/backend.h"

enum {
    TILE_STEP = 128,  /* outputs: a whole number of cuBLAS's own tiles */
    TILE_OUTS = 4096, /* with 1024 rows, two of those for each SM of the largest cards */
    TILE_MIB = 128,
    OPERAND_STEP = 8,    /* tensor cores want rows of whole 16-byte words */
    BLAS_LEAST_KIB = 16, /* below this cuBLAS may refuse to work */
    BLAS_MOST_MIB = 32,  /* what it asks for on Hopper and later */
};

typedef struct {
    ps_cuda_halves x, weights;
    float *sums;
    void *blas; /* cuBLAS's scratch memory */
    size_t blas_bytes;
} gemm_work;

static size_t row_bytes(uint32_t n_in)
{
    return ps_round_up(n_in, OPERAND_STEP) * sizeof(ps_f16);
}

static size_t largest_tile_bytes(uint32_t n_in)
{
    return PS_MAX(TILE_MIB * PS_MIB, TILE_STEP * row_bytes(n_in));
}

/* Tiles are about equal, so that the last one fills the card too. */
static uint32_t tile_outs(uint32_t n_in, uint32_t n_out)
{
    const size_t fitting = largest_tile_bytes(n_in) / row_bytes(n_in) / TILE_STEP * TILE_STEP;
    const size_t n_tiles = ps_div_up(n_out, PS_MIN(fitting, TILE_OUTS));
    return (uint32_t)ps_round_up(ps_div_up(n_out, n_tiles), TILE_STEP);
}

/* Never shrinks as an argument grows, so the layout for the limits covers every operation. */
static size_t carve(gemm_work *work, void *workspace, uint32_t n_rows, uint32_t n_in,
                    uint32_t n_out)
{
    const size_t outs = PS_MIN(ps_round_up(n_out, OPERAND_STEP), TILE_OUTS);
    const size_t tile_bytes = PS_MIN(outs * row_bytes(n_in), largest_tile_bytes(n_in));
    const size_t blas_bytes = ps_round_up(PS_MIN(tile_bytes / 2, BLAS_MOST_MIB * PS_MIB), 256);

    const ps_cuda_halves x = {
        .n_rows = n_rows, .width = n_in, .stride = (uint32_t)ps_round_up(n_in, OPERAND_STEP)};
    *work = (gemm_work){x, x, .blas_bytes = PS_MAX(blas_bytes, BLAS_LEAST_KIB * PS_KIB)};
    ps_arena arena = {.base = workspace};
    work->x.values = ps_arena_take(&arena, n_rows * row_bytes(n_in));
    work->x.scales = ps_arena_take(&arena, n_rows * sizeof(float));
    work->weights.values = ps_arena_take(&arena, tile_bytes);
    work->weights.scales = ps_arena_take(&arena, outs * sizeof(float));
    work->sums = ps_arena_take(&arena, n_rows * outs * sizeof(float));
    work->blas = ps_arena_take(&arena, work->blas_bytes);
    return arena.used;
}

size_t ps_cuda_blas_bytes(const ps_op_limits *limits)
{
    return carve(&(gemm_work){0}, NULL, limits->n_rows, limits->n_in, limits->n_out);
}

static ps_status launched(cudaError_t code, ps_error *err)
{
    return ps_cuda_check(code, "starting a matrix product", err);
}

/* `tile` is a matmul of few enough outputs for the layout. */
static ps_status multiply_tile(ps_queue *queue, const gemm_work *work, const ps_matmul *tile,
                               ps_error *err)
{
    ps_cuda_halves x = work->x, weights = work->weights;
    weights.n_rows = tile->n_out;
    weights.scales = ps_cuda_needs_scales(tile->type) ? weights.scales : NULL;
    PS_TRY(
        launched(ps_cuda_launch_to_halves(queue->stream, weights, tile->weights, tile->type), err));

    /* cuBLAS is column-major: it sees sums' = weights x', with the weights stored transposed.
     * Computing in float32 suits every card: without tensor cores cuBLAS widens the halves as it
     * reads them, and so avoids f16 arithmetic, which has 1/64 of the rate on most of Pascal. */
    float *sums = work->sums;
    const uint32_t sums_stride = (uint32_t)ps_round_up(tile->n_out, OPERAND_STEP);
    const int depth = (int)x.stride;
    const float one = 1;
    const float zero = 0;
    PS_TRY(ps_cuda_check_blas(
        cublasGemmEx(queue->blas, CUBLAS_OP_T, CUBLAS_OP_N, (int)tile->n_out, (int)x.n_rows, depth,
                     &one, weights.values, CUDA_R_16F, depth, x.values, CUDA_R_16F, depth, &zero,
                     sums, CUDA_R_32F, (int)sums_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "starting a matrix product", err));
    return launched(ps_cuda_launch_finish(queue->stream, tile, sums, sums_stride, x, weights), err);
}

static ps_status multiply_tiles(ps_queue *queue, const gemm_work *work, const ps_matmul *matmul,
                                ps_error *err)
{
    const uint32_t step = tile_outs(work->x.width, matmul->n_out);
    for (uint32_t first = 0; first < matmul->n_out; first += step) {
        ps_matmul tile = *matmul;
        tile.n_out = PS_MIN(step, matmul->n_out - first);
        tile.weights =
            (const uint8_t *)tile.weights + first * ps_quant_bytes(tile.type, work->x.width);
        tile.bias = tile.bias ? tile.bias + first : NULL;
        tile.y += first;
        PS_TRY(multiply_tile(queue, work, &tile, err));
    }
    return PS_OK;
}

ps_status ps_cuda_blas_matmul(ps_queue *queue, const ps_matmul_op *op, ps_error *err)
{
    uint32_t n_out = 0;
    for (uint32_t i = 0; i < op->n_matmuls; i++)
        if (ps_paths_use_blas(&queue->device->paths, op->matmuls[i].type, op->n_rows))
            n_out = PS_MAX(n_out, op->matmuls[i].n_out);
    if (n_out == 0)
        return PS_OK;
    gemm_work work;
    const size_t bytes = carve(&work, queue->workspace, op->n_rows, op->n_in, n_out);
    PS_TRY(ps_cuda_check_room(queue, bytes, err));
    PS_TRY(ps_cuda_check_blas(cublasSetWorkspace(queue->blas, work.blas, work.blas_bytes),
                              "preparing a matrix product", err));
    PS_TRY(launched(ps_cuda_launch_to_halves(queue->stream, work.x, op->x, PS_F32), err));
    for (uint32_t i = 0; i < op->n_matmuls; i++)
        if (ps_paths_use_blas(&queue->device->paths, op->matmuls[i].type, op->n_rows))
            PS_TRY(multiply_tiles(queue, &work, &op->matmuls[i], err));
    return PS_OK;
}
