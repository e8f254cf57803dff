#include "model/units.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/arena.h"

/* Slices of the output matrix begin at multiples of this, which suits every kernel's micro-batches.
 */
enum { SLICE_STEP = 64 };

static ps_status bind(ps_binder *b, ps_weight *out, const char *prefix, const char *name,
                      const char *suffix, uint32_t n_in, uint32_t n_out)
{
    return ps_binder_find(b, out, prefix, name, suffix,
                          (ps_tensor_shape){n_in, n_out, .n_stacked = 1});
}

/* Tensors that hold all the rows of one role, then all of the next. */
typedef struct {
    const char *name;
    size_t n_roles;
    ps_role roles[3];
} merger;

static const merger mergers[] = {
    {"attn_qkv", 3, {PS_ATTN_Q, PS_ATTN_K, PS_ATTN_V}},
    {"attn_qkv_gate", 2, {PS_DELTA_IN, PS_DELTA_GATE}},
    {"ssm_beta_alpha", 2, {PS_DELTA_BETA, PS_DELTA_ALPHA}},
};

static ps_status bind_merged(ps_binder *b, ps_weight *by_role, const merger *m, const char *prefix,
                             const char *suffix, uint32_t n_in)
{
    const uint32_t *dims = b->model->shape.dims;
    uint32_t starts[PS_COUNT(m->roles) + 1] = {0};
    for (size_t i = 0; i < m->n_roles; i++)
        starts[i + 1] = starts[i] + dims[ps_roles[m->roles[i]].n_out];
    ps_weight whole = {0};
    PS_TRY(bind(b, &whole, prefix, m->name, suffix, n_in, starts[m->n_roles]));
    for (size_t i = 0; i < m->n_roles; i++)
        by_role[m->roles[i]] = ps_weight_rows(whole, starts[i], starts[i + 1] - starts[i]);
    return PS_OK;
}

static ps_status bind_role(ps_binder *b, ps_unit *unit, const char *prefix, ps_role role)
{
    const ps_shape *shape = &b->model->shape;
    const ps_role_info *info = &ps_roles[role];
    const char *name = ps_arch_role_name(shape->arch, role);
    const char *suffix = info->is_constant ? "" : ".weight";
    const ps_tensor_shape wanted = {shape->dims[info->n_in], shape->dims[info->n_out], 1,
                                    .is_f32 = info->is_constant};
    PS_TRY(ps_binder_find(b, &unit->weights[role], prefix, name, suffix, wanted));
    if (!unit->weights[role].bytes && role == PS_DELTA_ALPHA_BIASES) /* Ollama's name */
        PS_TRY(ps_binder_find(b, &unit->weights[role], prefix, "ssm_dt", "", wanted));
    if (!unit->weights[role].bytes)
        return shape->roles[role] ? ps_binder_fail_missing(b, prefix, name, suffix) : PS_OK;
    /* The shared expert's weight scales its hidden values, so a bias after them would escape it. */
    if (info->is_constant || role == PS_SHARED_DOWN)
        return PS_OK;
    PS_TRY(bind(b, &unit->biases[role], prefix, name, ".bias", 1, wanted.n_out));
    return ps_binder_check_bias(b, &unit->biases[role], role, prefix, name);
}

ps_status ps_units_bind(ps_binder *b, ps_unit *unit, const char *prefix)
{
    const ps_shape *shape = &b->model->shape;
    for (const merger *m = mergers; m < mergers + PS_COUNT(mergers); m++) {
        if (ps_roles[m->roles[0]].block != unit->block)
            continue;
        PS_TRY(bind_merged(b, unit->weights, m, prefix, ".weight", shape->dims[PS_DIM_EMBD]));
        PS_TRY(bind_merged(b, unit->biases, m, prefix, ".bias", 1));
    }
    for (ps_role role = 0; role < PS_ROLES; role++)
        if (ps_roles[role].block == unit->block &&
            (shape->roles[role] || shape->arch->optional[role]))
            PS_TRY(bind_role(b, unit, prefix, role));
    return PS_OK;
}

static void lay_out(ps_model *model, ps_unit *unit)
{
    ps_weight *parts[2 * PS_ROLES];
    size_t n_parts = 0;
    for (ps_role role = 0; role < PS_ROLES; role++) {
        ps_weight *weight = &unit->weights[role];
        if (ps_roles[role].is_constant) {
            weight->at = model->constant_bytes;
            model->constant_bytes += ps_round_up(weight->bytes, PS_ARENA_ALIGNMENT);
            continue;
        }
        if (weight->bytes)
            parts[n_parts++] = weight;
        if (unit->biases[role].bytes)
            parts[n_parts++] = &unit->biases[role];
        unit->n_macs += (uint64_t)weight->n_in * weight->n_out;
    }
    for (size_t i = 0; i < n_parts; i++)
        ps_image_add(&unit->image, parts[i]->shard, parts[i]->offset, parts[i]->bytes);
    /* So that the next slice of the output matrix can follow this one in memory. */
    const ps_weight *slice = &unit->weights[PS_OUTPUT];
    if (slice->bytes)
        ps_image_put_last(&unit->image, slice->shard, slice->offset);
    for (size_t i = 0; i < n_parts; i++)
        parts[i]->at = ps_image_locate(&unit->image, parts[i]->shard, parts[i]->offset);
}

