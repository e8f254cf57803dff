/* The output's norm, and slices of its matrix for the rows that want logits or a score. */
#include "engine/step.h"

/* Readies the product of some picked rows, side by side, with this slice of the output matrix. */
static ps_status gather(const ps_step *s, const ps_picks *picks, float *y, ps_matmul_op *op)
{
    const uint32_t width = s->bench->shape->dims[PS_DIM_EMBD];
    float *gathered = s->bench->activations.normed;
    *op = (ps_matmul_op){picks->is_scattered ? gathered : s->x + (size_t)picks->first_row * width,
                         picks->count, width, 1, .matmuls = {ps_step_matmul(s, PS_OUTPUT, y)}};
    const ps_gather_op pick = {s->x, s->bench->inputs.picks + picks->at, gathered, picks->count,
                               width};
    return picks->is_scattered
               ? ps_bench_run(s->bench, (ps_op){PS_OP_GATHER, .gather = pick}, s->err)
               : PS_OK;
}

static ps_status find_logits(const ps_step *s, const ps_picks *picks)
{
    const size_t at = (size_t)picks->first * s->bench->shape->dims[PS_DIM_VOCAB];
    ps_matmul_op op;
    PS_TRY(gather(s, picks, s->bench->activations.logits + at + s->unit->first_out, &op));
    return ps_bench_run(s->bench, (ps_op){PS_OP_MATMUL, .matmul = op}, s->err);
}

/* The logits never exist together: each stretch goes through the FFN's scratch, and is as long as
 * that allows for so many rows. Stretches decide the order of sums. So where budgets decide which
 * slices are joined, stretches also end wherever a slice does. On the CPU only a draft's stretches
 * follow the rows, so that no other request changes a score. */
static ps_status find_logprobs(const ps_step *s, const ps_picks *picks)
{
    const ps_activations *a = &s->bench->activations;
    const bool follows_rows = !s->bench->is_host || s->bench->workload->is_resident;
    const size_t stretch = (size_t)s->bench->shape->dims[PS_DIM_FF] *
                           (follows_rows ? a->round_rows / picks->count : 1);
    ps_matmul_op op;
    PS_TRY(gather(s, picks, a->up, &op));
    const ps_matmul whole = op.matmuls[0];
    const size_t row_bytes = ps_quant_bytes(whole.type, op.n_in);
    const size_t slice = s->bench->workload->is_resident ? whole.n_out : s->unit->slice_outs;
    ps_matmul *part = &op.matmuls[0];
    for (size_t first = 0; first < whole.n_out; first += part->n_out) {
        const size_t slice_end = PS_MIN(ps_round_up(first + 1, slice), whole.n_out);
        part->weights = (const uint8_t *)whole.weights + first * row_bytes;
        part->bias = whole.bias ? whole.bias + first : NULL;
        part->y_stride = part->n_out = (uint32_t)PS_MIN(stretch, slice_end - first);
        PS_TRY(ps_bench_run(s->bench, (ps_op){PS_OP_MATMUL, .matmul = op}, s->err));
        const ps_logprobs_op score = {
            .logits = a->up,
            .targets = s->bench->inputs.targets + picks->first,
            .logprobs = a->logprobs + picks->first,
            .n_rows = picks->count,
            .first_token = s->unit->first_out + (uint32_t)first,
            .n_tokens = part->n_out,
            .n_top = s->station->n_top,
        };
        PS_TRY(ps_bench_run(s->bench, (ps_op){PS_OP_LOGPROBS, .logprobs = score}, s->err));
    }
    return PS_OK;
}

ps_status ps_output_block(const ps_step *s)
{
    const ps_picks *picks = s->ubatch->picks;
    if (ps_step_has(s, PS_OUTPUT_NORM) && !s->station->is_normed)
        PS_TRY(ps_step_norm(s, PS_OUTPUT_NORM, (ps_norm_op){s->x, .y = s->x}));
    if (!ps_step_has(s, PS_OUTPUT))
        return PS_OK;
    if (picks[PS_WANTS_LOGITS].count)
        PS_TRY(find_logits(s, &picks[PS_WANTS_LOGITS]));
    return picks[PS_WANTS_LOGPROBS].count ? find_logprobs(s, &picks[PS_WANTS_LOGPROBS]) : PS_OK;
}
