/* The inside of a sampler, for sampler.c and foresee.c. */
#pragma once

#include <math.h>

#include "base/random.h"
#include "text/sampler.h"

typedef struct {
    float logit;
    uint32_t token;
} candidate;

/* Between picks, counts and biases are all zero. */
struct ps_sampler_room {
    uint32_t n_vocab;
    uint32_t *counts;       /* [n_vocab]: occurrences among the recent tokens */
    float *biases;          /* [n_vocab] */
    candidate candidates[]; /* [n_vocab] */
};

struct ps_sampler {
    ps_sampler_params params;
    ps_random random;
    ps_sampler_room *room;
    ps_bias *biases;
    size_t n_biases;
    uint64_t n_accepted;
    uint32_t recent[]; /* [repeat_last_n]: a ring of the last accepted tokens */
};

/* Writes the sampler's biases and counts into the room, or wipes them. */
void ps_sampler_furnish(const ps_sampler *sampler, bool wipes);

float ps_sampler_penalise(const ps_sampler_params *params, float logit, uint32_t count);

/* Gumbel noise, for one token in one pick. */
static inline double ps_sampler_noise(uint64_t draw, uint32_t token)
{
    return -log(-log(ps_random_unit(&(ps_random){draw + token})));
}
