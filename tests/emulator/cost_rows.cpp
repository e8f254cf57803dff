/* The costs of kernels that take each row by itself. */
#include "cost.h"
#include "dry.h"

namespace ps_emu
{

void add_norm(Work &work, const ps_norm_op &op)
{
    work.activation_bytes += float_bytes * op.n_rows * op.width * 2;
}

void add_activate(Work &work, const ps_activate_op &op)
{
    work.activation_bytes += float_bytes * op.n * (op.up ? 3 : 2);
}

void add_gate(Work &work, const ps_gate_op &op)
{
    work.activation_bytes += float_bytes * op.n_rows * op.width * (op.is_by_row ? 2 : 3);
}

void add_gather(Work &work, const ps_gather_op &op)
{
    work.activation_bytes += float_bytes * op.n_rows * op.width * 2;
}

void add_score(Work &work, const ps_logprobs_op &op)
{
    work.activation_bytes += float_bytes * op.n_rows * op.n_tokens;
    work.stand_in = [op] { score_evenly(op); };
}

/* At most, each term has a target of its own. */
void add_combine(Work &work, const ps_combine_op &op)
{
    work.activation_bytes += float_bytes * op.n_terms * op.width * 3;
}

} // namespace ps_emu

using namespace ps_emu;

COST(norm, (const ps_norm_op *op, ps_cuda_coded coded), (op, coded))
{
    add_norm(work, *op);
    work.activation_bytes += coded.codes ? coded_bytes(uint64_t{op->n_rows} * op->width) : 0;
}

COST(activate, (const ps_activate_op *op, ps_cuda_coded coded), (op, coded))
{
    add_activate(work, *op);
    work.activation_bytes += coded.codes ? coded_bytes(op->n) : 0;
}

COST(gate, (const ps_gate_op *op, ps_cuda_coded coded), (op, coded))
{
    add_gate(work, *op);
    work.activation_bytes += coded.codes ? coded_bytes(uint64_t{op->n_rows} * op->width) : 0;
}

COST(gather, (const ps_gather_op *op), (op))
{
    add_gather(work, *op);
}

COST(logprobs, (const ps_logprobs_op *op), (op))
{
    add_score(work, *op);
}

/* The host decides what to send for by its results. */
COST(route, (const ps_route_op *op, ps_cuda_route_work between), (op, between))
{
    const uint64_t pick_bytes = 2 * sizeof *between.choices + sizeof *op->terms + sizeof(uint32_t);
    work.activation_bytes = op->n_rows * (op->n_experts * float_bytes + op->n_used * pick_bytes);
    work.runs_dry = true;
}

COST(combine, (const ps_combine_op *op), (op))
{
    add_combine(work, *op);
}

COST(copy, (void *to, const void *from, size_t bytes), (to, from, bytes))
{
    work.link_bytes = work.activation_bytes = bytes;
    work.stand_in = [=] { copy_if_small(to, from, bytes); };
}

COST(spin, (uint32_t nanoseconds), (nanoseconds))
{
    work.spin_seconds = nanoseconds * 1e-9;
}
