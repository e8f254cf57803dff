/* An MoE model's experts: stacked in two or three tensors a layer, or in old files each with its
 * own. */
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

ps_image ps_expert_image(const ps_expert *expert, ps_extent room[2 * PS_EXPERT_WEIGHTS])
{
    ps_image image = {.extents = room};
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

/* `one` is the shape of one expert's matrix. */
static ps_status find_stacked(ps_binder *b, ps_expert *experts, const char *prefix, size_t which,
                              ps_tensor_shape one, stacking stack)
{
    const uint32_t n_experts = b->model->shape.n_experts;
    const uint32_t n_out = one.n_out, n_each = stack.n_matrices * n_out;
    ps_weight weights = {0}, biases = {0};
    PS_TRY(ps_binder_find(b, &weights, prefix, stack.name, ".weight",
                          (ps_tensor_shape){one.n_in, n_each, .n_stacked = n_experts}));
    if (!weights.bytes)
        return PS_OK;
    PS_TRY(ps_binder_find(b, &biases, prefix, stack.name, ".bias",
                          (ps_tensor_shape){n_each, n_experts, 1, .is_f32 = true}));
    PS_TRY(ps_binder_check_bias(b, &biases, roles[which], prefix, stack.name));
    PS_TRY(ps_binder_find(b, &(ps_weight){0}, prefix, stack.name, ".input_scale",
                          (ps_tensor_shape){1, n_experts, .n_stacked = 1}));
    biases.n_in = 1;
    for (uint32_t i = 0; i < n_experts; i++) {
        const uint32_t first = i * n_each + stack.index * n_out;
        experts[i].weights[which] = ps_weight_rows(weights, first, n_out);
        experts[i].biases[which] = ps_weight_rows(biases, first, n_out);
    }
    return PS_OK;
}

static ps_status find_weights(ps_binder *b, const ps_layer *layer, const char *prefix, size_t which)
{
    const ps_shape *shape = &b->model->shape;
    const uint32_t n_experts = shape->n_experts;
    ps_expert *experts = b->model->experts + layer->first_expert;
    const ps_role_info *role = &ps_roles[roles[which]];
    const ps_tensor_shape one = {ps_layer_dim(shape, layer, role->n_in),
                                 ps_layer_dim(shape, layer, role->n_out), .n_stacked = 1};
    char stack_name[32];
    snprintf(stack_name, sizeof stack_name, "%s_exps", role->name);
    PS_TRY(find_stacked(b, experts, prefix, which, one, (stacking){stack_name, 1, 0}));
    if (!experts->weights[which].bytes && which != PS_EXPERT_DOWN)
        PS_TRY(find_stacked(b, experts, prefix, which, one,
                            (stacking){"ffn_gate_up_exps", 2, which == PS_EXPERT_UP}));
    for (uint32_t i = 0; i < n_experts; i++) {
        ps_weight *weight = &experts[i].weights[which];
        if (weight->bytes)
            continue;
        char name[32];
        snprintf(name, sizeof name, "%s.%u", role->name, i);
        PS_TRY(ps_binder_find(b, weight, prefix, name, ".weight", one));
        if (!weight->bytes)
            return ps_binder_fail_missing(b, prefix, i ? name : stack_name, ".weight");
    }
    return PS_OK;
}

ps_status ps_binder_find_experts(ps_binder *b, ps_unit *unit, const char *prefix)
{
    const uint32_t n_experts = b->model->shape.n_experts;
    const ps_layer *layer = &b->model->shape.layers[unit->layer];
    ps_expert *experts = b->model->experts + layer->first_expert;
    for (size_t which = 0; which < PS_EXPERT_WEIGHTS; which++) {
        PS_TRY(find_weights(b, layer, prefix, which));
        const ps_weight *scales = &ps_unit_tensor(unit, PS_UP_SCALES + which)->weight;
        for (uint32_t i = 0; i < n_experts; i++)
            experts[i].scales_at[which] =
                scales->bytes ? (uint32_t)(scales->at + i * sizeof(float)) : PS_NO_SCALE;
    }

    for (ps_expert *expert = experts; expert < experts + n_experts; expert++) {
        const ps_image image = ps_expert_image(expert, (ps_extent[MOST_PARTS]){0});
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
