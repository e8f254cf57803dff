#include "text/sampler.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/size.h"

const ps_sampler_params ps_sampler_defaults = {
    .temperature = 0.8F,
    .top_k = 40,
    .top_p = 0.95F,
    .min_p = 0.05F,
    .repeat_last_n = 64,
    .repeat_penalty = 1,
};

enum { MAX_REPEAT_LAST_N = 1 << 24 };

typedef struct {
    float logit;
    uint32_t token;
} candidate;

struct ps_sampler {
    ps_sampler_params params;
    ps_random random;
    uint32_t n_vocab;
    uint64_t n_accepted;
    uint32_t *recent;      /* [repeat_last_n]: a ring of the last accepted tokens */
    uint32_t *counts;      /* [n_vocab]: occurrences in `recent` */
    float *biases;         /* [n_vocab] */
    candidate *candidates; /* [n_vocab]: scratch for one pick */
};

ps_status ps_sampler_check(const ps_sampler_params *params, ps_error *err)
{
    const struct {
        const char *name;
        double value, least, most;
        const char *range;
    } rules[] = {
        {"the temperature", params->temperature, 0, FLT_MAX, "0 or more"},
        {"top-p", params->top_p, 0, 1, "from 0 to 1"},
        {"min-p", params->min_p, 0, 1, "from 0 to 1"},
        {"repeat-last-n", params->repeat_last_n, 0, MAX_REPEAT_LAST_N, "at most 16777216"},
        {"the repeat penalty", params->repeat_penalty, FLT_MIN, FLT_MAX, "above 0 (1 is off)"},
        {"the presence penalty", params->presence_penalty, -FLT_MAX, FLT_MAX, "finite"},
        {"the frequency penalty", params->frequency_penalty, -FLT_MAX, FLT_MAX, "finite"},
    };
    for (size_t i = 0; i < PS_COUNT(rules); i++)
        if (!(rules[i].value >= rules[i].least && rules[i].value <= rules[i].most))
            return ps_fail(err, PS_USAGE, "%s must be %s, not %g", rules[i].name, rules[i].range,
                           rules[i].value);
    return PS_OK;
}

ps_status ps_sampler_create(ps_sampler **out, uint32_t n_vocab, const ps_sampler_params *params,
                            ps_error *err)
{
    assert(n_vocab > 0);
    *out = NULL;
    PS_TRY(ps_sampler_check(params, err));
    ps_sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler)
        return ps_fail_memory(err, "the sampler");
    sampler->params = *params;
    sampler->random.state = params->seed;
    sampler->n_vocab = n_vocab;
    sampler->recent = calloc(PS_MAX(params->repeat_last_n, 1), sizeof *sampler->recent);
    sampler->counts = calloc(n_vocab, sizeof *sampler->counts);
    sampler->biases = calloc(n_vocab, sizeof *sampler->biases);
    sampler->candidates = calloc(n_vocab, sizeof *sampler->candidates);
    if (!sampler->recent || !sampler->counts || !sampler->biases || !sampler->candidates) {
        ps_sampler_destroy(sampler);
        return ps_fail_memory(err, "the sampler");
    }
    *out = sampler;
    return PS_OK;
}

void ps_sampler_destroy(ps_sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->recent);
    free(sampler->counts);
    free(sampler->biases);
    free(sampler->candidates);
    free(sampler);
}

ps_status ps_sampler_bias(ps_sampler *sampler, uint32_t token, float bias, ps_error *err)
{
    if (token >= sampler->n_vocab)
        return ps_fail(err, PS_USAGE, "cannot bias token %u: the model's ids end at %u", token,
                       sampler->n_vocab - 1);
    const float sum = sampler->biases[token] + bias;
    if (!(sum < INFINITY))
        return ps_fail(err, PS_USAGE, "the bias of token %u must be finite, or -inf to ban it",
                       token);
    sampler->biases[token] = sum;
    return PS_OK;
}

void ps_sampler_accept(ps_sampler *sampler, uint32_t token)
{
    assert(token < sampler->n_vocab);
    const uint32_t window = sampler->params.repeat_last_n;
    if (window == 0)
        return;
    uint32_t *oldest = &sampler->recent[sampler->n_accepted % window];
    if (sampler->n_accepted++ >= window)
        sampler->counts[*oldest]--;
    *oldest = token;
    sampler->counts[token]++;
}

