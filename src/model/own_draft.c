/* A file's draft (MTP) layer, as a model of its own. It has the model's embeddings and output
 * matrix unless it brings others. */
#include <stdio.h>
#include <stdlib.h>

#include "model/units.h"

/* After a unit that only norms: the model's slices, which stay in the model's memory. */
static ps_status share_output(ps_model *draft, const ps_model *model, ps_error *err)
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
        slice->tensors += slice->n_tensors - 1; /* the matrix, without any norm */
        slice->n_tensors = 1;
        slice->image = (ps_image){0};
        slice->target_unit = i;
        slice->update = PS_STREAMS_KEEP;
    }
    return PS_OK;
}

static ps_status bind_table(ps_binder *b, ps_tensor *out, const char *prefix, const char *name)
{
    const ps_shape *shape = &b->model->shape;
    PS_TRY(ps_binder_find(b, &out->weight, prefix, name, ".weight",
                          (ps_tensor_shape){shape->n_embd, shape->n_vocab, .n_stacked = 1}));
    return out->weight.bytes ? ps_binder_find_scale(b, &out->scale, prefix, name) : PS_OK;
}

static ps_status bind_draft(ps_binder *b, const ps_model *model, const char *prefix)
{
    ps_model *draft = b->model;
    const ps_shape *shape = &draft->shape;
    ps_tensor own = {0};
    PS_TRY(bind_table(b, &own, prefix, "nextn.embed_tokens"));
    draft->token_table = own.weight.bytes ? own : model->token_table;
    PS_TRY(ps_units_begin(b, 3));
    PS_TRY(ps_units_add(b, PS_BLOCK_JOIN, 0, prefix));
    PS_TRY(ps_units_add_layer(b, 0, prefix));

    ps_tensor output[PS_ROLES] = {0};
    ps_weight *norm = &output[PS_OUTPUT_NORM].weight, *matrix = &output[PS_OUTPUT].weight;
    *norm = ps_unit_tensor(&model->units[model->n_layer_units], PS_OUTPUT_NORM)->weight;
    PS_TRY(ps_units_bind_output(b, output, prefix));
    if (norm->bytes)
        PS_TRY(ps_binder_find(b, norm, prefix, "nextn.shared_head_norm", ".weight",
                              (ps_tensor_shape){1, shape->n_embd, .n_stacked = 1}));
    PS_TRY(bind_table(b, &output[PS_OUTPUT], prefix, "nextn.shared_head_head"));
    PS_TRY(ps_units_add_output(b, output));
    for (const ps_unit *unit = draft->units; unit < draft->units + draft->n_units; unit++)
        draft->bytes +=
            unit->image.bytes + (unit->experts ? shape->n_experts * unit->experts->bytes : 0);
    if (!matrix->bytes)
        PS_TRY(share_output(draft, model, b->err));
    ps_units_take_stock(draft);
    return PS_OK;
}

/* The first draft layer drafts at every depth. Any others are only checked. */
ps_status ps_units_find_own_draft(ps_binder *b)
{
    ps_model *model = b->model;
    for (uint32_t i = model->shape.n_draft_layers; i--;) {
        ps_model_destroy(model->own_draft);
        ps_model *draft = model->own_draft = malloc(sizeof *draft);
        if (!draft)
            return ps_fail_memory(b->err, "the model's description");
        *draft = (ps_model){model->gguf, model->shape, .rope_divisors = model->rope_divisors};
        draft->shape.layers += model->shape.n_layers + i;
        draft->shape.n_layers = 1;
        draft->shape.n_draft_layers = 0;
        draft->shape.is_mtp = true;
        draft->shape.ngrams = (ps_ngram_shape){0};
        PS_TRY(ps_shape_sum_up(&draft->shape, model->gguf->path, b->err));
        char prefix[16];
        snprintf(prefix, sizeof prefix, "blk.%u.", model->shape.n_layers + i);
        PS_TRY(bind_draft(&(ps_binder){draft, b->is_used, b->err}, model, prefix));
    }
    return PS_OK;
}
