#include <math.h>

#include "kernels/ref/ref.h"

static void start(ps_logprobs *summary)
{
    *summary = (ps_logprobs){.peak = -INFINITY, .target = NAN};
    for (size_t i = 0; i < PS_MAX_TOP; i++) {
        summary->top[i].token = -1;
        summary->top[i].logit = -INFINITY;
    }
}

static void rank(ps_logprobs *summary, uint32_t n_top, uint32_t token, float logit)
{
    uint32_t place = 0;
    while (place < n_top && !(logit > summary->top[place].logit))
        place++;
    if (place == n_top)
        return;
    for (uint32_t i = n_top - 1; i > place; i--)
        summary->top[i] = summary->top[i - 1];
    summary->top[place].token = (int32_t)token;
    summary->top[place].logit = logit;
    summary->n_top += summary->n_top < n_top;
}

static double weigh(double logit, double peak)
{
    return logit == -INFINITY ? 0 : exp(logit - peak);
}

void ps_ref_logprobs(const ps_logprobs_op *op)
{
    for (size_t r = 0; r < op->n_rows; r++) {
        const float *logits = op->logits + r * op->n_tokens;
        ps_logprobs *summary = &op->logprobs[r];
        if (op->first_token == 0)
            start(summary);

        float peak = summary->peak;
        for (uint32_t i = 0; i < op->n_tokens; i++) {
            peak = logits[i] > peak ? logits[i] : peak;
            rank(summary, op->n_top, op->first_token + i, logits[i]);
            if (op->first_token + i == op->targets[r])
                summary->target = logits[i];
        }
        double total = summary->total * weigh(summary->peak, peak);
        for (uint32_t i = 0; i < op->n_tokens; i++)
            total += weigh(logits[i], peak);
        summary->peak = peak;
        summary->total = (float)total;
    }
}
