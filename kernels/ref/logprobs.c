#include <math.h>

#include "kernels/ref/ref.h"

static void start(ps_logprobs *score)
{
    *score = (ps_logprobs){.peak = -INFINITY, .target = NAN};
    for (size_t i = 0; i < PS_MAX_TOP; i++) {
        score->top[i].token = -1;
        score->top[i].logit = -INFINITY;
    }
}

static void rank(ps_logprobs *score, uint32_t n_top, uint32_t token, float logit)
{
    uint32_t place = 0;
    while (place < n_top && !(logit > score->top[place].logit))
        place++;
    if (place == n_top)
        return;
    for (uint32_t i = n_top - 1; i > place; i--)
        score->top[i] = score->top[i - 1];
    score->top[place].token = (int32_t)token;
    score->top[place].logit = logit;
    score->n_top += score->n_top < n_top;
}

static double weigh(double logit, double peak)
{
    return logit == -INFINITY ? 0 : exp(logit - peak);
}

void ps_ref_logprobs(const ps_logprobs_op *op)
{
    for (size_t r = 0; r < op->n_rows; r++) {
        const float *logits = op->logits + r * op->n_tokens;
        ps_logprobs *score = &op->logprobs[r];
        if (op->first_token == 0)
            start(score);

        float peak = score->peak;
        for (uint32_t i = 0; i < op->n_tokens; i++) {
            peak = logits[i] > peak ? logits[i] : peak;
            rank(score, op->n_top, op->first_token + i, logits[i]);
            if (op->first_token + i == op->targets[r])
                score->target = logits[i];
        }
        double total = score->total * weigh(score->peak, peak);
        for (uint32_t i = 0; i < op->n_tokens; i++)
            total += weigh(logits[i], peak);
        score->peak = peak;
        score->total = (float)total;
    }
}
