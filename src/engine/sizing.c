#include "engine/sizing.h"

#include <stdlib.h>

#include "engine/carry.h"
#include "engine/kv.h"

/* Attention is a fraction of an FFN's size, and the output is sliced to fit beside FFNs. */
static const uint32_t lanes[PS_BLOCKS] = {
    [PS_BLOCK_FFN] = 0,
    [PS_BLOCK_OUTPUT] = 0,
    [PS_BLOCK_ATTENTION] = 1,
};

static void size_units(ps_sizing *sizing, ps_op_limits *limits, const ps_model *model)
{
    for (uint32_t i = 0; i < model->n_units; i++) {
        const ps_unit *unit = &model->units[i];
        sizing->units[i] = (ps_unit_size){
            .bytes = unit->image.bytes,
            .span = unit->image.span,
            .n_products = unit->n_products,
            .layer = unit->layer,
            .lane = lanes[unit->block],
            .attends = unit->block == PS_BLOCK_ATTENTION,
        };
        for (ps_role role = 0; role < PS_ROLES; role++) {
            limits->n_in = PS_MAX(limits->n_in, unit->weights[role].n_in);
            limits->n_out = PS_MAX(limits->n_out, unit->weights[role].n_out);
        }
    }
}

void ps_sizing_carve(const ps_sizing *sizing, const ps_shape *shape, ps_tier tier,
                     uint32_t pass_rows, ps_activations *activations, ps_arena *arena)
{
    ps_workload workload = sizing->workload;
    workload.tile_rows = sizing->op_limits[tier].n_rows;
    if (workload.tile_rows)
        ps_activations_carve(activations, arena, shape, &workload, pass_rows);
    else
        ps_exchange_carve(&activations->exchange, arena, shape, &workload, pass_rows);
}

/* A line that bounds the carved size. At this many rows no buffer needs padding; at other counts
 * each of those that grow with the rows may. */
static void size_activations(ps_sizing *sizing, const ps_shape *shape, ps_tier tier)
{
    enum { ROWS = PS_ARENA_ALIGNMENT, GROWING_BUFFERS = 5 };
    ps_activations unused;
    ps_arena empty = {0};
    ps_arena full = {0};
    ps_sizing_carve(sizing, shape, tier, 0, &unused, &empty);
    ps_sizing_carve(sizing, shape, tier, ROWS, &unused, &full);
    sizing->sizes.activation_bytes[tier] =
        empty.used + (size_t)GROWING_BUFFERS * PS_ARENA_ALIGNMENT;
    sizing->sizes.activation_bytes_per_row[tier] = (full.used - empty.used) / ROWS;
}

static void size_side(ps_sizing *sizing, const ps_device *device, ps_op_limits limits)
{
    const ps_tier tier = device->is_host ? PS_RAM : PS_VRAM;
    sizing->op_limits[tier] = limits;
    sizing->sizes.workspace_bytes[tier] += device->api->workspace_bytes(device, &limits);
}

ps_status ps_sizing_create(ps_sizing **out, const ps_sizing_request *request, ps_error *err)
{
    const ps_model *model = request->model;
    ps_sizing *sizing = *out = calloc(1, sizeof *sizing + model->n_units * sizeof *sizing->units);
    if (!sizing)
        return ps_fail_memory(err, "the plan");
    const ps_shape *shape = &model->shape;

    /* Never from a budget: the tile picks the kernels, and budgets must not change the bits. */
    const bool offloads = request->cpu && request->mode == PS_MODE_OFFLOAD;
    const uint32_t usual_rows = offloads ? PS_CPU_TILE_ROWS : request->device->tile_rows;
    ps_workload workload = request->workload;
    workload.tile_rows =
        PS_MIN(workload.tile_rows ? workload.tile_rows : usual_rows, workload.rows);
    sizing->workload = workload;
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
        .row_bytes = shape->dims[PS_DIM_WIDTH] * sizeof(float),
        .workspace_bytes = {[PS_RAM] = request->held_bytes},
        .tile_rows = workload.tile_rows,
        .max_rows = workload.rows,
    };
    if (!request->device->is_host)
        sizing->bounce_bytes = ps_carry_bounce_bytes(shape->dims[PS_DIM_VOCAB]);
    sizing->sizes.workspace_bytes[PS_RAM] += sizing->bounce_bytes;
    ps_op_limits limits = {
        .n_rows = workload.tile_rows,
        .n_heads = shape->n_heads,
        .n_kv_heads = shape->n_kv_heads,
        .head_size = shape->dims[PS_DIM_HEAD],
        .n_slots = workload.context,
    };
    size_units(sizing, &limits, model);
    size_side(sizing, request->device, limits);
    limits.n_rows = offloads ? limits.n_rows : PS_MIN(limits.n_rows, PS_CPU_TILE_ROWS);
    limits.n_slots = 1; /* beside a GPU it never attends */
    if (request->cpu)
        size_side(sizing, request->cpu, limits);
    for (ps_tier tier = request->device->is_host ? PS_RAM : PS_VRAM; tier < PS_DISK; tier++)
        size_activations(sizing, shape, tier);
    return PS_OK;
}
