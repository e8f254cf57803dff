#include "engine/kept.h"

ps_shelf ps_kept_shelf(const ps_shape *shape, const ps_workload *workload, ps_keeping keeps,
                       size_t shelf)
{
    const size_t page_bytes = ps_kv_page_bytes(shape, workload->kv_types);
    const uint32_t n_states = ps_kept_states(workload);
    const uint64_t n_notes = (uint64_t)workload->n_seats * ps_seat_branches(workload);
    const ps_shelf shelves[PS_KEEPINGS][PS_SHELVES] = {
        [PS_KEEPS_ALL] = {{page_bytes, workload->kept_pages}},
        [PS_KEEPS_WINDOW] = {{page_bytes * ps_window_pages(shape, workload),
                              shape->window ? n_states : 0}},
        [PS_KEEPS_STATE] = {{sizeof(float) * PS_DELTA_STATE_FLOATS(shape->delta), n_states},
                            {sizeof(float) * PS_DELTA_NOTE_FLOATS(shape->delta), n_notes}},
    };
    return shelves[keeps][shelf];
}

/* A state counts as one slot, which is read and written, and has three products with each row. */
ps_kept_size ps_kept_size_of(const ps_shape *shape, const ps_workload *workload, ps_keeping keeps)
{
    const uint64_t slot_bytes = ps_kv_page_bytes(shape, workload->kv_types) / PS_PAGE_SLOTS;
    const uint64_t slot_products = (uint64_t)2 * shape->dims[PS_DIM_QUERIES];
    const ps_kept_size sizes[PS_KEEPINGS] = {
        [PS_KEEPS_ALL] = {0, slot_bytes, slot_products, 0},
        [PS_KEEPS_WINDOW] = {0, slot_bytes, slot_products, shape->window},
        [PS_KEEPS_STATE] = {0, 2 * sizeof(float) * PS_DELTA_STATE_FLOATS(shape->delta),
                            3 * PS_DELTA_MATRIX_FLOATS(shape->delta), 1},
    };
    ps_kept_size size = sizes[keeps];
    for (size_t i = 0; i < PS_SHELVES; i++) {
        const ps_shelf shelf = ps_kept_shelf(shape, workload, keeps, i);
        size.bytes += shelf.item_bytes * shelf.n_items;
    }
    return size;
}
