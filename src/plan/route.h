/* Where each unit of a pass runs. */
#pragma once

#include "plan/plan.h"

enum { PS_SHARES = 16 };

/* How one pass divides the weights that are not in VRAM. */
typedef struct {
    bool uses_link; /* if not, guests run on the GPU, and all the others on the CPU */
    /* With the link: of every PS_SHARES units at home in RAM, those that the CPU takes. They are
     * evenly spread, so that the link brings the next while the CPU works. */
    uint32_t cpu_shares;
    bool borrows;     /* with the link: lenders cross it too, and tiles have their room */
    bool cpu_attends; /* to KV that lives in RAM; if not, that crosses the link */
} ps_split;

typedef enum { PS_IN_VRAM, PS_OVER_LINK, PS_ON_CPU } ps_route;

static inline ps_route ps_route_of(const ps_place *place, ps_split split)
{
    if (place->is_lender)
        return split.borrows ? PS_OVER_LINK : PS_IN_VRAM;
    if (place->home == PS_VRAM || (place->is_guest && !split.uses_link))
        return PS_IN_VRAM;
    if (!split.uses_link)
        return PS_ON_CPU;
    const uint32_t owed = place->rank * split.cpu_shares % PS_SHARES + split.cpu_shares;
    return place->home == PS_RAM && owed >= PS_SHARES ? PS_ON_CPU : PS_OVER_LINK;
}

static inline uint32_t ps_split_near_tiles(const ps_plan *plan, ps_split split)
{
    return split.borrows ? plan->borrowed_tiles : plan->own_tiles;
}

/* Of a pass's tiles, those that stay on the GPU throughout. The rest take turns in its berths. */
static inline uint32_t ps_settled_tiles(uint32_t n_tiles, uint32_t near_tiles)
{
    if (n_tiles <= near_tiles)
        return n_tiles;
    return near_tiles > PS_TILE_BERTHS ? near_tiles - PS_TILE_BERTHS : 0;
}

/* Whether the unit comes through a ring. */
static inline bool ps_route_travels(const ps_place *place, ps_route route)
{
    return route == PS_OVER_LINK || (route == PS_ON_CPU && place->home == PS_DISK);
}
