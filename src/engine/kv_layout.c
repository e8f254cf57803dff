#include "engine/kv_layout.h"

ps_kv_region ps_kv_region_of(const ps_shape *shape, const ps_workload *workload,
                             ps_cache_kind cache_kind, size_t region)
{
    const size_t page_bytes = ps_kv_page_bytes(shape, workload->kv_types);
    const uint32_t n_states = ps_cached_states(workload);
    const uint64_t n_notes = (uint64_t)workload->n_state_slots * ps_branches_per_slot(workload);
    const ps_kv_region regions[PS_CACHE_KINDS][PS_REGIONS] = {
        [PS_CACHE_FULL] = {{page_bytes, workload->n_kv_pages}},
        [PS_CACHE_WINDOW] = {{page_bytes * ps_window_pages(shape, workload),
                              shape->window ? n_states : 0}},
        [PS_CACHE_STATE] = {{sizeof(float) * PS_DELTA_STATE_FLOATS(shape->delta), n_states},
                            {sizeof(float) * PS_DELTA_NOTE_FLOATS(shape->delta), n_notes}},
    };
    return regions[cache_kind][region];
}

/* A state counts as one slot, which is read and written, and has three products with each row. */
ps_kv_size ps_kv_size_of(const ps_shape *shape, const ps_workload *workload,
                         ps_cache_kind cache_kind)
{
    const uint64_t slot_bytes = ps_kv_page_bytes(shape, workload->kv_types) / PS_PAGE_SLOTS;
    const uint64_t slot_macs = (uint64_t)2 * shape->dims[PS_DIM_QUERIES];
    const ps_kv_size sizes[PS_CACHE_KINDS] = {
        [PS_CACHE_FULL] = {0, slot_bytes, slot_macs, 0},
        [PS_CACHE_WINDOW] = {0, slot_bytes, slot_macs, shape->window},
        [PS_CACHE_STATE] = {0, 2 * sizeof(float) * PS_DELTA_STATE_FLOATS(shape->delta),
                            3 * PS_DELTA_MATRIX_FLOATS(shape->delta), 1},
    };
    ps_kv_size size = sizes[cache_kind];
    for (size_t i = 0; i < PS_REGIONS; i++) {
        const ps_kv_region region = ps_kv_region_of(shape, workload, cache_kind, i);
        size.bytes += region.item_bytes * region.n_items;
    }
    return size;
}
