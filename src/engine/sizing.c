#include "engine/sizing.h"

#include <stdlib.h>

#include "engine/moe.h"

/* Attention is a fraction of an FFN's size, and the output is sliced to fit beside FFNs. */
static const uint32_t lanes[PS_BLOCKS] = {
    [PS_BLOCK_FFN] = 0,   [PS_BLOCK_OUTPUT] = 0, [PS_BLOCK_ATTENTION] = 1,
    [PS_BLOCK_DELTA] = 1, [PS_BLOCK_JOIN] = 1,
};

ps_unit_size ps_unit_size_of(const ps_unit *unit, const ps_shape *shape)
{
    ps_unit_size size = {
        .bytes = unit->borrowed ? unit->weights[PS_OUTPUT].bytes : unit->image.bytes,
        .span = unit->image.span,
        .n_macs = unit->n_macs,
        .layer = unit->layer,
        .lane = lanes[unit->block],
        .cache_kind = unit->cache_kind,
    };
    if (unit->experts)
        size.experts =
            (ps_experts_size){shape->dims[PS_DIM_EXPERTS], shape->n_used, unit->experts->bytes,
                              unit->expert_span, ps_expert_macs(shape)};
    return size;
}

static void size_units(ps_sizing *sizing, ps_op_limits *limits, const ps_model *model)
{
    limits->n_in = limits->n_out = model->shape.dims[PS_DIM_FF]; /* an expert's */
    for (uint32_t i = 0; i < model->n_units; i++) {
        const ps_unit *unit = &model->units[i];
        sizing->units[i] = ps_unit_size_of(unit, &model->shape);
        for (ps_role role = 0; role < PS_ROLES; role++) {
            if (ps_roles[role].is_constant)
                continue;
            limits->n_in = PS_MAX(limits->n_in, unit->weights[role].n_in);
            limits->n_out = PS_MAX(limits->n_out, unit->weights[role].n_out);
        }
    }
}

static ps_status check_kv_types(const ps_shape *shape, ps_kv_types types, ps_error *err)
{
    const uint32_t block = ps_quant_find(PS_Q8_0)->block_values;
    if ((types.keys == PS_Q8_0 || types.values == PS_Q8_0) && shape->dims[PS_DIM_HEAD] % block)
        return ps_fail(err, PS_UNSUPPORTED,
                       "KV in q8_0 needs heads of a multiple of %u values, and this model's have "
                       "%u; leave out params.key_type and params.value_type",
                       block, shape->dims[PS_DIM_HEAD]);
    return PS_OK;
}

void ps_sizing_limit_routing(ps_op_limits *limits, const ps_shape *shape,
                             const ps_workload *workload, const ps_sizes *sizes)
{
    limits->n_expert_rows = ps_routed_round_picks(shape, workload, sizes->ubatch_rows);
    limits->n_expert_in = PS_MAX(shape->dims[PS_DIM_EMBD], shape->dims[PS_DIM_FF]);
    limits->n_routed_rows = limits->n_expert_rows ? ps_moe_pass_rows(sizes) : 0;
}

static void size_side(ps_sizing *sizing, const ps_shape *shape, const ps_device *device,
                      ps_op_limits limits)
{
    const ps_tier tier = device->is_host ? PS_RAM : PS_VRAM;
    sizing->scratch_rows[tier] = limits.n_rows;
    limits.n_rows = ps_round_rows(shape, limits.n_rows);
    if (!device->is_host)
        ps_sizing_limit_routing(&limits, shape, &sizing->workload, &sizing->sizes);
    sizing->op_limits[tier] = limits;
    sizing->sizes.workspace_bytes[tier] += device->api->workspace_bytes(device, &limits);
}

ps_status ps_sizing_create(ps_sizing **out, const ps_sizing_request *request, ps_error *err)
{
    const ps_model *model = request->model;
    *out = NULL;
    PS_TRY(check_kv_types(&model->shape, request->workload.kv_types, err));
    ps_sizing *sizing = *out = calloc(1, sizeof *sizing + model->n_units * sizeof *sizing->units);
    if (!sizing)
        return ps_fail_memory(err, "the plan");
    const ps_shape *shape = &model->shape;

    /* Never from a budget: the micro-batch picks the kernels, and budgets must not change the bits.
     */
    const bool offloads = request->cpu && request->mode == PS_MODE_OFFLOAD;
    const uint32_t usual_rows = offloads ? PS_CPU_UBATCH_ROWS : request->device->ubatch_rows;
    ps_workload workload = request->workload;
    workload.ubatch_rows =
        PS_MIN(workload.ubatch_rows ? workload.ubatch_rows : usual_rows, workload.rows);
    sizing->workload = workload;
    sizing->device_tier = request->device->is_host ? PS_RAM : PS_VRAM;

    sizing->sizes = (ps_sizes){
        .units = sizing->units,
        .n_units = model->n_units,
        .n_layers = shape->n_layers,
        .table_bytes = model->token_table.bytes + model->position_table.bytes,
        .n_state_slots = workload.n_state_slots,
        .n_checkpoints = workload.n_checkpoints,
        .n_branches = ps_branches_per_slot(&workload),
        .row_bytes = shape->dims[PS_DIM_EMBD] * sizeof(float),
        .workspace_bytes = {[PS_RAM] = request->held_bytes +
                                       ps_moe_table_bytes(ps_model_count_experts(model))},
        .ubatch_bytes = ps_ubatch_bytes(shape, workload.ubatch_rows),
        .ubatch_rows = workload.ubatch_rows,
        .min_rows = PS_MAX(workload.transient_rows, workload.tree_rows + 1),
        .keeps_output = workload.defers_logits || workload.gives_hidden,
        .max_rows = workload.rows,
    };
    for (ps_cache_kind cache_kind = 0; cache_kind < PS_CACHE_KINDS; cache_kind++)
        sizing->sizes.kv_sizes[cache_kind] = ps_kv_size_of(shape, &workload, cache_kind);
    for (ps_tier tier = sizing->device_tier; tier < PS_DISK; tier++)
        sizing->sizes.workspace_bytes[tier] += ps_round_up(model->constant_bytes, PS_PAGE_BYTES);
    if (!request->device->is_host)
        sizing->bounce_bytes = ps_link_bounce_bytes(shape->dims[PS_DIM_VOCAB]);
    sizing->sizes.workspace_bytes[PS_RAM] += sizing->bounce_bytes;
    ps_op_limits limits = {
        .n_rows = workload.ubatch_rows,
        .n_heads = shape->n_heads,
        .n_kv_heads = shape->n_kv_heads,
        .head_size = shape->dims[PS_DIM_HEAD],
        .n_slots = ps_most_slots(&workload),
        .delta = shape->delta,
        .lacks_halves = !ps_mix_has_halves(&model->mix),
    };
    size_units(sizing, &limits, model);
    size_side(sizing, shape, request->device, limits);
    limits.n_rows = offloads ? limits.n_rows : PS_MIN(limits.n_rows, PS_CPU_UBATCH_ROWS);
    if (request->cpu)
        size_side(sizing, shape, request->cpu, limits);
    for (ps_tier tier = sizing->device_tier; tier < PS_DISK; tier++)
        ps_activations_size(&sizing->sizes, tier, shape, &workload, ps_sizing_duty(sizing, tier));
    return PS_OK;
}
