#include "plan/sizing.h"

#include <stdlib.h>

#include "prefetch/link.h"

static ps_unit_size size_unit(const ps_unit *unit, const ps_shape *shape)
{
    ps_unit_size size = {
        .bytes = unit->target_unit ? unit->tensors->weight.bytes : unit->image.bytes,
        .span = unit->image.span,
        .n_macs = unit->n_macs,
        .layer = unit->layer,
        /* Attention is a fraction of an FFN's size, and the output is sliced to fit beside FFNs. */
        .lane = unit->cache || unit->block == PS_BLOCK_JOIN,
        .cache = unit->cache,
    };
    if (unit->experts)
        size.experts = (ps_experts_size){shape->n_experts, shape->n_used, unit->experts->bytes,
                                         unit->expert_span, ps_expert_macs(unit->experts)};
    return size;
}

ps_status ps_footprint_create(ps_footprint *footprint, const ps_model *model, ps_error *err)
{
    *footprint = (ps_footprint){
        .shape = &model->shape,
        .units = calloc(model->n_units, sizeof *footprint->units),
        .n_units = model->n_units,
        .table_bytes = model->token_table.bytes + model->position_table.bytes,
        .constant_bytes = model->constant_bytes,
        .header_bytes = model->shape.is_mtp ? 0 : model->gguf->memory_bytes,
        .most_in = model->shape.largest.n_ff_exp,
        .most_out = model->shape.largest.n_ff_exp,
        .has_halves = ps_mix_has_halves(&model->mix),
    };
    if (!footprint->units)
        return ps_fail_memory(err, "the plan");
    for (uint32_t i = 0; i < model->n_units; i++) {
        const ps_unit *unit = &model->units[i];
        footprint->units[i] = size_unit(unit, &model->shape);
        for (const ps_tensor *t = unit->tensors; t < unit->tensors + unit->n_tensors; t++) {
            if (ps_roles[t->role].is_constant)
                continue;
            footprint->most_in = PS_MAX(footprint->most_in, t->weight.n_in);
            footprint->most_out = PS_MAX(footprint->most_out, t->weight.n_out);
        }
    }
    return PS_OK;
}

/* A state counts as one slot, which is read and written. */
static ps_kv_size size_cache(const ps_cache_shape *cache, const ps_workload *workload)
{
    const bool is_state = cache->kind == PS_CACHE_STATE;
    double bytes = 0; /* a header can ask for more than 64 bits hold */
    for (ps_region region = 0; region < PS_REGIONS; region++)
        bytes += (double)ps_region_item_bytes(cache, workload, region) *
                 (double)ps_region_items(workload, region);
    return (ps_kv_size){
        .bytes = (uint64_t)PS_MIN(bytes, 0x1p48),
        .slot_bytes = is_state
                          ? 2 * cache->state_floats * sizeof(float)
                          : ps_kv_page_bytes(cache->n_keys, workload->kv_types) / PS_PAGE_SLOTS,
        .slot_macs = cache->slot_macs,
        .most_slots = is_state ? 1 : cache->window,
        .kind = cache->kind,
    };
}

static ps_op_limits limit_ops(const ps_sizing *sizing, const ps_footprint *model, ps_executor_id id)
{
    const ps_shape *shape = model->shape;
    ps_op_limits limits = {
        .n_rows = ps_round_rows(shape, sizing->duties[id].scratch_rows),
        .n_in = model->most_in,
        .n_out = model->most_out,
        .n_heads = shape->largest.n_heads,
        .n_kv_heads = shape->largest.n_kv_heads,
        .head_size = shape->largest.head_size,
        .n_slots = ps_most_slots(&sizing->workload),
        .delta = shape->largest.delta,
        .lacks_halves = !model->has_halves,
    };
    if (id == PS_GPU) {
        limits.n_expert_rows =
            ps_routed_round_picks(shape, &sizing->workload, sizing->workload.ubatch_rows);
        limits.n_expert_in = PS_MAX(shape->n_embd, shape->largest.n_ff_exp);
        limits.n_routed_rows = limits.n_expert_rows ? ps_moe_pass_rows(&sizing->sizes) : 0;
    }
    return limits;
}

static void cover(ps_op_limits *limits, const ps_op_limits *other)
{
#define COVER(field) limits->field = PS_MAX(limits->field, other->field)
    COVER(n_rows), COVER(n_in), COVER(n_out), COVER(n_slots);
    COVER(n_heads), COVER(n_kv_heads), COVER(head_size);
    COVER(delta.n_key_heads), COVER(delta.n_heads), COVER(delta.head_size), COVER(delta.n_taps);
    COVER(n_expert_rows), COVER(n_expert_in), COVER(n_routed_rows);
    limits->lacks_halves &= other->lacks_halves;
}