/* A total order, so that every cut keeps the same tokens however they are arranged. */
static bool ranks_above(candidate a, candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

static void swap(candidate *a, candidate *b)
{
    const candidate was_a = *a;
    *a = *b;
    *b = was_a;
}

/* Moves all that rank above some pivot before it, and returns the pivot's place. */
static size_t partition(candidate *list, size_t begin, size_t end)
{
    /* A scattered pivot: vocabularies are roughly sorted, and padding gives runs of equals. */
    ps_random scatter = {(uint64_t)begin << 32 | end};
    swap(&list[begin + ps_random_below(&scatter, (uint32_t)(end - begin))], &list[end - 1]);
    const candidate pivot = list[end - 1];
    size_t place = begin;
    for (size_t i = begin; i < end - 1; i++)
        if (ranks_above(list[i], pivot))
            swap(&list[i], &list[place++]);
    swap(&list[place], &list[end - 1]);
    return place;
}

/* Moves the best k < n to the front, with the worst of them last. Linear on average. */
static void keep_top_k(candidate *list, size_t n, size_t k)
{
    for (size_t begin = 0, end = n; begin < end;) {
        const size_t place = partition(list, begin, end);
        if (place < k)
            begin = place + 1;
        else
            end = place;
    }
}

static double mass(const candidate *list, size_t begin, size_t end, float top)
{
    double sum = 0;
    for (size_t i = begin; i < end; i++)
        sum += expf(list[i].logit - top);
    return sum;
}

/* Moves to the front the fewest of the best that hold a share p of the probability, and returns
 * their number. The same selection as top-k, by mass instead of by count. */
static size_t keep_top_p(candidate *list, size_t n, float top, float p)
{
    double missing = p * mass(list, 0, n, top);
    size_t begin = 0;
    for (size_t end = n; begin < end;) {
        const size_t place = partition(list, begin, end);
        const double above = mass(list, begin, place, top);
        if (above >= missing && place > 0) {
            end = place;
        } else {
            missing -= above + mass(list, place, place + 1, top);
            begin = place + 1;
        }
    }
    return begin;
}

static float penalise(const ps_sampler_params *params, float logit, uint32_t count)
{
    const double scaled =
        logit > 0 ? (double)logit / params->repeat_penalty : (double)logit * params->repeat_penalty;
    const double lowered =
        scaled - (double)count * params->frequency_penalty - params->presence_penalty;
    return (float)PS_MIN(lowered, FLT_MAX);
}

/* Lists the best k tokens that are not banned, with their biases and penalties. */
static ps_status gather(ps_sampler *sampler, size_t *n_out, const float *logits, size_t k,
                        ps_error *err)
{
    candidate *list = sampler->candidates;
    size_t n = 0;
    /* Whenever the list has doubled it is cut back to k, which raises the bar for the tokens to
     * come. So most of a large vocabulary costs one comparison each. */
    float bar = -INFINITY;
    for (uint32_t token = 0; token < sampler->n_vocab; token++) {
        float logit = logits[token] + sampler->biases[token];
        if (!(logit < INFINITY))
            return ps_fail(err, PS_BAD_INPUT,
                           "the model computed %s for token %u; its weights may be damaged, so "
                           "download it again or try another quant",
                           isnan(logits[token]) ? "NaN" : "infinity", token);
        if (sampler->counts[token])
            logit = penalise(&sampler->params, logit, sampler->counts[token]);
        if (logit <= bar)
            continue;
        list[n++] = (candidate){logit, token};
        if (n == 2 * k) {
            keep_top_k(list, n, k);
            n = k;
            bar = list[k - 1].logit;
        }
    }
    if (n == 0)
        return ps_fail(err, PS_BAD_INPUT, "no token can be picked: all are banned or impossible");
    if (n > k)
        keep_top_k(list, n, k);
    *n_out = PS_MIN(n, k);
    return PS_OK;
}

/* The Gumbel-max draw: each token gets noise that depends only on `draw` and its id, and the
 * largest sum wins. That samples the softmax exactly, and the winner changes only when the two
 * leaders nearly tie. Walking a cumulative sum would instead let a change to any one token move
 * the boundaries of all those after it. */
static uint32_t race(const candidate *list, size_t n, float top, const ps_sampler_params *params,
                     uint64_t draw)
{
    const double least = log((double)params->min_p);
    uint32_t winner = list[0].token;
    double best = -INFINITY;
    for (size_t i = 0; i < n; i++) {
        const double below_top = (double)list[i].logit - top;
        if (below_top < least)
            continue;
        ps_random noise = {draw + list[i].token};
        const double score = below_top / params->temperature - log(-log(ps_random_unit(&noise)));
        if (score > best) {
            best = score;
            winner = list[i].token;
        }
    }
    return winner;
}

ps_status ps_sampler_pick(ps_sampler *sampler, uint32_t *token, const float *logits, ps_error *err)
{
    const ps_sampler_params *params = &sampler->params;
    const uint64_t draw = ps_random_next(&sampler->random);
    const size_t top_k = params->top_k ? params->top_k : sampler->n_vocab;
    candidate *list = sampler->candidates;
    size_t n;
    PS_TRY(gather(sampler, &n, logits, params->temperature == 0 ? 1 : top_k, err));

    float top = list[0].logit;
    for (size_t i = 1; i < n; i++)
        top = PS_MAX(top, list[i].logit);
    if (params->top_p < 1)
        n = keep_top_p(list, n, top, params->top_p);
    *token = n == 1 ? list[0].token : race(list, n, top, params, draw);
    return PS_OK;
}
