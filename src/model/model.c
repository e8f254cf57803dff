#include "model/model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"
#include "model/binder.h"

/* Slices of the output matrix begin at multiples of this, which suits every kernel's tiles. */
enum { SLICE_STEP = 64 };

ps_weight ps_weight_rows(ps_weight weight, uint32_t first, uint32_t n_rows)
{
    if (!weight.bytes)
        return weight;
    const size_t row_bytes = ps_quant_bytes(weight.type, weight.n_in);
    weight.offset += first * row_bytes;
    weight.bytes = n_rows * row_bytes;
    weight.n_out = n_rows;
    return weight;
}

static ps_status bind(ps_binder *b, ps_weight *out, const char *prefix, const char *name,
                      const char *suffix, uint32_t n_in, uint32_t n_out)
{
    return ps_binder_find(b, out, prefix, name, suffix, (ps_tensor_shape){n_in, n_out, 1});
}

/* One tensor may hold all of Q's rows, then K's, then V's. */
static ps_status bind_fused(ps_binder *b, ps_weight *roles, const char *prefix, const char *suffix,
                            uint32_t n_in)
{
    const uint32_t n_queries = b->model->shape.dims[PS_DIM_QUERIES];
    const uint32_t n_keys = b->model->shape.dims[PS_DIM_KEYS];
    ps_weight fused = {0};
    PS_TRY(bind(b, &fused, prefix, "attn_qkv", suffix, n_in, n_queries + 2 * n_keys));
    roles[PS_ATTN_Q] = ps_weight_rows(fused, 0, n_queries);
    roles[PS_ATTN_K] = ps_weight_rows(fused, n_queries, n_keys);
    roles[PS_ATTN_V] = ps_weight_rows(fused, n_queries + n_keys, n_keys);
    return PS_OK;
}

static ps_status bind_unit(ps_binder *b, ps_unit *unit, const char *prefix)
{
    const ps_shape *shape = &b->model->shape;
    if (unit->block == PS_BLOCK_ATTENTION) {
        PS_TRY(bind_fused(b, unit->weights, prefix, "weight", shape->dims[PS_DIM_WIDTH]));
        PS_TRY(bind_fused(b, unit->biases, prefix, "bias", 1));
    }
    for (ps_role role = 0; role < PS_ROLES; role++) {
        const ps_role_info *info = &ps_roles[role];
        if (info->block != unit->block || !((shape->roles | shape->arch->optional) & PS_ROLE(role)))
            continue;
        const uint32_t n_out = shape->dims[info->n_out];
        ps_weight *weight = &unit->weights[role];
        PS_TRY(bind(b, weight, prefix, info->name, "weight", shape->dims[info->n_in], n_out));
        if (weight->bytes)
            PS_TRY(bind(b, &unit->biases[role], prefix, info->name, "bias", 1, n_out));
        else if (shape->roles & PS_ROLE(role))
            return ps_binder_fail_missing(b, prefix, info->name);
    }
    return PS_OK;
}

static void lay_out(ps_unit *unit)
{
    ps_weight *parts[2 * PS_ROLES];
    size_t n_parts = 0;
    for (ps_role role = 0; role < PS_ROLES; role++) {
        if (unit->weights[role].bytes)
            parts[n_parts++] = &unit->weights[role];
        if (unit->biases[role].bytes)
            parts[n_parts++] = &unit->biases[role];
        unit->n_products += (uint64_t)unit->weights[role].n_in * unit->weights[role].n_out;
    }
    for (size_t i = 0; i < n_parts; i++)
        ps_image_add(&unit->image, parts[i]->shard, parts[i]->offset, parts[i]->bytes);
    for (size_t i = 0; i < n_parts; i++)
        parts[i]->at = ps_image_locate(&unit->image, parts[i]->shard, parts[i]->offset);
}

