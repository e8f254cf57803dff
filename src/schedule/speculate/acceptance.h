/* Turns a draft's guesses into the chances that the target picks them, by what it has picked so
 * far:
 *
 *     draft's = coverage x softmax(-sharpness x deficit)
 *     chance  = trust x repeat's + (1 - trust x all repeats') x draft's
 *
 * Each of the three is the mean of a posterior over a few values, which slowly forgets. */
#pragma once

#include "schedule/speculate/forest.h"

enum { PS_ACCEPTANCE_STEPS = 12 };

typedef struct {
    double mean;
    double fits[PS_ACCEPTANCE_STEPS]; /* logarithms */
} ps_belief;

typedef struct {
    ps_belief coverage; /* the chance that the pick is among the draft tokens at all */
    ps_belief sharpness;
    ps_belief trust; /* in repeats, beside the draft */
} ps_acceptance;

ps_acceptance ps_acceptance_start(void);

/* For a node that has just got its guesses, and so far has only the children that repeats gave it:
 * reckons their chances again, and adds those guesses whose reach would be above `bar`. */
void ps_acceptance_grow(const ps_acceptance *acceptance, ps_forest *forest, int32_t node,
                        double bar);

/* From the token that was picked after such a node. */
void ps_acceptance_learn(ps_acceptance *acceptance, const ps_forest *forest, int32_t node,
                         int32_t picked);
