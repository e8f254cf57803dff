#include "engine/sizing.h"

#include <stdlib.h>

#include "engine/activations.h"
#include "engine/kv.h"

/* Attention is a fraction of an FFN's size, and the output is sliced to fit beside FFNs. */
static const uint32_t lanes[PS_BLOCKS] = {
    [PS_BLOCK_FFN] = 0,
    [PS_BLOCK_OUTPUT] = 0,
    [PS_BLOCK_ATTENTION] = 1,
};

static void size_units(ps_sizing *sizing, const ps_model *model)
{
    ps_op_limits *limits = &sizing->op_limits;
    for (uint32_t i = 0; i < model->n_units; i++) {
        const ps_unit *unit = &model->units[i];
        sizing->units[i] = (ps_unit_size){unit->image.bytes, unit->image.span, unit->n_products,
                                          unit->layer, lanes[unit->block]};
        for (ps_role role = 0; role < PS_ROLES; role++) {
            limits->n_in = PS_MAX(limits->n_in, unit->weights[role].n_in);
            limits->n_out = PS_MAX(limits->n_out, unit->weights[role].n_out);
        }
    }
}

static size_t activation_bytes(const ps_shape *shape, const ps_workload *workload, bool on_device,
                               uint32_t pass_rows)
{
    ps_arena arena = {0};
    ps_activations unused;
    if (on_device)
        ps_activations_carve(&unused, &arena, shape, workload, pass_rows);
    else
        ps_exchange_carve(&unused.exchange, &arena, shape, workload, pass_rows);
    return arena.used;
}

/* A line that bounds the carved size. At this many rows no buffer needs padding; at other counts
 * each of those that grow with the rows may. */
static void size_activations(ps_sizing *sizing, const ps_shape *shape, ps_tier tier, bool on_device)
{
    enum { ROWS = PS_ARENA_ALIGNMENT, GROWING_BUFFERS = 5 };
    const size_t empty = activation_bytes(shape, &sizing->workload, on_device, 0);
    const size_t full = activation_bytes(shape, &sizing->workload, on_device, ROWS);
    sizing->sizes.activation_bytes[tier] = empty + (size_t)GROWING_BUFFERS * PS_ARENA_ALIGNMENT;
    sizing->sizes.activation_bytes_per_row[tier] = (full - empty) / ROWS;
}

ps_status ps_sizing_create(ps_sizing **out, const ps_model *model, const ps_device *device,
                           ps_workload workload, size_t held_bytes, ps_error *err)
{
    ps_sizing *sizing = *out = calloc(1, sizeof *sizing + model->n_units * sizeof *sizing->units);
    if (!sizing)
        return ps_fail_memory(err, "the plan");
    const ps_shape *shape = &model->shape;

    /* Never from a budget: the tile picks the kernels, and budgets must not change the bits. */
    workload.tile_rows =
        PS_MIN(workload.tile_rows ? workload.tile_rows : device->tile_rows, workload.rows);
    sizing->workload = workload;
    sizing->op_limits = (ps_op_limits){
        .n_rows = workload.tile_rows,
        .n_heads = shape->n_heads,
        .n_kv_heads = shape->n_kv_heads,
        .head_size = shape->dims[PS_DIM_HEAD],
        .n_slots = workload.context,
    };
    size_units(sizing, model);
    sizing->kv_values = ps_kv_pages_needed(workload.n_sequences, workload.context) * PS_PAGE_SLOTS *
                        shape->dims[PS_DIM_KEYS];

    const uint64_t n_kv_arrays = (uint64_t)2 * shape->n_layers;
    sizing->sizes = (ps_sizes){
        .units = sizing->units,
        .n_units = model->n_units,
        .n_layers = shape->n_layers,
        .table_bytes = model->token_table.bytes + model->position_table.bytes,
        .kv_bytes = n_kv_arrays * sizing->kv_values * sizeof(ps_f16),
        .kv_slot_bytes = n_kv_arrays * shape->dims[PS_DIM_KEYS] * sizeof(ps_f16),
        .kv_slot_products = n_kv_arrays * shape->dims[PS_DIM_QUERIES],
        .workspace_bytes = {[PS_RAM] = held_bytes},
        .tile_rows = workload.tile_rows,
        .max_rows = workload.rows,
    };
    const ps_tier near = device->is_host ? PS_RAM : PS_VRAM;
    sizing->sizes.workspace_bytes[near] += device->api->workspace_bytes(device, &sizing->op_limits);
    size_activations(sizing, shape, near, true);
    if (near == PS_VRAM)
        size_activations(sizing, shape, PS_RAM, false);
    return PS_OK;
}
