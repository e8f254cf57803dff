/* Matmuls: which kernel takes each matmul, and in tiles of what shape.
 *
 * The matvec kernel and the fused ones give quantised weights the same bits, so the choice among
 * them may follow the card, and the other parts of a group. */
#include "kernels/cuda/backend.h"

typedef struct {
    cudaError_t (*launch)(cudaStream_t stream, const ps_cuda_jobs *op);
    ps_path path;
    bool has_wide_tiles;
} fused_kernel;

static const fused_kernel fused_kernels[] = {
    {ps_cuda_launch_fused_mma, PS_PATH_MMA, true},
    {ps_cuda_launch_fused_dp4a, PS_PATH_DP4A, false},
};

/* Of one matrix. */
typedef struct {
    uint32_t mean, most;
} row_counts;

static bool is_quantised(const ps_cuda_job *job)
{
    return ps_is_quantised(job->matmul.type);
}

/* NULL for the matvec kernel. The mean decides, since a tile costs the same however few of its rows
 * are real, unless some matrix has too many rows for that kernel. */
static const fused_kernel *choose_kernel(const ps_device *device, row_counts rows)
{
    const uint32_t n_rows = rows.most > PS_MATVEC_ROWS ? rows.most : rows.mean;
    for (size_t i = 0; i < PS_COUNT(fused_kernels); i++)
        if (ps_path_is_taken(&device->paths, fused_kernels[i].path, n_rows))
            return &fused_kernels[i];
    return NULL;
}

/* A tile is as tall as the mean matrix's rows, so each weight is unpacked once for up to 128 rows.
 * A wide one reads x half as often, but takes all the registers of a multiprocessor if it has 128
 * rows, and is used only where there are enough to fill the card twice. */
static void shape_fused_tile(ps_cuda_jobs *op, const ps_cuda_device *device,
                             const fused_kernel *kernel, uint32_t mean_rows)
{
    op->tile_rows = mean_rows <= 32 ? 32 : mean_rows <= 64 ? 64 : PS_CUDA_TILE_ROWS;
    size_t n_results = 0;
    for (const ps_cuda_job *job = op->jobs; job < op->jobs + op->n_jobs; job++)
        n_results += ps_round_up(job->n_rows, op->tile_rows) * job->matmul.n_out;
    n_results *= PS_MAX(op->heads.count, 1);
    const size_t n_filling =
        (size_t)device->n_multiprocessors * PS_CUDA_TILE_ROWS * PS_CUDA_WIDE_TILE;
    const bool is_wide = kernel->has_wide_tiles && op->tile_rows > 32 && n_results >= 2 * n_filling;
    op->tile_outs = is_wide ? PS_CUDA_WIDE_TILE : PS_CUDA_WIDE_TILE / 2;
}

/* No other kernel takes F32, and an MoE model's router is that. With 512 rows even its few outputs
 * fill a card in larger tiles, which read half as much from L2. */
static uint32_t matvec_tile_rows(ps_type type, uint32_t mean_rows)
{
    if (type == PS_F32 && mean_rows >= 512)
        return 16;
    return mean_rows <= 1 ? 1 : mean_rows <= 4 ? 4 : 8;
}

/* Moves the jobs of one type out of `rest`, into an operation of their own. */
static ps_cuda_jobs take_type(ps_cuda_jobs *rest, ps_type type)
{
    ps_cuda_jobs taken = *rest;
    const uint32_t n_jobs = rest->n_jobs;
    rest->n_jobs = taken.n_jobs = 0;
    for (uint32_t i = 0; i < n_jobs; i++) {
        ps_cuda_jobs *to = rest->jobs[i].matmul.type == type ? &taken : rest;
        to->jobs[to->n_jobs++] = rest->jobs[i];
    }
    return taken;
}

/* The jobs are of one type. */
static ps_status launch_jobs(ps_queue *queue, ps_cuda_jobs *op, const fused_kernel *fused,
                             uint32_t mean_rows, ps_error *err)
{
    cudaError_t code;
    if (fused && is_quantised(op->jobs)) {
        shape_fused_tile(op, (const ps_cuda_device *)queue->device, fused, mean_rows);
        code = fused->launch(queue->stream, op);
    } else {
        op->tile_rows = matvec_tile_rows(op->jobs->matmul.type, mean_rows);
        code = ps_cuda_launch_matvec(queue->stream, op);
    }
    return ps_cuda_check(code, "starting a matrix product", err);
}

/* In one launch for each type. */
static ps_status run_jobs(ps_queue *queue, ps_cuda_jobs *rest, const ps_cuda_input *input,
                          row_counts rows, ps_error *err)
{
    const fused_kernel *fused = choose_kernel(queue->device, rows);
    bool needs_codes = false;
    for (uint32_t i = 0; i < rest->n_jobs; i++)
        needs_codes |= is_quantised(&rest->jobs[i]);
    PS_TRY(needs_codes ? ps_cuda_code(queue, input, fused, &rest->coded, err)
                       : ps_cuda_release(queue, err));
    rest->x = input->x;
    rest->x_stride = rest->n_in = input->n_in;
    while (rest->n_jobs > 0) {
        ps_cuda_jobs alike = take_type(rest, rest->jobs[0].matmul.type);
        PS_TRY(launch_jobs(queue, &alike, fused, rows.mean, err));
    }
    return PS_OK;
}

