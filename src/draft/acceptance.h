/* Turns a draft's guesses into the chances that the target picks them, by what it has picked so
 * far:
 *
 *     chance = coverage x softmax(-sharpness x deficit)
 *
 * Each of the two is the mean of a posterior over a few values, which slowly forgets. */
#pragma once

#include "text/sampler.h"

enum { PS_ACCEPTANCE_STEPS = 12 };

typedef struct {
    double coverage; /* the chance that the pick is among the guesses at all */
    double sharpness;
    double coverage_fits[PS_ACCEPTANCE_STEPS], sharpness_fits[PS_ACCEPTANCE_STEPS]; /* logarithms */
} ps_acceptance;

ps_acceptance ps_acceptance_start(void);

void ps_acceptance_chances(const ps_acceptance *acceptance, const ps_guesses *guesses,
                           double chances[PS_MAX_TOP]);

void ps_acceptance_learn(ps_acceptance *acceptance, const ps_guesses *guesses, int32_t picked);
