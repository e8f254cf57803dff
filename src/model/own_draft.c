/* A file's draft (MTP) layer, as a model of its own. It has the model's embeddings and output
 * matrix unless it brings others. */
#include <stdio.h>
#include <stdlib.h>

#include "model/units.h"

/* After a unit that only norms: the model's slices, which stay in the model's memory. */
static ps_status borrow_output(ps_model *draft, const ps_model *model, ps_error *err)
{
    const uint32_t n_slices = model->n_units - model->n_layer_units;
    ps_unit *units = reallocarray(draft->units, draft->n_units + n_slices, sizeof *units);
    if (!units)
        return ps_fail_memory(err, "the table of units");
    draft->units = units;
    for (uint32_t i = model->n_layer_units; i < model->n_units; i++) {
        ps_unit *slice = &units[draft->n_units++];
        *slice = model->units[i];
        slice->layer = draft->shape.n_layers;
        slice->weights[PS_OUTPUT_NORM] = (ps_weight){0};
        slice->image = (ps_image){0};
        slice->borrowed = i;
    }
    return PS_OK;
}

static ps_status bind_draft(ps_binder *b, const ps_model *model, const char *prefix)
{
    ps_model *draft = b->model;
    const uint32_t *dims = draft->shape.dims;
    const ps_tensor_shape table = {dims[PS_DIM_EMBD], dims[PS_DIM_VOCAB], .n_stacked = 1};
    PS_TRY(ps_binder_find(b, &draft->token_table, prefix, "nextn.embed_tokens", ".weight", table));
    PS_TRY(ps_units_begin(b, 3));
    PS_TRY(ps_units_add(b, PS_BLOCK_JOIN, 0, prefix));
    PS_TRY(ps_units_add_layer(b, 0, prefix));

    ps_unit whole = {.block = PS_BLOCK_OUTPUT, .layer = 1};
    ps_weight *norm = &whole.weights[PS_OUTPUT_NORM], *matrix = &whole.weights[PS_OUTPUT];
    *norm = model->units[model->n_layer_units].weights[PS_OUTPUT_NORM];
    PS_TRY(ps_binder_find(b, norm, prefix, "nextn.shared_head_norm", ".weight",
                          (ps_tensor_shape){1, dims[PS_DIM_EMBD], .n_stacked = 1}));
    PS_TRY(ps_binder_find(b, matrix, prefix, "nextn.shared_head_head", ".weight", table));
    PS_TRY(ps_units_add_output(b, &whole));
    for (const ps_unit *unit = draft->units; unit < draft->units + draft->n_units; unit++)
        draft->bytes +=
            unit->image.bytes + (unit->experts ? dims[PS_DIM_EXPERTS] * unit->experts->bytes : 0);
    if (!matrix->bytes)
        PS_TRY(borrow_output(draft, model, b->err));
    ps_units_take_stock(draft);
    return PS_OK;
}

/* The first draft layer guesses at every depth. Any others are only checked. */
ps_status ps_units_find_own_draft(ps_binder *b)
{
    ps_model *model = b->model;
    for (uint32_t i = model->shape.n_draft_layers; i--;) {
        ps_model_destroy(model->own_draft);
        ps_model *draft = model->own_draft = malloc(sizeof *draft);
        if (!draft)
            return ps_fail_memory(b->err, "the model's description");
        *draft = (ps_model){model->gguf, model->shape, model->token_table,
                            .rope_divisors = model->rope_divisors};
        draft->shape.n_layers = draft->shape.period = 1;
        draft->shape.n_draft_layers = draft->shape.window = 0;
        draft->shape.delta = (ps_delta_shape){0};
        for (ps_role role = PS_JOIN_TOKEN_NORM; role <= PS_JOIN; role++)
            draft->shape.roles[role] = true;
        char prefix[16];
        snprintf(prefix, sizeof prefix, "blk.%u.", model->shape.n_layers + i);
        PS_TRY(bind_draft(&(ps_binder){draft, b->is_used, b->err}, model, prefix));
    }
    return PS_OK;
}
