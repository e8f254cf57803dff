/* The costs of matmuls, and of the steps around them. cuBLAS's own is in blas.cpp. */
#include "cost.h"
#include "dry.h"

using namespace ps_emu;

void ps_emu::add_product(Work &work, const ps_matmul &product, uint32_t n_in, uint32_t n_rows,
                         uint64_t n_reads)
{
    const uint64_t n_results = uint64_t{n_rows} * product.n_out;
    const size_t bytes = product.n_out * ps_quant_bytes(product.type, n_in);
    work.weights.push_back({{product.weights, bytes}, n_reads});
    work.activation_bytes += n_results * float_bytes * (product.accumulate ? 2 : 1);
    work.multiply_adds += n_results * n_in;
    add_stand_in(work, product, n_rows);
}

COST(quantise, (ps_cuda_coded to, const ps_cuda_input *input), (to, input))
{
    const uint64_t n_values = uint64_t{input->n_rows} * input->n_in;
    work.activation_bytes = n_values * float_bytes + coded_bytes(n_values);
}

namespace
{

/* Tiles start on multiples of `step` rows, and the last is filled up to a multiple of `least_rows`.
 */
struct Tiling {
    uint32_t step, least_rows;
};

uint64_t input_bytes(const ps_cuda_jobs &op, uint64_t n_rows)
{
    return op.coded.codes ? coded_bytes(n_rows * op.n_in) : n_rows * op.n_in * float_bytes;
}

/* One matrix's rows. Each tile of them reads it. */
void add_tiles(Work &work, const ps_cuda_jobs &op, Tiling tiling, const ps_matmul &product,
               uint32_t first_row, uint32_t n_rows)
{
    const uint64_t n_covered = n_rows + first_row % tiling.step;
    add_product(work, product, op.n_in, n_rows, ps_div_up(n_covered, op.tile_rows));
    work.multiply_adds +=
        (ps_round_up(n_covered, tiling.least_rows) - n_rows) * product.n_out * op.n_in;
    work.activation_bytes += input_bytes(op, n_rows);
}

/* Without the tables, the rows are spread evenly over as many experts as could have some. */
void add_experts(Work &work, const ps_cuda_jobs &op, Tiling tiling, const ps_cuda_job &job,
                 bool has_tables)
{
    uint32_t first = 0;
    for (uint32_t expert = 0; expert < op.n_experts; expert++) {
        const uint64_t last = has_tables ? PS_MAX(op.ends[expert], op.first_pick) - op.first_pick
                                         : (expert + uint64_t{1}) * job.n_rows / op.n_experts;
        const auto end = static_cast<uint32_t>(PS_MIN(last, job.n_rows));
        const uint64_t offset = has_tables ? job.matrices[expert].weights : 0;
        if (end > first && offset != PS_ABSENT) {
            ps_matmul product = job.matmul;
            product.weights = static_cast<const uint8_t *>(product.weights) + offset;
            product.y += size_t{first} * product.y_stride;
            add_tiles(work, op, tiling, product, first, end - first);
        }
        first = end;
    }
}

/* All the heads' matrices count as one, and each has an input of its own. */
void add_heads(Work &work, const ps_cuda_jobs &op, Tiling tiling, const ps_cuda_job &job)
{
    ps_matmul all = job.matmul;
    all.n_out *= op.heads.count;
    add_tiles(work, op, tiling, all, 0, job.n_rows);
    work.activation_bytes += (op.heads.count - 1) * input_bytes(op, job.n_rows);
}

/* The copied values are read and written. */
uint64_t copied_bytes(const ps_head_matmul_op &op)
{
    return 2 * float_bytes * op.n_rows * op.n_heads * op.n_copied;
}

void add_head_products(Work &work, const ps_head_matmul_op &op, uint64_t n_reads)
{
    const ps_matmul all = {op.weights, op.type, op.n_heads * op.n_out,
                           nullptr,    op.y,    op.n_heads * (op.n_out + op.n_copied),
                           false,      op.scale};
    add_product(work, all, op.n_in, op.n_rows, n_reads);
    work.activation_bytes += float_bytes * op.n_rows * op.n_heads * op.n_in + copied_bytes(op);
}

void add_jobs(Work &work, const ps_cuda_jobs &op, uint32_t step, uint32_t least_rows)
{
    const Tiling tiling = {step, least_rows};
    if (op.jobs->matrices) {
        work.add_later = [=](Work &all, bool has_tables) {
            for (const ps_cuda_job *job = op.jobs; job < op.jobs + op.n_jobs; job++)
                add_experts(all, op, tiling, *job, has_tables);
        };
        return;
    }
    for (const ps_cuda_job *job = op.jobs; job < op.jobs + op.n_jobs; job++) {
        if (op.heads.count)
            add_heads(work, op, tiling, *job);
        else
            add_tiles(work, op, tiling, job->matmul, job->first_row, job->n_rows);
    }
}

} // namespace

COST(matvec, (const ps_cuda_jobs *op), (op))
{
    add_jobs(work, *op, 1, op->tile_rows);
    work.unit = ps_is_quantised(op->jobs->matmul.type) ? Unit::dp4a : Unit::f32;
}

/* A warp takes as many rows as the tile has outputs. */
COST(fused_mma, (const ps_cuda_jobs *op), (op))
{
    add_jobs(work, *op, 2, op->tile_outs);
    work.unit = Unit::mma;
}

COST(fused_dp4a, (const ps_cuda_jobs *op), (op))
{
    add_jobs(work, *op, 2, op->tile_outs);
    work.unit = Unit::dp4a;
}

/* cuBLAS is never given F32 weights, so those are activations. */
COST(to_halves, (ps_cuda_halves to, const void *from, ps_type type), (to, from, type))
{
    const size_t read_bytes = to.n_rows * ps_quant_bytes(type, to.width);
    const uint64_t written_bytes = uint64_t{to.n_rows} * to.stride * sizeof(ps_f16);
    if (type == PS_F32) {
        work.activation_bytes = read_bytes + written_bytes;
        return;
    }
    work.weights = {{{from, read_bytes}, 1}};
    work.dequantised_bytes = written_bytes;
}

COST(finish,
     (const ps_matmul *product, const float *sums, uint32_t sums_stride, ps_cuda_halves x,
      ps_cuda_halves weights),
     (product, sums, sums_stride, x, weights))
{
    work.activation_bytes = float_bytes * x.n_rows * product->n_out * (product->accumulate ? 3 : 2);
    add_stand_in(work, *product, x.n_rows);
}

void ps_emu::add_head_matmul(Work &work, const ps_head_matmul_op &op)
{
    add_head_products(work, op, 1);
}

COST(split_heads, (const ps_head_matmul_op *op, ps_cuda_coded coded, uint32_t coded_rows),
     (op, coded, coded_rows))
{
    const uint64_t n_coded = coded.codes ? uint64_t{op->n_rows} * op->n_heads * op->n_in : 0;
    work.activation_bytes = n_coded * float_bytes + coded_bytes(n_coded) + copied_bytes(*op);
}

COST(float_heads, (const ps_head_matmul_op *op), (op))
{
    add_head_products(work, *op, ps_div_up(op->n_rows, PS_CUDA_TILE_ROWS));
    const uint64_t n_idle_rows = ps_round_up(op->n_rows, PS_CUDA_TILE_ROWS) - op->n_rows;
    work.multiply_adds += n_idle_rows * op->n_heads * op->n_out * op->n_in;
    work.unit = Unit::f32;
}
