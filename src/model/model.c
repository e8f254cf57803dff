#include "model/model.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/keys.h"
#include "model/units.h"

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

static ps_status bind_layers(ps_binder *b)
{
    const uint32_t n_layers = b->model->shape.n_layers;
    PS_TRY(ps_units_begin(b, (size_t)2 * n_layers));
    for (uint32_t layer = 0; layer < n_layers; layer++) {
        char prefix[16];
        snprintf(prefix, sizeof prefix, "blk.%u.", layer);
        PS_TRY(ps_units_add_layer(b, layer, prefix));
    }
    /* The embeddings serve as the output matrix, unless the model has one of its own. */
    ps_tensor output[PS_ROLES] = {[PS_OUTPUT].weight = b->model->token_table};
    PS_TRY(ps_units_bind_output(b, output));
    return ps_units_add_output(b, output);
}

static ps_status bind_table(ps_binder *b, ps_weight *out, const char *name, uint32_t n_in,
                            uint32_t n_out)
{
    return ps_binder_find(b, out, "", name, ".weight",
                          (ps_tensor_shape){n_in, n_out, .n_stacked = 1});
}

static ps_status bind_tables(ps_binder *b)
{
    ps_model *model = b->model;
    const ps_shape *shape = &model->shape;
    PS_TRY(bind_table(b, &model->token_table, "token_embd", shape->n_embd, shape->n_vocab));
    if (!shape->arch->learned_positions) /* with two kinds of RoPE, the tensor would be ambiguous */
        return shape->ropes[1].n_pairs
                   ? PS_OK
                   : bind_table(b, &model->rope_divisors, "rope_freqs", 1, shape->ropes->n_pairs);
    PS_TRY(bind_table(b, &model->position_table, "position_embd", shape->n_embd,
                      shape->trained_context));
    return model->position_table.bytes ? PS_OK
                                       : ps_binder_fail_missing(b, "", "position_embd", ".weight");
}

bool ps_model_skips(const char *tensor_name)
{
    return fnmatch("@(v|mm|mtp).*", tensor_name, FNM_EXTMATCH) == 0;
}

/* A tensor left over would mean arithmetic left out, and wrong text with no warning. */
static ps_status take_stock(ps_binder *b)
{
    ps_model *model = b->model;
    uint64_t bytes_by_type[PS_TYPE_LIMIT] = {0};
    ps_units_take_stock(model);
    for (size_t i = 0; i < model->gguf->n_tensors; i++) {
        const ps_gguf_tensor *tensor = &model->gguf->tensors[i];
        if (!b->is_used[i] && ps_model_skips(tensor->name))
            continue;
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
    return PS_OK;
}

static ps_status bind_all(ps_binder *b)
{
    PS_TRY(ps_shape_read(&b->model->shape, b->model->gguf, b->err));
    PS_TRY(ps_keys_check(b->model->gguf, &b->model->shape, b->err));
    PS_TRY(bind_tables(b));
    PS_TRY(bind_layers(b));
    PS_TRY(ps_units_find_own_draft(b));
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
    while (model) {
        ps_model *draft = model->own_draft;
        for (uint32_t i = 0; i < model->n_units; i++)
            if (!model->units[i].target_unit)
                free(model->units[i].tensors);
        if (!model->shape.is_mtp)
            free(model->shape.layers);
        free(model->units);
        free(model->experts);
        free(model);
        model = draft;
    }
}
