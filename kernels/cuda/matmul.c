/* Matrix products: few rows straight from the file's blocks, many through f16 tiles and cuBLAS.
 *
 * cuBLAS picks its algorithm, and so its order of sums, by shapes, alignments and the size of its
 * scratch memory. All three follow from the operation's shapes alone: every operand is a copy in
 * the workspace, and the queue's limits play no part. */
#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"

enum {
    /* A tile of Q4_K is written and read again as f16: eight times the traffic of its blocks.
     * Reading the blocks once for every eight rows is cheaper up to at least here. */
    MATVEC_ROWS = 32,
    TILE_STEP = 128,  /* outputs: a whole number of cuBLAS's own tiles */
    TILE_OUTS = 4096, /* with 1024 rows, two of those for each SM of the largest cards */
    TILE_MIB = 128,
    OPERAND_STEP = 8,    /* tensor cores want rows of whole 16-byte words */
    BLAS_LEAST_KIB = 16, /* below this cuBLAS may refuse to work */
    BLAS_MOST_MIB = 32,  /* what it asks for on Hopper and later */
};

/* Offsets into the workspace. */
typedef struct {
    size_t codes, code_scales;
    size_t bytes;
} matvec_layout;

typedef struct {
    size_t x, x_scales, weights, weight_scales, sums, blas;
    size_t blas_bytes, bytes;
} gemm_layout;

bool ps_cuda_matmul_uses_blas(uint32_t n_rows)
{
    return n_rows > MATVEC_ROWS;
}

static matvec_layout lay_out_matvec(size_t n_rows, size_t n_in)
{
    const size_t n_runs = n_rows * ps_div_up(n_in, PS_CUDA_RUN);
    matvec_layout layout = {0};
    layout.codes = ps_cuda_carve(&layout.bytes, n_runs * sizeof(int4));
    layout.code_scales = ps_cuda_carve(&layout.bytes, n_runs * sizeof(float2));
    return layout;
}

/* A tile is no taller than it is wide, which keeps a small model's workspace small. */
static size_t tallest_tile(uint32_t n_in)
{
    return PS_MIN(ps_round_up(n_in, TILE_STEP), TILE_OUTS);
}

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
    const size_t n_tiles = ps_div_up(n_out, PS_MIN(fitting, tallest_tile(n_in)));
    return (uint32_t)ps_round_up(ps_div_up(n_out, n_tiles), TILE_STEP);
}

/* Never shrinks as an argument grows, so the layout for the limits covers every operation. */
static gemm_layout lay_out_gemm(uint32_t n_rows, uint32_t n_in, uint32_t n_out)
{
    const size_t outs = PS_MIN(ps_round_up(n_out, OPERAND_STEP), tallest_tile(n_in));
    const size_t tile_bytes = PS_MIN(outs * row_bytes(n_in), largest_tile_bytes(n_in));
    const size_t blas_bytes = ps_round_up(PS_MIN(tile_bytes / 2, BLAS_MOST_MIB * PS_MIB), 256);

    gemm_layout layout = {.blas_bytes = PS_MAX(blas_bytes, BLAS_LEAST_KIB * PS_KIB)};
    layout.x = ps_cuda_carve(&layout.bytes, n_rows * row_bytes(n_in));
    layout.x_scales = ps_cuda_carve(&layout.bytes, n_rows * sizeof(float));
    layout.weights = ps_cuda_carve(&layout.bytes, tile_bytes);
    layout.weight_scales = ps_cuda_carve(&layout.bytes, outs * sizeof(float));
    layout.sums = ps_cuda_carve(&layout.bytes, n_rows * outs * sizeof(float));
    layout.blas = ps_cuda_carve(&layout.bytes, layout.blas_bytes);
    return layout;
}

size_t ps_cuda_matmul_bytes(const ps_op_limits *limits)
{
    /* Codes take less room than the same rows in f16, even if a group needs them for every row. */
    return ps_cuda_matmul_uses_blas(limits->n_rows)
               ? lay_out_gemm(limits->n_rows, limits->n_in, limits->n_out).bytes
               : lay_out_matvec(limits->n_rows, limits->n_in).bytes;
}

