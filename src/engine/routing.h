/* From a router's logits to the rows that each expert gets. It runs on the host, which has to know
 * before it can send for any. */
#pragma once

#include "base/arena.h"
#include "model/shape.h"

typedef struct {
    uint32_t index; /* of an expert among a row's choices; of a row among an expert's picks */
    float weight;
} ps_pick;

typedef struct {
    ps_pick *choices; /* [n_rows][n_used], the best first */
    ps_pick *picks;   /* the same, by expert and then by row */
    uint32_t *ends;   /* [n_experts], of each one's picks */
} ps_routing;

void ps_routing_carve(ps_routing *routing, ps_arena *arena, const ps_shape *shape, uint32_t n_rows);

/* `logits` are [n_rows][n_experts]. Among equals the lowest expert wins. A row with a NaN gets
 * weights of NaN, so that the fault shows in its results. */
void ps_routing_make(const ps_routing *routing, const ps_shape *shape, const float *logits,
                     uint32_t n_rows);

static inline uint32_t ps_routing_first(const ps_routing *routing, uint32_t expert)
{
    return expert ? routing->ends[expert - 1] : 0;
}

static inline uint32_t ps_routing_count(const ps_routing *routing, uint32_t expert)
{
    return routing->ends[expert] - ps_routing_first(routing, expert);
}
