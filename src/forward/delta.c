/* A gated delta net, in attention's place. Its cache is a recurrent state for each sequence, and
 * then a note for each branch of their trees. */
#include "forward/blocks.h"

static ps_delta_view view_states(const ps_step *s)
{
    return (ps_delta_view){ps_step_layer(s)->delta, ps_step_region(s, PS_REGION_STATES),
                           s->kv_context->activations.transient_state,
                           ps_step_region(s, PS_REGION_NOTES)};
}

/* The sequences' own rows update their states, wave by wave. Then trees' branches read them. */
static ps_status recur(const ps_step *s)
{
    const ps_context *c = s->kv_context;
    const ps_ubatch *ubatch = s->ubatch;
    const ps_delta_inputs *inputs = &c->inputs.delta;
    float *const *b = c->activations.buffers;
    const ps_delta_shape shape = ps_step_layer(s)->delta;
    const ps_delta_rows rows = {
        .taps = ps_constant(c, s->unit, PS_DELTA_TAPS),
        .decay_rates = ps_constant(c, s->unit, PS_DELTA_RATES),
        .alpha_biases = ps_constant(c, s->unit, PS_DELTA_ALPHA_BIASES),
        .eps = c->shape->norm_eps,
        .n_rows = ubatch->n_rows,
        .input = b[PS_CHANNELS],
        .alpha = shape.is_grouped ? b[PS_BETA] + PS_DELTA_RATIO(shape) : b[PS_ALPHA],
        .beta = b[PS_BETA],
        .out = b[PS_RECALLED],
    };
    for (uint32_t i = 0; i < ubatch->n_waves; i++) {
        const ps_wave *wave = &s->layout->waves[ubatch->first_wave + i];
        const ps_delta_op op = {view_states(s), rows, inputs->runs + wave->first_run, wave->n_runs,
                                wave->max_run_rows};
        PS_TRY(ps_run(c, (ps_op){PS_OP_DELTA, .delta = op}, s->err));
    }
    const ps_delta_branch_op op = {view_states(s),
                                   rows,
                                   inputs->trees + ubatch->first_tree,
                                   inputs->parents,
                                   ubatch->n_trees,
                                   ubatch->max_tree_rows};
    return op.n_trees ? ps_run(c, (ps_op){PS_OP_DELTA_BRANCH, .delta_branch = op}, s->err) : PS_OK;
}

ps_status ps_delta_block(const ps_step *s)
{
    const ps_delta_shape *delta = &ps_step_layer(s)->delta;
    float *normed = s->context->activations.normed;
    float *const *b = s->context->activations.buffers;

    /* Norm, and the projections. */
    PS_TRY(ps_residual_read(s, PS_DELTA_NORM, normed));
    PS_TRY(PS_PROJECT(s, normed, {PS_DELTA_IN, b[PS_CHANNELS]}, {PS_DELTA_GATE, b[PS_Z]},
                      {PS_DELTA_ALPHA, b[PS_ALPHA]}, {PS_DELTA_BETA, b[PS_BETA]},
                      {PS_DELTA_BETA_ALPHA, b[PS_BETA]}));

    /* The convolution and the recurrence, where the states are. */
    if (s->kv_context) {
        PS_TRY(ps_step_send(s, PS_CHANNELS, PS_BETA));
        PS_TRY(recur(s));
        PS_TRY(ps_step_fetch(s, PS_RECALLED));
    }

    /* Each head's norm, the gate, and the output. */
    PS_TRY(ps_step_norm(s, PS_DELTA_HEAD_NORM,
                        (ps_norm_op){b[PS_RECALLED], b[PS_RECALLED], .n_rows = delta->n_heads}));
    const uint32_t n_rows = s->ubatch->n_rows, width = delta->n_heads * delta->head_size;
    const ps_op silu = {PS_OP_ACTIVATE,
                        .activate = {b[PS_Z], b[PS_RECALLED], (size_t)n_rows * width, PS_SILU}};
    const ps_op sigmoid = {PS_OP_GATE,
                           .gate = {b[PS_RECALLED], b[PS_Z], n_rows, width, .gate_stride = width}};
    const bool is_sigmoid = ps_step_layer(s)->has_sigmoid_gate;
    PS_TRY(ps_run(s->context, is_sigmoid ? sigmoid : silu, s->err));
    return ps_residual_write(s, PS_DELTA_OUT, b[is_sigmoid ? PS_RECALLED : PS_Z]);
}

/* The draft tokens that were accepted after the last pass are added to their sequences' states. */
ps_status ps_delta_begin(const ps_step *s)
{
    const ps_delta_inputs *inputs = &s->kv_context->inputs.delta;
    const ps_delta_keep_op op = {view_states(s), inputs->paths, inputs->path_notes,
                                 s->layout->n_paths};
    return op.n_paths ? ps_run(s->kv_context, (ps_op){PS_OP_DELTA_KEEP, .delta_keep = op}, s->err)
                      : PS_OK;
}
