/* The start of a multi-token prediction (MTP) layer, which drafts for its own model. It joins a
 * token's embedding with the hidden state before it. Several residual streams are joined one by
 * one, each in its own place. */
#include "forward/blocks.h"

ps_status ps_join_block(const ps_step *s)
{
    const ps_shape *shape = s->context->shape;
    const uint32_t n_embd = shape->n_embd, width = ps_hidden_width(shape);
    const float *hidden = ps_step_plane(s, ps_joined_plane(shape));
    const float *gains = ps_step_weights(s, PS_JOIN_HIDDEN_NORM);
    float *joined = s->context->activations.buffers[PS_JOINED];
    PS_TRY(ps_step_norm(s, PS_JOIN_TOKEN_NORM, (ps_norm_op){s->x, joined, .y_gap = n_embd}));
    for (uint32_t at = 0; at < width; at += n_embd) {
        const ps_norm_op norm = {hidden + at,     joined + n_embd,         gains + at,
                                 .width = n_embd, .x_gap = width - n_embd, .y_gap = n_embd};
        PS_TRY(ps_step_norm(s, PS_JOIN_HIDDEN_NORM, norm));
        ps_matmul join = ps_step_matmul(s, PS_JOIN, ps_step_plane(s, ps_hidden_plane(shape)) + at);
        join.y_stride = width;
        PS_TRY(ps_step_multiply(s, PS_JOIN, joined, join));
    }
    return PS_OK;
}
