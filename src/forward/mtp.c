/* The start of a multi-token prediction (MTP) layer, which drafts for its own model. It joins a
 * token's embedding with the hidden state before it, which is in the micro-batch's second plane. */
#include "forward/blocks.h"

ps_status ps_join_block(const ps_step *s)
{
    const ps_context *c = s->context;
    const uint32_t n_embd = c->shape->n_embd;
    const float *hidden = ps_ubatch_second_plane(s->x, c->shape, c->workload->ubatch_rows);
    float *joined = c->activations.buffers[PS_JOINED];
    PS_TRY(ps_step_norm(s, PS_JOIN_TOKEN_NORM, (ps_norm_op){s->x, joined, .y_gap = n_embd}));
    PS_TRY(ps_step_norm(s, PS_JOIN_HIDDEN_NORM,
                        (ps_norm_op){hidden, joined + n_embd, .y_gap = n_embd}));
    return PS_PROJECT(s, joined, {PS_JOIN, s->x});
}
