/* The feed-forward network. In a mixture of experts this block is the router and any shared expert.
 * The routed experts follow in moe.c, once the router has seen every micro-batch. */
#include "forward/blocks.h"

ps_status ps_ffn_block(const ps_step *s)
{
    const ps_layer *layer = ps_step_layer(s);
    const ps_activations *a = &s->context->activations;
    const uint32_t n_rows = s->ubatch->n_rows;

    /* Norm. A parallel FFN got its input from attention's. */
    float *normed = ps_step_ffn_input(s);
    if (!layer->is_parallel)
        PS_TRY(ps_step_norm(s, PS_FFN_NORM, (ps_norm_op){s->x, .y = normed}));

    /* Up and gate. The router has the same input, so it shares their operation. */
    float *router_logits = layer->n_ff_exp ? a->router_logits + (size_t)s->ubatch->first_row *
                                                                    s->context->shape->n_experts
                                           : NULL;
    const uint32_t n_ff = layer->n_ff_exp ? layer->n_ff_shexp : layer->n_ff;
    if (!n_ff)
        return PS_PROJECT(s, normed, {PS_FFN_ROUTER, router_logits});
    const bool is_shared = layer->n_ff_shexp;
    float *gate = layer->has_ffn_gate ? a->gate : NULL;
    float *shared_weights = ps_step_has(s, PS_SHARED_WEIGHT) ? a->shared_weights : NULL;
    PS_TRY(PS_PROJECT(s, normed, {is_shared ? PS_SHARED_UP : PS_FFN_UP, a->up},
                      {is_shared ? PS_SHARED_GATE : PS_FFN_GATE, gate},
                      {PS_FFN_ROUTER, router_logits}, {PS_SHARED_WEIGHT, shared_weights}));

    /* The activation. Any weight of a shared expert scales each row of it. */
    const ps_activate_op activate = {gate ? gate : a->up, gate ? a->up : NULL,
                                     (size_t)n_rows * n_ff, layer->activation};
    PS_TRY(ps_run(s->context, (ps_op){PS_OP_ACTIVATE, .activate = activate}, s->err));
    const ps_gate_op weigh = {activate.x, shared_weights, n_rows, n_ff, .is_by_row = true};
    if (shared_weights)
        PS_TRY(ps_run(s->context, (ps_op){PS_OP_GATE, .gate = weigh}, s->err));

    return ps_step_add_to_residual(s, is_shared ? PS_SHARED_DOWN : PS_FFN_DOWN, activate.x);
}
