#include "engine/step.h"

static const void *locate(const ps_step *s, const ps_weight *weight)
{
    return weight->bytes ? s->station->image + weight->at : NULL;
}

const float *ps_station_constant(const ps_station *station, ps_role role)
{
    const ps_weight *weight = &station->unit->weights[role];
    return weight->bytes ? (const float *)(station->attender->constants + weight->at) : NULL;
}

float *ps_step_ffn_input(const ps_step *s)
{
    const ps_shape *shape = s->bench->shape;
    return ps_ubatch_has_ffn_input(shape)
               ? ps_ubatch_second_plane(s->x, shape, s->bench->workload->ubatch_rows)
               : s->bench->activations.normed;
}

ps_status ps_step_norm(const ps_step *s, ps_role role, ps_norm_op op)
{
    const ps_shape *shape = s->bench->shape;
    op.gain = locate(s, &s->unit->weights[role]);
    op.bias = locate(s, &s->unit->biases[role]);
    op.n_rows = s->ubatch->n_rows * PS_MAX(op.n_rows, 1);
    op.width = s->unit->weights[role].n_out;
    op.eps = shape->norm_eps;
    op.centre = shape->arch->layer_norm;
    return ps_bench_run(s->bench, (ps_op){PS_OP_NORM, .norm = op}, s->err);
}

ps_matmul ps_step_matmul(const ps_step *s, ps_role role, float *y)
{
    return (ps_matmul){
        .weights = locate(s, &s->unit->weights[role]),
        .type = s->unit->weights[role].type,
        .n_out = s->unit->weights[role].n_out,
        .bias = locate(s, &s->unit->biases[role]),
        .y = y,
        .y_stride = s->bench->shape->dims[ps_roles[role].n_out],
    };
}

ps_status ps_step_multiply(const ps_step *s, const float *x,
                           const ps_step_target targets[PS_MAX_MATMULS])
{
    ps_matmul_op op = {x, s->ubatch->n_rows, .n_in = s->unit->weights[targets->role].n_in};
    for (; op.n_matmuls < PS_MAX_MATMULS && targets->y; targets++)
        op.matmuls[op.n_matmuls++] = ps_step_matmul(s, targets->role, targets->y);
    return ps_bench_run(s->bench, (ps_op){PS_OP_MATMUL, .matmul = op}, s->err);
}

ps_status ps_step_add_matmul(const ps_step *s, ps_role role, const float *x)
{
    ps_matmul_op op = {x, s->ubatch->n_rows, s->unit->weights[role].n_in, 1,
                       .matmuls = {ps_step_matmul(s, role, s->x)}};
    op.matmuls[0].accumulate = true;
    return ps_bench_run(s->bench, (ps_op){PS_OP_MATMUL, .matmul = op}, s->err);
}

/* To the attender's side, or back. The CPU waits for what the GPU sends it. */
static ps_status carry(const ps_step *s, const ps_workbench *to, const ps_buffer *buffers,
                       size_t n_buffers)
{
    const ps_workbench *attender = s->station->attender;
    const ps_workbench *gpu = attender->is_host ? s->bench : attender;
    const ps_workbench *host = attender->is_host ? attender : s->bench;
    for (const ps_buffer *b = buffers; b < buffers + n_buffers; b++) {
        const size_t n_values = s->ubatch->n_rows * ps_buffer_width(gpu->shape, *b);
        PS_TRY(ps_link_copy(gpu->link, to->is_host ? PS_RAM : PS_VRAM, host->activations.mixing[*b],
                            gpu->activations.mixing[*b],
                            ps_round_up(n_values, PS_WIDTH_STEP) * sizeof(float), s->err));
    }
    return to->is_host ? ps_link_wait(gpu->link, s->err) : PS_OK;
}

ps_status ps_step_mix(const ps_step *s, const ps_mixer *mixer)
{
    const ps_workbench *attender = s->station->attender;
    if (!attender)
        return PS_OK;
    if (attender != s->bench)
        PS_TRY(carry(s, attender, mixer->inputs, PS_COUNT(mixer->inputs)));
    PS_TRY(mixer->run(s->station, s->ubatch, s->err));
    return attender != s->bench ? carry(s, s->bench, &mixer->output, 1) : PS_OK;
}