static ps_status launched(cudaError_t code, ps_error *err)
{
    return ps_cuda_check(code, "starting a matrix product", err);
}

/* F32 weights keep their precision, which tensor cores would not. */
static bool is_for_blas(const ps_matmul_op *op, const ps_product *product)
{
    return ps_cuda_matmul_uses_blas(op->n_rows) && product->type != PS_F32;
}

static ps_cuda_coded place_codes(const ps_queue *queue, matvec_layout layout)
{
    return (ps_cuda_coded){(int4 *)(queue->workspace + layout.codes),
                           (float2 *)(queue->workspace + layout.code_scales)};
}

ps_cuda_coded ps_cuda_hand_over(ps_queue *queue, const float *x, size_t n_rows, size_t width)
{
    const matvec_layout layout = lay_out_matvec(n_rows, width);
    if (width % PS_CUDA_RUN || n_rows * width > (size_t)MATVEC_ROWS * queue->most_in ||
        layout.bytes > queue->workspace_bytes)
        return (ps_cuda_coded){0};
    queue->handover =
        (ps_cuda_handover){x, n_rows * width, place_codes(queue, layout), queue->n_calls};
    return queue->handover.coded;
}

static bool is_handed_over(const ps_queue *queue, const float *x, size_t n_values)
{
    const ps_cuda_handover *last = &queue->handover;
    return last->call + 1 == queue->n_calls && last->x == x && last->n_values >= n_values;
}

/* One launch, from the first row that needs codes to the last. Any rows of larger parts between
 * them are coded in vain, which is little beside their products. */
static ps_status quantise_input(ps_queue *queue, ps_cuda_matvec *all, ps_error *err)
{
    uint32_t first = UINT32_MAX, end = 0;
    for (const ps_cuda_job *job = all->jobs; job < all->jobs + all->n_jobs; job++) {
        if (ps_quant_find(job->product.type)->block_values > 1) {
            first = PS_MIN(first, job->first_row);
            end = job->first_row + job->n_rows;
        }
    }
    if (end == 0)
        return PS_OK;
    if (is_handed_over(queue, all->x, (size_t)end * all->n_in)) {
        all->coded = queue->handover.coded;
        return PS_OK;
    }

    const matvec_layout layout = lay_out_matvec(end, all->n_in);
    PS_TRY(ps_cuda_check_room(queue, layout.bytes, err));
    all->coded = place_codes(queue, layout);
    const size_t skipped = (size_t)first * all->n_in;
    const ps_cuda_coded to = {all->coded.codes + skipped / PS_CUDA_RUN,
                              all->coded.scales + skipped / PS_CUDA_RUN};
    return launched(ps_cuda_launch_quantise(queue->stream, to, all->x + skipped,
                                            (size_t)(end - first) * all->n_in),
                    err);
}

/* Moves the jobs of one type out of `rest`, into an operation of their own. */
static ps_cuda_matvec take_type(ps_cuda_matvec *rest, ps_type type)
{
    ps_cuda_matvec taken = {.x = rest->x, .coded = rest->coded, .n_in = rest->n_in};
    const uint32_t n_jobs = rest->n_jobs;
    rest->n_jobs = 0;
    for (uint32_t i = 0; i < n_jobs; i++) {
        ps_cuda_matvec *to = rest->jobs[i].product.type == type ? &taken : rest;
        to->jobs[to->n_jobs++] = rest->jobs[i];
    }
    return taken;
}

/* The products that are not for cuBLAS, in one launch for each type. */
static ps_status run_matvec(ps_queue *queue, ps_grouped_op group, ps_error *err)
{
    ps_cuda_matvec rest = {.x = group.parts->x, .n_in = group.parts->n_in};
    uint32_t first_row = 0;
    for (const ps_matmul_op *op = group.parts; op < group.parts + group.n_parts; op++) {
        for (uint32_t i = 0; i < op->n_products; i++)
            if (!is_for_blas(op, &op->products[i]))
                rest.jobs[rest.n_jobs++] = (ps_cuda_job){op->products[i], first_row, op->n_rows};
        first_row += op->n_rows;
    }
    PS_TRY(quantise_input(queue, &rest, err));
    while (rest.n_jobs > 0) {
        const ps_cuda_matvec alike = take_type(&rest, rest.jobs[0].product.type);
        PS_TRY(launched(ps_cuda_launch_matvec(queue->stream, &alike), err));
    }
    return PS_OK;
}

