/* The costs of matmuls, and of the steps around them. cuBLAS's own is in blas.cpp. */
#include "cost.h"
#include "dry.h"

using namespace ps_emu;

void ps_emu::add_product(Work &work, const ps_product &product, uint32_t n_in, uint32_t n_rows,
                         uint64_t n_reads)
{
    const uint64_t n_results = uint64_t{n_rows} * product.n_out;
    const size_t bytes = product.n_out * ps_quant_bytes(product.type, n_in);
    work.weights.push_back({{product.weights, bytes}, n_reads});
    work.activation_bytes += n_results * float_bytes * (product.accumulate ? 2 : 1);
    work.multiply_adds += n_results * n_in;
    add_stand_in(work, product, n_rows);
}

COST(quantise, (ps_cuda_coded to, const float *x, size_t n_values), (to, x, n_values))
{
    work.activation_bytes = n_values * float_bytes + coded_bytes(n_values);
}

/* A block takes 1, 4 or 8 rows, by the mean of the jobs' rows. */
COST(matvec, (const ps_cuda_matvec *op), (op))
{
    uint64_t n_rows = 0;
    for (const ps_cuda_job *job = op->jobs; job < op->jobs + op->n_jobs; job++)
        n_rows += job->n_rows;
    const uint64_t block_rows = ps_div_up(n_rows, op->n_jobs) <= 4 ? 4 : 8;
    for (const ps_cuda_job *job = op->jobs; job < op->jobs + op->n_jobs; job++)
        add_product(work, job->product, op->n_in, job->n_rows, ps_div_up(job->n_rows, block_rows));

    const bool is_quantised = ps_quant_find(op->jobs->product.type)->block_values > 1;
    const uint64_t n_inputs = n_rows * op->n_in;
    work.activation_bytes += is_quantised ? coded_bytes(n_inputs) : n_inputs * float_bytes;
    work.unit = is_quantised ? Unit::dp4a : Unit::f32;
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
     (const ps_product *product, const float *sums, uint32_t sums_stride, ps_cuda_halves x,
      ps_cuda_halves weights),
     (product, sums, sums_stride, x, weights))
{
    work.activation_bytes = float_bytes * x.n_rows * product->n_out * (product->accumulate ? 3 : 2);
    add_stand_in(work, *product, x.n_rows);
}
