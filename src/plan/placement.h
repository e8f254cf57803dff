/* Where each unit of a pass runs. */
#pragma once

#include "plan/plan.h"

enum { PS_SHARES = 16 };

/* How one pass divides the weights that are not in VRAM. */
typedef struct {
    bool uses_link; /* if not, ring residents run on the GPU, and all the others on the CPU */
    /* With the link: of every PS_SHARES units at home in RAM, those that the CPU takes. They are
     * evenly spread, so that the link brings the next while the CPU works. */
    uint32_t cpu_shares;
    bool evicts; /* with the link: evictable units cross it too, and activations get their room */
    bool cpu_attends; /* to KV that lives in RAM; if not, that crosses the link */
} ps_split;

/* Where a unit's weights are in one pass, and what computes with them. */
typedef struct {
    ps_tier tier;
    ps_executor_id executor;
} ps_placement;

static inline ps_placement ps_placement_of(const ps_place *place, ps_split split)
{
    if (place->is_evictable)
        return (ps_placement){split.evicts ? place->home : PS_VRAM, PS_GPU};
    if (place->home == PS_VRAM || (place->is_ring_resident && !split.uses_link))
        return (ps_placement){PS_VRAM, PS_GPU};
    const uint32_t owed = place->rank * split.cpu_shares % PS_SHARES + split.cpu_shares;
    const bool stays = !split.uses_link || (place->home == PS_RAM && owed >= PS_SHARES);
    return (ps_placement){place->home, stays ? PS_CPU : PS_GPU};
}

/* Whether the weights come through a ring. */
static inline bool ps_placement_streams(ps_placement placement)
{
    return placement.tier != ps_tier_of(placement.executor);
}

static inline uint32_t ps_split_near_ubatches(const ps_plan *plan, ps_split split)
{
    return split.evicts ? plan->max_ubatches : plan->own_ubatches;
}

/* Of a pass's micro-batches, those that stay on the GPU throughout. The rest take turns in its
 * staging slots. */
static inline uint32_t ps_settled_ubatches(uint32_t n_ubatches, uint32_t near_ubatches)
{
    if (n_ubatches <= near_ubatches)
        return n_ubatches;
    return near_ubatches > PS_UBATCH_STAGING_SLOTS ? near_ubatches - PS_UBATCH_STAGING_SLOTS : 0;
}