static ps_status run_group(ps_queue *queue, ps_grouped_op group, ps_error *err)
{
    ps_cuda_jobs all = {0};
    ps_cuda_input input = {group.parts->x, .n_in = group.parts->n_in};
    row_counts rows = {0};
    size_t n_job_rows = 0;
    for (const ps_matmul_op *op = group.parts; op < group.parts + group.n_parts; op++) {
        for (const ps_matmul *p = op->matmuls; p < op->matmuls + op->n_matmuls; p++) {
            if (ps_paths_use_blas(&queue->device->paths, p->type, op->n_rows))
                continue;
            ps_cuda_job *job = &all.jobs[all.n_jobs++];
            *job = (ps_cuda_job){*p, .first_row = input.n_rows, .n_rows = op->n_rows};
            rows.most = is_quantised(job) ? PS_MAX(rows.most, op->n_rows) : rows.most;
            n_job_rows += op->n_rows;
        }
        input.n_rows += op->n_rows;
    }
    rows.mean = (uint32_t)ps_div_up(n_job_rows, PS_MAX(all.n_jobs, 1));
    PS_TRY(run_jobs(queue, &all, &input, rows, err));
    for (uint32_t i = 0; i < group.n_parts; i++)
        PS_TRY(ps_cuda_blas_matmul(queue, &group.parts[i], err));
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

ps_status ps_cuda_experts(ps_queue *queue, const ps_op *op, ps_error *err)
{
    const ps_experts_op *experts = &op->experts;
    ps_cuda_jobs all = {
        .ends = experts->ends, .n_experts = experts->n_experts, .first_pick = experts->first_pick};
    for (; all.n_jobs < experts->n_matmuls; all.n_jobs++) {
        const ps_experts_matmul *p = &experts->matmuls[all.n_jobs];
        const ps_matmul matmul = {experts->base,        p->type,           p->n_out, .y = p->y,
                                  .y_stride = p->n_out, .scale = p->scales};
        all.jobs[all.n_jobs] = (ps_cuda_job){matmul, p->matrices, .n_rows = experts->n_rows};
    }
    const ps_cuda_input input = {experts->x, experts->sources, experts->n_rows, experts->n_in};
    return run_jobs(queue, &all, &input, (row_counts){experts->mean_rows, experts->mean_rows}, err);
}

ps_status ps_cuda_head_matmul(ps_queue *queue, const ps_op *any, ps_error *err)
{
    static const char doing[] = "starting the matrix products of heads";
    const ps_head_matmul_op *op = &any->head_matmul;
    const bool needs_codes = ps_is_quantised(op->type);
    /* Where other matmuls' bits may depend on the number of rows, these may too. */
    if (!needs_codes && ps_paths_use_blas(&queue->device->paths, op->type, op->n_rows))
        return ps_cuda_check(ps_cuda_launch_float_heads(queue->stream, op), doing, err);

    const fused_kernel *fused = choose_kernel(queue->device, (row_counts){op->n_rows, op->n_rows});
    const uint32_t x_values = op->n_in + op->n_copied, y_values = op->n_out + op->n_copied;
    const ps_matmul first = {
        op->weights,       op->type, op->n_out, .y = op->y, .y_stride = op->n_heads * y_values,
        .scale = op->scale};
    ps_cuda_jobs all = {
        .x = op->x,
        .x_stride = op->n_heads * x_values,
        .heads = {op->n_heads, needs_codes ? (uint32_t)ps_round_up(op->n_rows, 2) : 0, x_values,
                  y_values, op->n_out * ps_quant_bytes(op->type, op->n_in)},
        .n_in = op->n_in,
        .n_jobs = 1,
        .jobs = {{first, .n_rows = op->n_rows}},
    };
    if (needs_codes) {
        const uint32_t n_rows = op->n_heads * all.heads.coded_rows;
        const size_t bytes = ps_cuda_carve_coded(&all.coded, queue->workspace, n_rows, op->n_in);
        PS_TRY(ps_cuda_check_room(queue, bytes, err));
        all.coded.row_groups = op->n_in / PS_GROUP_VALUES;
        all.coded.plane_rows = fused ? n_rows : 0;
    }
    if (needs_codes || op->n_copied)
        PS_TRY(ps_cuda_check(
            ps_cuda_launch_split_heads(queue->stream, op, all.coded, all.heads.coded_rows), doing,
            err));
    return launch_jobs(queue, &all, fused, op->n_rows, err);
}
