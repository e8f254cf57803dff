#include "schedule/logprobs.h"

#include <math.h>

#include "base/size.h"
#include "kernels/ref/ref.h"

/* OpenAI's figure for a token that is all but impossible. JSON has no infinity. */
static const double least_logprob = -9999;

static float logprob(const ps_logprobs *sums, float logit)
{
    const double value = ((double)logit - sums->peak) - log((double)sums->total);
    if (!isfinite(sums->total) || isnan(value))
        return NAN;
    return (float)fmin(fmax(value, least_logprob), 0);
}

ps_token_logprobs ps_logprobs_finish(const ps_logprobs *sums, uint32_t n_top)
{
    ps_token_logprobs out = {logprob(sums, sums->target), .n_top = PS_MIN(n_top, sums->n_top)};
    for (uint32_t i = 0; i < out.n_top; i++) {
        out.top[i].token = sums->top[i].token;
        out.top[i].logprob = logprob(sums, sums->top[i].logit);
    }
    return out;
}

ps_token_logprobs ps_logprobs_from_logits(const float *logits, uint32_t n_logits, uint32_t target,
                                          uint32_t n_top)
{
    ps_logprobs sums = {0};
    const ps_logprobs_op op = {logits, &target, &sums, 1, 0, n_logits, n_top};
    ps_ref_logprobs(&op);
    return ps_logprobs_finish(&sums, n_top);
}
