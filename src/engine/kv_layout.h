/* How one layer's memory of its sequences is laid out, for each thing that a layer may keep. */
#pragma once

#include "engine/row.h"
#include "model/shape.h"
#include "plan/plan.h"

/* Like items, one after another. */
typedef struct {
    size_t item_bytes;
    uint64_t n_items;
} ps_kv_region;

/* Pages or states, and then the notes of trees. */
enum { PS_REGION_MAIN, PS_REGION_NOTES, PS_REGIONS };

ps_kv_region ps_kv_region_of(const ps_shape *shape, const ps_workload *workload,
                             ps_cache_kind cache_kind, size_t region);

ps_kv_size ps_kv_size_of(const ps_shape *shape, const ps_workload *workload,
                         ps_cache_kind cache_kind);

static inline size_t ps_kv_page_bytes(const ps_shape *shape, ps_kv_types types)
{
    return PS_KV_PAGE_BYTES(types, 1, shape->dims[PS_DIM_KEYS]);
}

/* The pages of a window's ring: the window and a tree after it, wherever they begin. */
static inline uint32_t ps_window_pages(const ps_shape *shape, const ps_workload *workload)
{
    return PS_MIN(ps_pages_for(shape->window + ps_branches_per_slot(workload) - 1) + 1,
                  ps_pages_for(ps_most_slots(workload)));
}
