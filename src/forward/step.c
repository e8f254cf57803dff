#include "forward/step.h"

static const void *locate(const ps_step *s, const ps_weight *weight)
{
    return weight->bytes ? s->image + weight->at : NULL;
}

const float *ps_constant(const ps_context *context, const ps_unit *unit, ps_role role)
{
    const ps_weight *weight = &ps_unit_tensor(unit, role)->weight;
    return weight->bytes ? (const float *)(context->constants + weight->at) : NULL;
}

float *ps_step_ffn_input(const ps_step *s)
{
    const ps_context *c = s->context;
    return ps_ubatch_has_ffn_input(c->shape)
               ? ps_ubatch_second_plane(s->x, c->shape, c->workload->ubatch_rows)
               : c->activations.normed;
}

ps_status ps_step_norm(const ps_step *s, ps_role role, ps_norm_op op)
{
    const ps_tensor *tensor = ps_unit_tensor(s->unit, role);
    op.gain = locate(s, &tensor->weight);
    op.bias = locate(s, &tensor->bias);
    op.n_rows = s->ubatch->n_rows * PS_MAX(op.n_rows, 1);
    op.width = tensor->weight.n_out;
    /* The residual stream is held divided by the scale of the blocks' results, so that matmuls can
     * add to it directly. Only its norms read it, and they differ only in their epsilon. */
    const ps_shape *shape = s->context->shape;
    const float divisor = op.x == s->x ? shape->residual_scale : 1;
    op.eps = shape->norm_eps / (divisor * divisor);
    op.scale = role == PS_OUTPUT_NORM ? 1 / shape->logit_divisor : 1;
    op.centre = shape->layer_norm;
    return ps_run(s->context, (ps_op){PS_OP_NORM, .norm = op}, s->err);
}

ps_matmul ps_step_matmul(const ps_step *s, ps_role role, float *y)
{
    const ps_tensor *tensor = ps_unit_tensor(s->unit, role);
    return (ps_matmul){
        .weights = locate(s, &tensor->weight),
        .type = tensor->weight.type,
        .n_out = tensor->weight.n_out,
        .bias = locate(s, &tensor->bias),
        .y = y,
        .y_stride = tensor->weight.n_out,
    };
}

ps_status ps_step_project(const ps_step *s, const float *x,
                          const ps_projection projections[PS_MAX_MATMULS])
{
    ps_matmul_op op = {x, s->ubatch->n_rows,
                       .n_in = ps_unit_tensor(s->unit, projections->role)->weight.n_in};
    for (; op.n_matmuls < PS_MAX_MATMULS && projections->y; projections++)
        op.matmuls[op.n_matmuls++] = ps_step_matmul(s, projections->role, projections->y);
    return ps_run(s->context, (ps_op){PS_OP_MATMUL, .matmul = op}, s->err);
}

ps_status ps_step_add_to_residual(const ps_step *s, ps_role role, const float *x)
{
    const ps_role post_norm = s->unit->block == PS_BLOCK_FFN ? PS_FFN_POST_NORM : PS_ATTN_POST_NORM;
    if (ps_step_has(s, post_norm)) {
        float *result = s->context->activations.normed;
        PS_TRY(PS_PROJECT(s, x, {role, result}));
        return ps_step_norm(s, post_norm, (ps_norm_op){result, s->x, .accumulate = true});
    }
    ps_matmul_op op = {x, s->ubatch->n_rows, ps_unit_tensor(s->unit, role)->weight.n_in, 1,
                       .matmuls = {ps_step_matmul(s, role, s->x)}};
    op.matmuls[0].accumulate = true;
    return ps_run(s->context, (ps_op){PS_OP_MATMUL, .matmul = op}, s->err);
}

/* The CPU waits for what the GPU sends it. */
static ps_status copy(const ps_step *s, const ps_context *from, const ps_context *to,
                      ps_buffer first, ps_buffer last)
{
    if (from == to)
        return PS_OK;
    const ps_context *gpu = to->link ? to : from, *cpu = to->link ? from : to;
    for (ps_buffer b = first; b <= last; b++) {
        const size_t n_values = s->ubatch->n_rows * ps_buffer_width(to->shape, ps_step_layer(s), b);
        PS_TRY(ps_link_copy(gpu->link, to == gpu ? PS_VRAM : PS_RAM, cpu->activations.buffers[b],
                            gpu->activations.buffers[b],
                            ps_round_up(n_values, PS_WIDTH_STEP) * sizeof(float), s->err));
    }
    return to == cpu ? ps_link_wait(gpu->link, s->err) : PS_OK;
}

ps_status ps_step_send(const ps_step *s, ps_buffer first, ps_buffer last)
{
    return copy(s, s->context, s->kv_context, first, last);
}

ps_status ps_step_fetch(const ps_step *s, ps_buffer buffer)
{
    return copy(s, s->kv_context, s->context, buffer, buffer);
}
