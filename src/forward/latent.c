/* Multi-head latent attention (MLA), in the absorbed form. The cache holds one latent for all the
 * heads, and no head's key or value is ever made. Instead each head's query is taken into the
 * latent's space, and what it finds there is taken back out. */
#include "forward/blocks.h"

static ps_status multiply_heads(const ps_step *s, ps_role role, const float *x, float *y,
                                uint32_t n_copied)
{
    const uint32_t n_heads = ps_step_layer(s)->n_heads;
    const ps_matmul all = ps_step_matmul(s, role, y);
    const ps_head_matmul_op op = {
        .x = x,
        .weights = all.weights,
        .type = all.type,
        .scale = all.scale,
        .y = y,
        .n_rows = s->ubatch->n_rows,
        .n_heads = n_heads,
        .n_in = ps_unit_tensor(s->unit, role)->weight.n_in,
        .n_out = all.n_out / n_heads,
        .n_copied = n_copied,
    };
    return ps_run(s->context, (ps_op){PS_OP_HEAD_MATMUL, .head_matmul = op}, s->err);
}

ps_status ps_latent_block(const ps_step *s)
{
    const ps_layer *layer = ps_step_layer(s);
    const uint32_t n_rotated = layer->head_size - layer->latent.size;
    float *normed = s->context->activations.normed;
    float *const *b = s->context->activations.buffers;

    /* The queries, through one matrix or two, and the latent. */
    PS_TRY(ps_residual_read(s, PS_LATENT_NORM, normed));
    PS_TRY(PS_PROJECT(s, normed, {PS_LATENT_Q, b[PS_HEAD_Q]}, {PS_LATENT_Q_DOWN, b[PS_LOW_Q]},
                      {PS_LATENT_KV, b[PS_K]}));
    if (layer->latent.q_rank) {
        PS_TRY(ps_step_norm(s, PS_LATENT_Q_NORM, (ps_norm_op){b[PS_LOW_Q], .y = b[PS_LOW_Q]}));
        PS_TRY(PS_PROJECT(s, b[PS_LOW_Q], {PS_LATENT_Q_UP, b[PS_HEAD_Q]}));
    }

    /* The part that RoPE rotates is at the end of both, and passes as it is. */
    PS_TRY(ps_step_norm(s, PS_LATENT_KV_NORM,
                        (ps_norm_op){b[PS_K], b[PS_K], .x_gap = n_rotated, .y_gap = n_rotated}));
    PS_TRY(multiply_heads(s, PS_LATENT_K_UP, b[PS_HEAD_Q], b[PS_Q], n_rotated));

    PS_TRY(ps_attend_at_cache(s));

    PS_TRY(multiply_heads(s, PS_LATENT_V_UP, b[PS_ATTENDED], b[PS_HEAD_V], 0));
    return ps_residual_write(s, PS_LATENT_OUT, b[PS_HEAD_V]);
}
