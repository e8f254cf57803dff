/* In float, since op_experts.h promises the very bits of ps_choose_experts. */
#include "kernels/ref/ref.h"

static void choose(const ps_route_op *op, size_t row, ps_pick *best)
{
    ps_choose_experts(best, op->n_used, op->logits + row * op->n_experts, op->n_experts,
                      op->gating);
}

/* `next` has each expert's next free place. */
static void place_row(const ps_route_op *op, uint32_t row, uint32_t *next)
{
    ps_pick best[PS_MAX_ROUTED_USED] = {0};
    choose(op, row, best);
    const uint32_t target = row / op->ubatch_rows * op->ubatch_stride + row % op->ubatch_rows;
    uint32_t previous = PS_END_OF_CHAIN;
    for (uint32_t expert = 0; expert < op->n_experts; expert++) {
        for (const ps_pick *pick = best; pick < best + op->n_used; pick++) {
            if (pick->index != expert)
                continue;
            const uint32_t place = next[expert]++;
            op->terms[place] = (ps_term){target, pick->weight, PS_END_OF_CHAIN, previous};
            op->sources[place] = target;
            if (previous != PS_END_OF_CHAIN)
                op->terms[previous].next = place;
            previous = place;
        }
    }
}

void ps_ref_route(const ps_route_op *op)
{
    uint32_t counts[PS_MAX_ROUTED_EXPERTS] = {0};
    for (uint32_t row = 0; row < op->n_rows; row++) {
        ps_pick best[PS_MAX_ROUTED_USED] = {0};
        choose(op, row, best);
        for (uint32_t i = 0; i < op->n_used; i++)
            counts[best[i].index]++;
    }
    for (uint32_t expert = 0; expert < op->n_experts; expert++)
        op->ends[expert] = expert ? op->ends[expert - 1] + counts[expert - 1] : 0;
    for (uint32_t row = 0; row < op->n_rows; row++)
        place_row(op, row, op->ends);
}
