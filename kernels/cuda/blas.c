/* Matmuls through cuBLAS: operands become f16, the weights a tile at a time.
 *
 * cuBLAS picks its algorithm, and so its order of sums, by shapes, alignments and the size of its
 * scratch memory. All three follow from the operation's shapes alone: every operand is a copy in
 * the workspace, and the queue's limits play no part. */
#include "kernels/cuda/backend.h"

static ps_status launched(cudaError_t code, ps_error *err)
{
    return ps_cuda_check(code, "starting a matrix product", err);
}

/* `tile` is a matmul of few enough outputs for the layout. */
static ps_status multiply_tile(ps_queue *queue, const ps_cuda_gemm_work *work,
                               const ps_matmul *tile, ps_error *err)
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
    const uint32_t sums_stride = (uint32_t)ps_round_up(tile->n_out, PS_CUDA_OPERAND_STEP);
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

static ps_status multiply_tiles(ps_queue *queue, const ps_cuda_gemm_work *work,
                                const ps_matmul *matmul, ps_error *err)
{
    const uint32_t step = ps_cuda_gemm_tile_outs(work->x.width, matmul->n_out);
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
    ps_cuda_gemm_work work;
    const size_t bytes = ps_cuda_carve_gemm(&work, queue->workspace, op->n_rows, op->n_in, n_out);
    PS_TRY(ps_cuda_check_room(queue, bytes, err));
    PS_TRY(ps_cuda_check_blas(cublasSetWorkspace(queue->blas, work.blas, work.blas_bytes),
                              "preparing a matrix product", err));
    PS_TRY(launched(ps_cuda_launch_to_halves(queue->stream, work.x, op->x, PS_F32), err));
    for (uint32_t i = 0; i < op->n_matmuls; i++)
        if (ps_paths_use_blas(&queue->device->paths, op->matmuls[i].type, op->n_rows))
            PS_TRY(multiply_tiles(queue, &work, &op->matmuls[i], err));
    return PS_OK;
}
