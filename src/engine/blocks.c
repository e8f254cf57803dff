/* The table of blocks, and the short ones. */
#include "engine/step.h"

/* `first` is the role of its gate, after which come its other two matrices'. A router's `logits`
 * come from the same input, so they are made by the same operation. */
static ps_status feed_forward(const ps_step *s, const float *normed, ps_role first, float *logits)
{
    const ps_role gate = first, up = first + 1, down = first + 2;
    const ps_activations *a = &s->bench->activations;
    float *weights = ps_step_has(s, PS_SHARED_WEIGHT) ? a->shared_weights : NULL;
    PS_TRY(ps_step_multiply(
        s, normed,
        (ps_step_target[PS_MAX_MATMULS]){
            {up, a->up}, {gate, a->gate}, {PS_FFN_ROUTER, logits}, {PS_SHARED_WEIGHT, weights}}));

    const uint32_t hidden = s->unit->weights[up].n_out;
    const ps_activate_op activate = {
        .x = a->gate ? a->gate : a->up,
        .up = a->gate ? a->up : NULL,
        .n = (size_t)s->ubatch->n_rows * hidden,
        .function = s->bench->shape->arch->activation,
    };
    PS_TRY(ps_bench_run(s->bench, (ps_op){PS_OP_ACTIVATE, .activate = activate}, s->err));
    const ps_gate_op weigh = {activate.x, weights, s->ubatch->n_rows, hidden, .is_by_row = true};
    if (weights)
        PS_TRY(ps_bench_run(s->bench, (ps_op){PS_OP_GATE, .gate = weigh}, s->err));
    return ps_step_add_matmul(s, down, activate.x);
}

/* A router only scores the experts here: they follow once it has seen every micro-batch. */
static ps_status ffn_block(const ps_step *s)
{
    const ps_shape *shape = s->bench->shape;
    float *normed = ps_step_ffn_input(s);
    if (!ps_has_parallel_ffn(shape))
        PS_TRY(ps_step_norm(s, PS_FFN_NORM, (ps_norm_op){s->x, .y = normed}));
    if (!ps_step_has(s, PS_FFN_ROUTER))
        return feed_forward(s, normed, PS_FFN_GATE, NULL);
    float *gates =
        s->bench->activations.gates + (size_t)s->ubatch->first_row * shape->dims[PS_DIM_EXPERTS];
    if (ps_step_has(s, PS_SHARED_UP))
        return feed_forward(s, normed, PS_SHARED_GATE, gates);
    return ps_step_multiply(s, normed, (ps_step_target[PS_MAX_MATMULS]){{PS_FFN_ROUTER, gates}});
}

/* The micro-batch comes with embeddings, and in its second plane the hidden states. */
static ps_status join_block(const ps_step *s)
{
    const ps_shape *shape = s->bench->shape;
    const uint32_t width = shape->dims[PS_DIM_EMBD];
    float *joined = s->bench->activations.mixing[PS_JOINED];
    const float *hidden = ps_ubatch_second_plane(s->x, shape, s->bench->workload->ubatch_rows);
    PS_TRY(ps_step_norm(s, PS_JOIN_TOKEN_NORM, (ps_norm_op){s->x, joined, .y_gap = width}));
    PS_TRY(
        ps_step_norm(s, PS_JOIN_HIDDEN_NORM, (ps_norm_op){hidden, joined + width, .y_gap = width}));
    return ps_step_multiply(s, joined, (ps_step_target[PS_MAX_MATMULS]){{PS_JOIN, s->x}});
}

ps_status ps_block_run(const ps_station *station, const ps_ubatch *ubatch, float *x, ps_error *err)
{
    static ps_status (*const blocks[PS_BLOCKS])(const ps_step *) = {
        [PS_BLOCK_ATTENTION] = ps_attention_block,
        [PS_BLOCK_DELTA] = ps_delta_block,
        [PS_BLOCK_FFN] = ffn_block,
        [PS_BLOCK_OUTPUT] = ps_output_block,
        [PS_BLOCK_JOIN] = join_block,
    };
    return blocks[station->unit->block](
        &(ps_step){station, station->bench, station->unit, ubatch, x, err});
}

ps_status ps_block_begin(const ps_station *station, ps_error *err)
{
    return station->unit->cache_kind == PS_CACHE_STATE ? ps_delta_begin(station, err)
                                                       : ps_attention_begin(station, err);
}

ps_status ps_block_end(const ps_station *station, ps_error *err)
{
    return station->unit->cache_kind == PS_CACHE_WINDOW ? ps_window_end(station, err) : PS_OK;
}
