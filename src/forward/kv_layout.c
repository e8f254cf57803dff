#include "forward/kv_layout.h"

uint64_t ps_region_items(const ps_workload *workload, ps_region region)
{
    const uint64_t counts[PS_REGIONS] = {
        [PS_REGION_INDEX] = workload->n_kv_pages,
        [PS_REGION_PAGES] = workload->n_kv_pages,
        [PS_REGION_STATES] = ps_cached_states(workload),
        [PS_REGION_NOTES] = (uint64_t)workload->n_state_slots * ps_branches_per_slot(workload),
    };
    return counts[region];
}

uint64_t ps_region_item_bytes(const ps_cache_shape *cache, const ps_workload *workload,
                              ps_region region)
{
    const uint64_t page_bytes =
        ps_kv_page_bytes(cache->n_keys, cache->n_values, workload->kv_types);
    const uint64_t n_ring_pages = cache->window ? ps_window_pages(cache->window, workload) : 0;
    const uint64_t bytes[PS_REGIONS] = {
        [PS_REGION_INDEX] = ps_index_page_bytes(cache->n_index_keys),
        [PS_REGION_PAGES] = cache->window ? 0 : page_bytes,
        [PS_REGION_STATES] = n_ring_pages * page_bytes + cache->state_floats * sizeof(float),
        [PS_REGION_NOTES] = cache->note_floats * sizeof(float),
    };
    return bytes[region];
}
