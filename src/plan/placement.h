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
    bool
        evicts; /* with the link: evictable units cross it too, and micro-batches have their room */
    bool cpu_attends; /* to KV that lives in RAM; if not, that crosses the link */
} ps_split;

typedef enum { PS_IN_VRAM, PS_OVER_LINK, PS_ON_CPU } ps_placement;

static inline ps_placement ps_placement_of(const ps_place *place, ps_split split)
{
    if (place->is_evictable)
        return split.evicts ? PS_OVER_LINK : PS_IN_VRAM;
    if (place->home == PS_VRAM || (place->is_ring_resident && !split.uses_link))
        return PS_IN_VRAM;
    if (!split.uses_link)
        return PS_ON_CPU;
    const uint32_t owed = place->rank * split.cpu_shares % PS_SHARES + split.cpu_shares;
    return place->home == PS_RAM && owed >= PS_SHARES ? PS_ON_CPU : PS_OVER_LINK;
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

/* Whether the unit comes through a ring. */
static inline bool ps_placement_streams(const ps_place *place, ps_placement placement)
{
    return placement == PS_OVER_LINK || (placement == PS_ON_CPU && place->home == PS_DISK);
}
