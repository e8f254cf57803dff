/* A mixture's experts: stacked in three tensors a layer, or in old files each with its own. */
#include <stdio.h>

#include "base/size.h"
#include "model/binder.h"

static const ps_role roles[PS_EXPERT_WEIGHTS] = {
    [PS_EXPERT_UP] = PS_FFN_UP,
    [PS_EXPERT_GATE] = PS_FFN_GATE,
    [PS_EXPERT_DOWN] = PS_FFN_DOWN,
};

ps_image ps_expert_image(const ps_expert *expert)
{
    ps_image image = {0};
    for (const ps_weight *w = expert->weights; w < expert->weights + PS_EXPERT_WEIGHTS; w++)
        ps_image_add(&image, w->shard, w->offset, w->bytes);
    return image;
}

static ps_status find_weights(ps_binder *b, ps_expert *experts, const char *prefix, size_t which)
{
    const uint32_t *dims = b->model->shape.dims;
    const ps_role_info *role = &ps_roles[roles[which]];
    const ps_tensor_shape one = {dims[role->n_in], dims[role->n_out], 1};
    char stack_name[32];
    snprintf(stack_name, sizeof stack_name, "%s_exps", role->name);
    ps_weight stack = {0};
    PS_TRY(ps_binder_find(b, &stack, prefix, stack_name, "weight",
                          (ps_tensor_shape){one.n_in, one.n_out, dims[PS_DIM_EXPERTS]}));
    for (uint32_t i = 0; i < dims[PS_DIM_EXPERTS]; i++) {
        ps_weight *weight = &experts[i].weights[which];
        *weight = ps_weight_rows(stack, i * one.n_out, one.n_out);
        if (weight->bytes)
            continue;
        char name[32];
        snprintf(name, sizeof name, "%s.%u", role->name, i);
        PS_TRY(ps_binder_find(b, weight, prefix, name, "weight", one));
        if (!weight->bytes)
            return ps_binder_fail_missing(b, prefix, i ? name : stack_name);
    }
    return PS_OK;
}

ps_status ps_binder_find_experts(ps_binder *b, ps_unit *unit, const char *prefix)
{
    const uint32_t n_experts = b->model->shape.dims[PS_DIM_EXPERTS];
    ps_expert *experts = b->model->experts + (size_t)unit->layer * n_experts;
    for (size_t which = 0; which < PS_EXPERT_WEIGHTS; which++)
        PS_TRY(find_weights(b, experts, prefix, which));

    for (ps_expert *expert = experts; expert < experts + n_experts; expert++) {
        const ps_image image = ps_expert_image(expert);
        size_t span = 0; /* wherever it lies in its pages, so that like layers get like slots */
        for (ps_weight *w = expert->weights; w < expert->weights + PS_EXPERT_WEIGHTS; w++) {
            w->at = ps_image_locate(&image, w->shard, w->offset);
            span += ps_round_up(w->bytes, PS_PAGE_BYTES) + PS_PAGE_BYTES;
            b->model->mix.bytes[w->type] += w->bytes;
        }
        expert->bytes = image.bytes;
        unit->expert_span = PS_MAX(unit->expert_span, span);
    }
    unit->experts = experts;
    snprintf(unit->experts_label, sizeof unit->experts_label, "experts %u", unit->layer);
    return PS_OK;
}
