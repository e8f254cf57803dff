/* An MoE model's experts: stacked in two or three tensors a layer, or in old files each with its
 * own.
 */
#include <stdio.h>

#include "base/size.h"
#include "model/binder.h"

static const ps_role roles[PS_EXPERT_WEIGHTS] = {
    [PS_EXPERT_UP] = PS_FFN_UP,
    [PS_EXPERT_GATE] = PS_FFN_GATE,
    [PS_EXPERT_DOWN] = PS_FFN_DOWN,
};

enum { MOST_PARTS = 2 * PS_EXPERT_WEIGHTS };

/* Part i of its weights and then its biases. */
#define PART(expert, i)                                                                            \
    ((i) < PS_EXPERT_WEIGHTS ? &(expert)->weights[i] : &(expert)->biases[(i)-PS_EXPERT_WEIGHTS])

ps_image ps_expert_image(const ps_expert *expert)
{
    ps_image image = {0};
    for (size_t i = 0; i < MOST_PARTS; i++) {
        const ps_weight *w = PART(expert, i);
        if (w->bytes)
            ps_image_add(&image, w->shard, w->offset, w->bytes);
    }
    return image;
}

/* A stack in which each expert has `n_matrices`, of which this is number `index`. */
typedef struct {
    const char *name;
    uint32_t n_matrices, index;
} stacking;

static ps_status find_stacked(ps_binder *b, ps_expert *experts, const char *prefix, size_t which,
                              stacking stack)
{
    const uint32_t *dims = b->model->shape.dims;
    const ps_role_info *role = &ps_roles[roles[which]];
    const uint32_t n_out = dims[role->n_out], n_each = stack.n_matrices * n_out;
    ps_weight weights = {0}, biases = {0};
    PS_TRY(ps_binder_find(
        b, &weights, prefix, stack.name, ".weight",
        (ps_tensor_shape){dims[role->n_in], n_each, .n_stacked = dims[PS_DIM_EXPERTS]}));
    if (!weights.bytes)
        return PS_OK;
    PS_TRY(ps_binder_find(b, &biases, prefix, stack.name, ".bias",
                          (ps_tensor_shape){n_each, dims[PS_DIM_EXPERTS], 1, .is_f32 = true}));
    PS_TRY(ps_binder_check_bias(b, &biases, roles[which], prefix, stack.name));
    biases.n_in = 1;
    for (uint32_t i = 0; i < dims[PS_DIM_EXPERTS]; i++) {
        const uint32_t first = i * n_each + stack.index * n_out;
        experts[i].weights[which] = ps_weight_rows(weights, first, n_out);
        experts[i].biases[which] = ps_weight_rows(biases, first, n_out);
    }
    return PS_OK;
}

static ps_status find_weights(ps_binder *b, ps_expert *experts, const char *prefix, size_t which)
{
    const uint32_t *dims = b->model->shape.dims;
    const ps_role_info *role = &ps_roles[roles[which]];
    char stack_name[32];
    snprintf(stack_name, sizeof stack_name, "%s_exps", role->name);
    PS_TRY(find_stacked(b, experts, prefix, which, (stacking){stack_name, 1, 0}));
    if (!experts->weights[which].bytes && which != PS_EXPERT_DOWN)
        PS_TRY(find_stacked(b, experts, prefix, which,
                            (stacking){"ffn_gate_up_exps", 2, which == PS_EXPERT_UP}));
    for (uint32_t i = 0; i < dims[PS_DIM_EXPERTS]; i++) {
        ps_weight *weight = &experts[i].weights[which];
        if (weight->bytes)
            continue;
        char name[32];
        snprintf(name, sizeof name, "%s.%u", role->name, i);
        PS_TRY(
            ps_binder_find(b, weight, prefix, name, ".weight",
                           (ps_tensor_shape){dims[role->n_in], dims[role->n_out], .n_stacked = 1}));
        if (!weight->bytes)
            return ps_binder_fail_missing(b, prefix, i ? name : stack_name, ".weight");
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
        for (size_t i = 0; i < MOST_PARTS; i++) {
            ps_weight *w = PART(expert, i);
            if (!w->bytes)
                continue;
            w->at = ps_image_locate(&image, w->shard, w->offset);
            span += ps_round_up(w->bytes, PS_PAGE_BYTES) + PS_PAGE_BYTES;
            b->model->mix.bytes[w->type] += w->n_in > 1 ? w->bytes : 0;
        }
        expert->bytes = image.bytes;
        unit->expert_span = PS_MAX(unit->expert_span, span);
    }
    unit->experts = experts;
    snprintf(unit->experts_label, sizeof unit->experts_label, "experts %u", unit->layer);
    return PS_OK;
}