/* `tile` is a product of few enough outputs for the layout. */
static ps_status multiply_tile(ps_queue *queue, const gemm_layout *layout, ps_cuda_halves x,
                               const ps_product *tile, ps_error *err)
{
    ps_cuda_halves weights = x;
    weights.n_rows = tile->n_out;
    weights.values = (ps_f16 *)(queue->workspace + layout->weights);
    weights.scales = ps_cuda_needs_scales(tile->type)
                         ? (float *)(queue->workspace + layout->weight_scales)
                         : NULL;
    PS_TRY(
        launched(ps_cuda_launch_to_halves(queue->stream, weights, tile->weights, tile->type), err));

    /* cuBLAS is column-major: it sees sums' = weights x', with the weights stored transposed.
     * Computing in float32 suits every card: without tensor cores cuBLAS widens the halves as it
     * reads them, and so avoids f16 arithmetic, which has 1/64 of the rate on most of Pascal. */
    float *sums = (float *)(queue->workspace + layout->sums);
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

static ps_status multiply_tiles(ps_queue *queue, const gemm_layout *layout, ps_cuda_halves x,
                                const ps_product *product, ps_error *err)
{
    const uint32_t step = tile_outs(x.width, product->n_out);
    for (uint32_t first = 0; first < product->n_out; first += step) {
        ps_product tile = *product;
        tile.n_out = PS_MIN(step, product->n_out - first);
        tile.weights = (const uint8_t *)tile.weights + first * ps_quant_bytes(tile.type, x.width);
        tile.bias = tile.bias ? tile.bias + first : NULL;
        tile.y += first;
        PS_TRY(multiply_tile(queue, layout, x, &tile, err));
    }
    return PS_OK;
}

/* The products that are for cuBLAS, if there are any. */
static ps_status run_gemm(ps_queue *queue, const ps_matmul_op *op, ps_error *err)
{
    uint32_t n_out = 0;
    for (uint32_t i = 0; i < op->n_products; i++)
        if (is_for_blas(op, &op->products[i]))
            n_out = PS_MAX(n_out, op->products[i].n_out);
    if (n_out == 0)
        return PS_OK;
    const gemm_layout layout = lay_out_gemm(op->n_rows, op->n_in, n_out);
    PS_TRY(ps_cuda_check_room(queue, layout.bytes, err));
    PS_TRY(ps_cuda_check_blas(
        cublasSetWorkspace(queue->blas, queue->workspace + layout.blas, layout.blas_bytes),
        "preparing a matrix product", err));

    const ps_cuda_halves x = {
        .values = (ps_f16 *)(queue->workspace + layout.x),
        .scales = (float *)(queue->workspace + layout.x_scales),
        .n_rows = op->n_rows,
        .width = op->n_in,
        .stride = (uint32_t)ps_round_up(op->n_in, OPERAND_STEP),
    };
    PS_TRY(launched(ps_cuda_launch_to_halves(queue->stream, x, op->x, PS_F32), err));
    for (uint32_t i = 0; i < op->n_products; i++)
        if (is_for_blas(op, &op->products[i]))
            PS_TRY(multiply_tiles(queue, &layout, x, &op->products[i], err));
    return PS_OK;
}

static ps_status run_group(ps_queue *queue, ps_grouped_op group, ps_error *err)
{
    PS_TRY(run_matvec(queue, group, err));
    for (uint32_t i = 0; i < group.n_parts; i++)
        PS_TRY(run_gemm(queue, &group.parts[i], err));
    return PS_OK;
}

ps_status ps_cuda_matmul(ps_queue *queue, const ps_op *op, ps_error *err)
{
    return run_group(queue, (ps_grouped_op){&op->matmul, 1}, err);
}

ps_status ps_cuda_grouped(ps_queue *queue, const ps_op *op, ps_error *err)
{
    return run_group(queue, op->grouped, err);
}
