#include "text/chain.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/size.h"

enum {
    PENALTIES = 1 << PS_SAMPLER_PENALTIES,
    TOP_K = 1 << PS_SAMPLER_TOP_K,
    TOP_P = 1 << PS_SAMPLER_TOP_P,
    MIN_P = 1 << PS_SAMPLER_MIN_P
};

/* Top-k keeps the same tokens before or after min-p and the temperature. */
static const struct {
    char letter;
    const char *names[4];
    unsigned needs_first;
} steps[PS_SAMPLER_STEPS] = {
    [PS_SAMPLER_PENALTIES] = {'e', {"penalties"}, 0},
    [PS_SAMPLER_TOP_K] = {'k', {"top_k", "top-k", "topk"}, PENALTIES},
    [PS_SAMPLER_TOP_P] = {'p', {"top_p", "top-p", "topp", "nucleus"}, PENALTIES | TOP_K},
    [PS_SAMPLER_MIN_P] = {'m', {"min_p", "min-p", "minp"}, PENALTIES | TOP_P},
    [PS_SAMPLER_TEMPERATURE] = {'t', {"temperature", "temp"}, PENALTIES | TOP_P | MIN_P},
};

static bool is_named(ps_sampler_step step, const char *word, size_t length)
{
    for (size_t i = 0; i < PS_COUNT(steps[step].names); i++) {
        const char *name = steps[step].names[i];
        if (name && strlen(name) == length && strncasecmp(name, word, length) == 0)
            return true;
    }
    return false;
}

ps_sampler_chain ps_sampler_chain_of_names(const char *names)
{
    ps_sampler_chain chain = {0};
    for (size_t at = 0, end; names[at]; at = PS_MAX(end, at + 1)) {
        end = at;
        while (isalpha((unsigned char)names[end]) || names[end] == '_' || names[end] == '-')
            end++;
        for (ps_sampler_step step = 0; step < PS_SAMPLER_STEPS; step++)
            if (!chain.places[step] && is_named(step, names + at, end - at))
                chain.places[step] = at + 1;
    }
    return chain;
}

ps_sampler_chain ps_sampler_chain_of_letters(const char *letters)
{
    ps_sampler_chain chain = {0};
    for (ps_sampler_step step = 0; step < PS_SAMPLER_STEPS; step++) {
        const char *at = strchr(letters, steps[step].letter);
        chain.places[step] = at ? (size_t)(at - letters) + 1 : 0;
    }
    return chain;
}

bool ps_sampler_follows(const ps_sampler_params *params, ps_sampler_chain chain)
{
    const bool draws = params->temperature > 0; /* no cut removes the likeliest token */
    const bool is_on[PS_SAMPLER_STEPS] = {
        [PS_SAMPLER_PENALTIES] = ps_sampler_penalises(params),
        [PS_SAMPLER_TOP_K] = draws && params->top_k,
        [PS_SAMPLER_TOP_P] = draws && params->top_p < 1,
        [PS_SAMPLER_MIN_P] = draws && params->min_p > 0,
        [PS_SAMPLER_TEMPERATURE] = params->temperature != 1,
    };
    for (ps_sampler_step step = 0; step < PS_SAMPLER_STEPS; step++) {
        if (!is_on[step])
            continue;
        if (!chain.places[step])
            return false;
        for (ps_sampler_step first = 0; first < step; first++)
            if (is_on[first] && steps[step].needs_first >> first & 1 &&
                chain.places[first] > chain.places[step])
                return false;
    }
    return true;
}