static ps_status bind_layers(ps_binder *b)
{
    static const struct {
        ps_block block;
        const char *name;
    } blocks[] = {{PS_BLOCK_ATTENTION, "attention"}, {PS_BLOCK_FFN, "FFN"}};

    ps_model *model = b->model;
    model->units = calloc(model->shape.n_layers * PS_COUNT(blocks), sizeof *model->units);
    if (model->shape.n_used)
        model->experts = calloc(ps_model_count_experts(model), sizeof *model->experts);
    if (!model->units || (model->shape.n_used && !model->experts))
        return ps_fail_memory(b->err, "the table of units");
    for (uint32_t layer = 0; layer < model->shape.n_layers; layer++) {
        char prefix[16];
        snprintf(prefix, sizeof prefix, "blk.%u.", layer);
        for (size_t i = 0; i < PS_COUNT(blocks); i++) {
            ps_unit *unit = &model->units[model->n_units++];
            *unit = (ps_unit){.block = blocks[i].block, .layer = layer};
            snprintf(unit->label, sizeof unit->label, "%s %u", blocks[i].name, layer);
            PS_TRY(bind_unit(b, unit, prefix));
            lay_out(unit);
            if (unit->weights[PS_FFN_ROUTER].bytes)
                PS_TRY(ps_binder_find_experts(b, unit, prefix));
        }
    }
    model->n_layer_units = model->n_units;
    return PS_OK;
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

static ps_status bind_output(ps_binder *b)
{
    ps_model *model = b->model;
    ps_unit whole = {.block = PS_BLOCK_OUTPUT, .layer = model->shape.n_layers};
    whole.weights[PS_OUTPUT] = model->token_table; /* unless the model has a matrix of its own */
    PS_TRY(bind_unit(b, &whole, ""));

    const uint32_t n_vocab = model->shape.dims[PS_DIM_VOCAB];
    const uint32_t step = slice_rows(model, &whole.weights[PS_OUTPUT]);
    ps_unit *units =
        reallocarray(model->units, model->n_units + ps_div_up(n_vocab, step), sizeof whole);
    if (!units)
        return ps_fail_memory(b->err, "the table of units");
    model->units = units;
    for (uint32_t first = 0; first < n_vocab; first += step) {
        ps_unit *slice = &units[model->n_units++];
        *slice = first ? (ps_unit){.block = whole.block, .layer = whole.layer} : whole;
        slice->first_out = first;
        snprintf(slice->label, sizeof slice->label, "output %u", first / step);
        const uint32_t n_rows = PS_MIN(step, n_vocab - first);
        slice->weights[PS_OUTPUT] = ps_weight_rows(whole.weights[PS_OUTPUT], first, n_rows);
        slice->biases[PS_OUTPUT] = ps_weight_rows(whole.biases[PS_OUTPUT], first, n_rows);
        lay_out(slice);
    }
    return PS_OK;
}

static ps_status bind_tables(ps_binder *b)
{
    ps_model *model = b->model;
    const ps_shape *shape = &model->shape;
    const uint32_t width = shape->dims[PS_DIM_WIDTH];
    PS_TRY(
        bind(b, &model->token_table, "", "token_embd", "weight", width, shape->dims[PS_DIM_VOCAB]));
    if (!shape->arch->learned_positions)
        return bind(b, &model->rope_divisors, "", "rope_freqs", "weight", 1, shape->rope.n_turns);
    PS_TRY(bind(b, &model->position_table, "", "position_embd", "weight", width,
                shape->trained_context));
    return model->position_table.bytes ? PS_OK : ps_binder_fail_missing(b, "", "position_embd");
}

/* A tensor left over would mean arithmetic left out, and wrong text with no warning. */
static ps_status take_stock(ps_binder *b)
{
    ps_model *model = b->model;
    uint64_t bytes_by_type[PS_TYPE_LIMIT] = {0};
    for (size_t i = 0; i < model->gguf->n_tensors; i++) {
        const ps_gguf_tensor *tensor = &model->gguf->tensors[i];
        if (!b->is_used[i])
            return ps_fail(b->err, PS_UNSUPPORTED,
                           "%s has the tensor %.96s, which a %s model of %u layers has no use for: "
                           "penstock does not support this variant",
                           model->gguf->path, tensor->name, model->shape.arch->name,
                           model->shape.n_layers);
        model->n_params += tensor->dims[0] * tensor->dims[1] * tensor->dims[2];
        model->bytes += tensor->bytes;
        bytes_by_type[tensor->type] += tensor->bytes;
        if (bytes_by_type[tensor->type] > bytes_by_type[model->main_type])
            model->main_type = tensor->type;
    }
    for (const ps_unit *unit = model->units; unit < model->units + model->n_units; unit++)
        for (ps_role role = 0; role < PS_ROLES; role++)
            if (unit->weights[role].n_in > 1)
                model->mix.bytes[unit->weights[role].type] += unit->weights[role].bytes;
    return PS_OK;
}

static ps_status bind_all(ps_binder *b)
{
    PS_TRY(ps_shape_read(&b->model->shape, b->model->gguf, b->err));
    PS_TRY(bind_tables(b));
    PS_TRY(bind_layers(b));
    PS_TRY(bind_output(b));
    return take_stock(b);
}

ps_status ps_model_create(ps_model **out, const ps_gguf *gguf, ps_error *err)
{
    *out = NULL;
    ps_binder b = {calloc(1, sizeof(ps_model)), calloc(gguf->n_tensors + 1, sizeof(bool)), err};
    ps_status status = PS_OK;
    if (b.model && b.is_used) {
        b.model->gguf = gguf;
        status = bind_all(&b);
    } else {
        status = ps_fail_memory(err, "the model's description");
    }
    free(b.is_used);
    if (status == PS_OK)
        *out = b.model;
    else
        ps_model_destroy(b.model);
    return status;
}

void ps_model_destroy(ps_model *model)
{
    if (!model)
        return;
    free(model->units);
    free(model->experts);
    free(model);
}
