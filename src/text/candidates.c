/* Predicts what the sampler will pick, from a draft model's few likeliest tokens. */
#include "base/size.h"
#include "text/sampler_state.h"

/* With biases and penalties, the best first. */
static uint32_t adjust(const ps_sampler *sampler, const ps_logprobs *draft, const int32_t *path,
                       uint32_t n_path, candidate *list)
{
    const ps_sampler_room *room = sampler->room;
    uint32_t n = 0;
    ps_sampler_fill_room(sampler, false);
    for (uint32_t i = 0; i < draft->n_top; i++) {
        const uint32_t token = (uint32_t)draft->top[i].token;
        if (token >= room->n_vocab)
            continue;
        tally seen = room->counts[token];
        for (uint32_t age = 0; age < n_path; age++)
            if (path[n_path - 1 - age] == (int32_t)token)
                ps_sampler_count(&sampler->params, &seen, age, true);
        const float logit =
            ps_sampler_penalise(&sampler->params, draft->top[i].logit + room->biases[token], seen);
        if (!isfinite(logit))
            continue;
        uint32_t place = n++;
        for (; place && list[place - 1].logit < logit; place--)
            list[place] = list[place - 1];
        list[place] = (candidate){logit, token};
    }
    ps_sampler_fill_room(sampler, true);
    return n;
}

/* The least logit that top-k, top-p and min-p let through. */
static double find_cut(const ps_sampler_params *params, const ps_logprobs *draft,
                       const candidate *list, uint32_t n)
{
    const uint32_t n_kept = params->top_k ? PS_MIN(params->top_k, n) : n;
    double total = 0;
    for (uint32_t i = 0; i < n_kept; i++)
        total += exp((double)list[i].logit - list[0].logit);
    double missing = params->top_p * (params->top_k ? total : fmax(total, draft->total));
    uint32_t last = 0;
    for (; last + 1 < n_kept; last++) {
        missing -= exp((double)list[last].logit - list[0].logit);
        if (missing <= 0 && params->top_p < 1)
            break;
    }
    return fmax(list[last].logit, list[0].logit + log((double)params->min_p));
}

ps_candidates ps_sampler_candidates(const ps_sampler *sampler, const ps_logprobs *draft,
                                    const int32_t *path, uint32_t n_path)
{
    const ps_sampler_params *params = &sampler->params;
    candidate list[PS_MAX_TOP];
    ps_candidates candidates = {.count = adjust(sampler, draft, path, n_path, list)};
    if (!candidates.count)
        return candidates;
    ps_random random = sampler->random;
    uint64_t draw = 0;
    for (uint32_t i = 0; i <= n_path; i++)
        draw = ps_random_next(&random);

    const double cut = find_cut(params, draft, list, candidates.count);
    double sums[PS_MAX_TOP];
    double best = -INFINITY;
    for (uint32_t i = 0; i < candidates.count; i++) {
        sums[i] = list[i].logit + params->temperature * ps_sampler_noise(draw, list[i].token);
        best = list[i].logit >= cut ? fmax(best, sums[i]) : best;
    }
    for (uint32_t i = 0; i < candidates.count; i++) {
        candidates.tokens[i] = (int32_t)list[i].token;
        candidates.deficits[i] = (float)fmax(best - sums[i], cut - list[i].logit);
    }
    return candidates;
}
