/* Attention, to all of a sequence or to a window. A window has a page table of its own. */
#include "forward/blocks.h"

ps_status ps_attention_block(const ps_step *s)
{
    const ps_layer *layer = ps_step_layer(s);
    float *const *b = s->context->activations.buffers;

    /* Norm. A parallel FFN's input is taken now, before attention adds to x. */
    float *normed = layer->is_parallel ? ps_step_ffn_input(s) : s->context->activations.normed;
    PS_TRY(ps_step_norm(s, PS_ATTN_NORM, (ps_norm_op){s->x, .y = normed}));
    if (ps_step_has(s, PS_ATTN_NORM_2)) {
        normed = s->context->activations.normed;
        PS_TRY(ps_step_norm(s, PS_ATTN_NORM_2, (ps_norm_op){s->x, .y = normed}));
    }

    /* Q, K and V. With gates, each head of Q is followed by its own, and Q's norm takes the queries
     * out from among them. */
    const uint32_t gap = layer->n_gates ? layer->head_size : 0;
    float *q = b[gap ? PS_GATED_Q : PS_Q];
    PS_TRY(PS_PROJECT(s, normed, {PS_ATTN_Q, q}, {PS_ATTN_K, b[PS_K]}, {PS_ATTN_V, b[PS_V]}));
    if (ps_step_has(s, PS_ATTN_Q_NORM))
        PS_TRY(ps_step_norm(s, PS_ATTN_Q_NORM,
                            (ps_norm_op){q, b[PS_Q], .n_rows = layer->n_heads, .x_gap = gap}));
    if (ps_step_has(s, PS_ATTN_K_NORM))
        PS_TRY(ps_step_norm(s, PS_ATTN_K_NORM,
                            (ps_norm_op){b[PS_K], b[PS_K], .n_rows = layer->n_kv_heads}));
    if (ps_step_has(s, PS_ATTN_Q_ROW_NORM)) {
        PS_TRY(ps_step_norm(s, PS_ATTN_Q_ROW_NORM, (ps_norm_op){q, .y = q}));
        PS_TRY(ps_step_norm(s, PS_ATTN_K_ROW_NORM, (ps_norm_op){b[PS_K], .y = b[PS_K]}));
    }

    /* RoPE and attention, where the KV cache is. */
    if (s->kv_context) {
        PS_TRY(ps_step_send(s, PS_Q, PS_V));
        PS_TRY(ps_rope_and_attend(s));
        PS_TRY(ps_step_fetch(s, PS_ATTENDED));
    }

    /* The gates, and the output. */
    if (gap) {
        const ps_gate_op gate = {b[PS_ATTENDED], q + gap, s->ubatch->n_rows * layer->n_heads, gap,
                                 .gate_stride = 2 * gap};
        PS_TRY(ps_run(s->context, (ps_op){PS_OP_GATE, .gate = gate}, s->err));
    }
    return ps_step_add_to_residual(s, PS_ATTN_OUT, b[PS_ATTENDED]);
}

static ps_kv_view view_kv(const ps_step *s)
{
    const ps_context *c = s->kv_context;
    const ps_layer *layer = ps_step_layer(s);
    return (ps_kv_view){
        .kv_cache = s->kv_cache,
        .transient = c->activations.transient_kv,
        .types = c->workload->kv_types,
        .page_table = layer->window ? c->inputs.window.table : c->inputs.page_table,
        .n_heads = layer->n_heads,
        .n_kv_heads = layer->n_kv_heads,
        .head_size = layer->head_size,
    };
}

ps_status ps_rope_and_attend(const ps_step *s)
{
    const ps_context *c = s->kv_context;
    const ps_layer *layer = ps_step_layer(s);
    const ps_rope_shape *rope = &c->shape->ropes[layer->rope];
    const ps_ubatch *ubatch = s->ubatch;
    float *const *b = c->activations.buffers;
    ps_kv_view kv = view_kv(s);
    kv.rows = c->inputs.kv_rows + ubatch->first_row;
    kv.n_rows = ubatch->n_rows;

    const ps_rope_store_op store = {
        .kv = kv,
        .q = b[PS_Q],
        .k = b[PS_K],
        .v = b[PS_V],
        .rope_cos_sin =
            c->inputs.rope_cos_sin[layer->rope] + (size_t)ubatch->first_row * rope->n_pairs * 2,
        .n_rope_pairs = rope->n_pairs,
        .style = rope->style,
        .q_scales = c->shape->temperature_scale > 0 ? c->inputs.q_scales + ubatch->first_row : NULL,
    };
    PS_TRY(ps_run(c, (ps_op){PS_OP_ROPE_STORE, .rope_store = store}, s->err));

    const ps_attend_op attend = {
        .kv = kv,
        .masks = c->inputs.masks,
        .groups = c->inputs.groups + ubatch->first_group,
        .n_groups = ubatch->n_groups,
        .max_group_rows = ubatch->max_group_rows,
        .max_slots = ubatch->max_slots,
        .q = b[PS_Q],
        .out = b[PS_ATTENDED],
        .scale = layer->attention_scale,
        .firsts = layer->window ? c->inputs.window.firsts + ubatch->first_row : NULL,
        .max_span = ubatch->max_span,
        .sinks = ps_constant(c, s->unit, PS_ATTN_SINKS),
    };
    return ps_run(c, (ps_op){PS_OP_ATTEND, .attend = attend}, s->err);
}

static ps_status move(const ps_step *s, const ps_slot_move *moves, const ps_move_group *groups,
                      uint32_t n_groups)
{
    const ps_move_op op = {view_kv(s), moves, groups, n_groups};
    return n_groups ? ps_run(s->kv_context, (ps_op){PS_OP_MOVE, .move = op}, s->err) : PS_OK;
}

/* The draft tokens that were accepted after the last pass move up behind their sequences' ends. */
ps_status ps_attention_begin(const ps_step *s)
{
    const ps_inputs *inputs = &s->kv_context->inputs;
    return move(s, inputs->moves, inputs->move_groups, s->layout->n_move_groups);
}

/* The pages that a window will need again are copied into checkpoints, and then into its ring. */
ps_status ps_attention_end(const ps_step *s)
{
    const ps_window_inputs *window = &s->kv_context->inputs.window;
    const uint32_t n_first = s->layout->n_checkpoint_copies;
    if (!ps_step_layer(s)->window)
        return PS_OK;
    PS_TRY(move(s, window->moves, window->copies, n_first));
    return move(s, window->moves, window->copies + n_first, s->layout->n_copies - n_first);
}