ps_status ps_units_begin(ps_binder *b, size_t n_units)
{
    ps_model *model = b->model;
    model->units = calloc(n_units, sizeof *model->units);
    if (model->shape.n_used)
        model->experts = calloc(ps_model_count_experts(model), sizeof *model->experts);
    return model->units && (model->experts || !model->shape.n_used)
               ? PS_OK
               : ps_fail_memory(b->err, "the table of units");
}

ps_status ps_units_add(ps_binder *b, ps_block block, uint32_t layer, const char *prefix)
{
    static const char *const names[PS_BLOCKS] = {[PS_BLOCK_ATTENTION] = "attention",
                                                 [PS_BLOCK_DELTA] = "delta net",
                                                 [PS_BLOCK_FFN] = "FFN",
                                                 [PS_BLOCK_JOIN] = "join"};
    ps_model *model = b->model;
    ps_unit *unit = &model->units[model->n_units++];
    model->n_layer_units = model->n_units;
    *unit = (ps_unit){.block = block, .layer = layer};
    snprintf(unit->label, sizeof unit->label, "%s %u", names[block], layer);
    PS_TRY(ps_units_bind(b, unit, prefix));
    lay_out(model, unit);
    return unit->weights[PS_FFN_ROUTER].bytes ? ps_binder_find_experts(b, unit, prefix) : PS_OK;
}

ps_status ps_units_add_layer(ps_binder *b, uint32_t layer, const char *prefix)
{
    const ps_cache_kind cache_kind = ps_shape_cache_kind(&b->model->shape, layer);
    PS_TRY(ps_units_add(b, cache_kind == PS_CACHE_STATE ? PS_BLOCK_DELTA : PS_BLOCK_ATTENTION,
                        layer, prefix));
    b->model->units[b->model->n_units - 1].cache_kind = cache_kind;
    return ps_units_add(b, PS_BLOCK_FFN, layer, prefix);
}

/* Equal slices about the size of the largest layer unit, so that the output matrix, often the
 * largest tensor by far, does not set the size of the rings. */
static uint32_t slice_rows(const ps_model *model, const ps_weight *output)
{
    size_t largest = 1;
    for (uint32_t i = 0; i < model->n_layer_units; i++)
        largest = PS_MAX(largest, model->units[i].image.bytes);
    const size_t step_bytes = SLICE_STEP * ps_quant_bytes(output->type, output->n_in);
    const uint64_t n_steps = ps_div_up(output->n_out, SLICE_STEP);
    const uint64_t n_slices = ps_div_up(n_steps, PS_MAX(largest / step_bytes, 1));
    return (uint32_t)ps_div_up(n_steps, n_slices) * SLICE_STEP;
}

ps_status ps_units_add_output(ps_binder *b, const ps_unit *whole)
{
    ps_model *model = b->model;
    const uint32_t n_vocab = model->shape.dims[PS_DIM_VOCAB];
    const ps_weight *matrix = &whole->weights[PS_OUTPUT];
    const uint32_t step = matrix->bytes ? slice_rows(model, matrix) : n_vocab;
    ps_unit *units =
        reallocarray(model->units, model->n_units + ps_div_up(n_vocab, step), sizeof *whole);
    if (!units)
        return ps_fail_memory(b->err, "the table of units");
    model->units = units;
    for (uint32_t first = 0; first < n_vocab; first += step) {
        ps_unit *slice = &units[model->n_units++];
        *slice = first ? (ps_unit){.block = whole->block, .layer = whole->layer} : *whole;
        slice->first_out = first;
        slice->slice_outs = step;
        snprintf(slice->label, sizeof slice->label, "output %u", first / step);
        const uint32_t n_rows = PS_MIN(step, n_vocab - first);
        slice->weights[PS_OUTPUT] = ps_weight_rows(*matrix, first, n_rows);
        slice->biases[PS_OUTPUT] = ps_weight_rows(whole->biases[PS_OUTPUT], first, n_rows);
        lay_out(model, slice);
    }
    return PS_OK;
}

void ps_units_take_stock(ps_model *model)
{
    for (const ps_unit *unit = model->units; unit < model->units + model->n_units; unit++)
        for (ps_role role = 0; role < PS_ROLES; role++)
            if (unit->weights[role].n_in > 1 && !ps_roles[role].is_constant)
                model->mix.bytes[unit->weights[role].type] += unit->weights[role].bytes;
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++)
        if (model->mix.bytes[type] > model->mix.bytes[model->main_type])
            model->main_type = type;
}