static void size_executor(ps_sizing *sizing, const ps_sizing_request *request, ps_executor_id id)
{
    const ps_device *device = request->devices[id];
    const ps_tier tier = ps_tier_of(id);
    ps_op_limits *limits = &sizing->op_limits[id];
    uint64_t *bytes = &sizing->sizes.workspace_bytes[tier];
    *bytes += ps_round_up(request->model->constant_bytes, PS_PAGE_BYTES);
    ps_activations_size(&sizing->sizes.activation_bytes[tier],
                        &sizing->sizes.activation_bytes_per_row[tier], request->model->shape,
                        &sizing->workload, sizing->duties[id]);
    if (request->target)
        *limits = request->target->op_limits[id];
    if (!sizing->duties[id].scratch_rows)
        return;
    const size_t shared_bytes = request->target ? device->api->workspace_bytes(device, limits) : 0;
    *limits = limit_ops(sizing, request->model, id);
    if (request->target)
        cover(limits, &request->target->op_limits[id]);
    *bytes += device->api->workspace_bytes(device, limits) - shared_bytes;
}

ps_status ps_sizing_make(ps_sizing *sizing, const ps_sizing_request *request, ps_error *err)
{
    const ps_footprint *model = request->model;
    const ps_shape *shape = model->shape;
    ps_workload workload = request->workload;
    if ((workload.kv_types.keys == PS_Q8_0 || workload.kv_types.values == PS_Q8_0) &&
        shape->odd_head_size)
        return ps_fail(err, PS_UNSUPPORTED,
                       "KV in q8_0 needs heads of a multiple of %u values, and this model's have "
                       "%u; leave out params.key_type and params.value_type",
                       PS_KV_BLOCK, shape->odd_head_size);

    /* Never from a budget: the micro-batch picks the kernels, and budgets must not change bits. */
    const ps_executor_id main = request->devices[PS_GPU] ? PS_GPU : PS_CPU;
    const bool offloads = main == PS_GPU && request->mode == PS_MODE_OFFLOAD;
    const uint32_t usual_rows = offloads ? PS_CPU_UBATCH_ROWS : request->devices[main]->ubatch_rows;
    const uint32_t n_rows = workload.ubatch_rows =
        PS_MIN(workload.ubatch_rows ? workload.ubatch_rows : usual_rows, workload.rows);
    *sizing = (ps_sizing){workload, .duties[PS_CPU].is_cpu = true};
    if (main == PS_GPU && request->mode != PS_MODE_STREAM)
        sizing->duties[PS_CPU].scratch_rows =
            offloads ? n_rows : PS_MIN(n_rows, PS_CPU_UBATCH_ROWS);
    sizing->duties[main].scratch_rows = n_rows;
    sizing->duties[main].is_main = true;
    if (main == PS_GPU && !request->target)
        sizing->bounce_bytes = ps_link_bounce_bytes(shape->n_vocab);

    sizing->sizes = (ps_sizes){
        .units = model->units,
        .n_units = model->n_units,
        .n_layers = shape->n_layers,
        .table_bytes = model->table_bytes,
        .n_state_slots = workload.n_state_slots,
        .n_checkpoints = workload.n_checkpoints,
        .n_branches = ps_branches_per_slot(&workload),
        .row_bytes = shape->n_embd * sizeof(float),
        .workspace_bytes[PS_RAM] =
            request->held_bytes + model->header_bytes + sizing->bounce_bytes +
            ps_expert_cache_table_bytes(shape->n_all_experts) +
            shape->n_all_experts * (sizeof(ps_expert) + PS_EXPERT_TABLE_BYTES),
        .ubatch_bytes = ps_ubatch_bytes(shape, n_rows),
        .ubatch_rows = n_rows,
        .min_rows = PS_MAX(workload.transient_rows, workload.tree_rows + 1),
        .max_rows = workload.rows,
        .keeps_output = workload.defers_logits || workload.gives_hidden,
    };
    for (size_t i = 0; i < PS_MAX_CACHES; i++)
        sizing->sizes.kv_sizes[i] = size_cache(&shape->caches[i], &workload);
    for (ps_executor_id id = 0; id < PS_EXECUTORS; id++)
        if (request->devices[id])
            size_executor(sizing, request, id);
    return PS_OK;
}
