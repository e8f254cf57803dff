#include "engine/routing.h"

#include <math.h>
#include <string.h>

void ps_routing_carve(ps_routing *routing, ps_arena *arena, const ps_shape *shape, uint32_t n_rows)
{
    const size_t n_picks = (size_t)n_rows * shape->n_used;
    routing->choices = ps_arena_take(arena, n_picks * sizeof(ps_pick));
    routing->picks = ps_arena_take(arena, n_picks * sizeof(ps_pick));
    routing->ends = ps_arena_take(arena, shape->dims[PS_DIM_EXPERTS] * sizeof(uint32_t));
}

static void choose(ps_pick *best, const ps_shape *shape, const float *logits)
{
    const uint32_t n_experts = shape->dims[PS_DIM_EXPERTS], n_used = shape->n_used;
    float total = 0;
    for (uint32_t expert = 0; expert < n_experts; expert++) {
        const float logit = logits[expert];
        total = isnan(logit) ? logit : total;
        if (expert >= n_used && !(logit > best[n_used - 1].weight))
            continue;
        uint32_t at = PS_MIN(expert, n_used - 1);
        for (; at && logit > best[at - 1].weight; at--)
            best[at] = best[at - 1];
        best[at] = (ps_pick){expert, logit};
    }

    const float peak = best[0].weight;
    for (uint32_t i = 0; i < (shape->renormalises ? n_used : n_experts); i++)
        total += expf((shape->renormalises ? best[i].weight : logits[i]) - peak);
    for (uint32_t i = 0; i < n_used; i++)
        best[i].weight = expf(best[i].weight - peak) / total;
}

void ps_routing_make(const ps_routing *routing, const ps_shape *shape, const float *logits,
                     uint32_t n_rows)
{
    const size_t n_experts = shape->dims[PS_DIM_EXPERTS], n_used = shape->n_used;
    const size_t n_picks = n_rows * n_used;
    uint32_t *ends = routing->ends;
    for (size_t row = 0; row < n_rows; row++)
        choose(routing->choices + row * n_used, shape, logits + row * n_experts);

    /* A counting sort: each end starts at its expert's first pick, and advances. */
    memset(ends, 0, n_experts * sizeof *ends);
    for (size_t i = 0; i < n_picks; i++)
        ends[routing->choices[i].index]++;
    for (uint32_t expert = 0, first = 0; expert < n_experts; expert++) {
        const uint32_t count = ends[expert];
        ends[expert] = first;
        first += count;
    }
    for (size_t i = 0; i < n_picks; i++) {
        const ps_pick choice = routing->choices[i];
        routing->picks[ends[choice.index]++] = (ps_pick){(uint32_t)(i / n_used), choice.weight};
    }
}
