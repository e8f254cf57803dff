/* Estimates the chance that the target model accepts each draft token, from what it has sampled so
 * far. The draft model and n-gram lookup (lookup.h) each propose tokens:
 *
 *     draft's chance = coverage x softmax(-sharpness x deficit)
 *     chance         = trust x lookup's chance + (1 - trust x all lookup's chances) x draft's
 *
 * Coverage, sharpness and trust are each the mean of a posterior over a few values, which slowly
 * forgets. text/sampler.h defines the deficit. */
#pragma once

#include "schedule/speculate/trees.h"

enum { PS_ACCEPTANCE_STEPS = 12 };

typedef struct {
    double mean;
    double fits[PS_ACCEPTANCE_STEPS]; /* logarithms */
} ps_belief;

typedef struct {
    ps_belief coverage; /* the chance that the pick is among the draft tokens at all */
    ps_belief sharpness;
    ps_belief trust; /* in n-gram lookup, against the draft model */
} ps_acceptance;

ps_acceptance ps_acceptance_start(void);

/* For a node that has just got the draft model's candidates, and whose only children come from
 * lookup. Estimates their chances again, and adds the candidates whose path_chance would be above
 * `bar`. */
void ps_acceptance_grow(const ps_acceptance *acceptance, ps_trees *trees, int32_t node, double bar);

/* Learns from the token that the target sampled after such a node. */
void ps_acceptance_learn(ps_acceptance *acceptance, const ps_trees *trees, int32_t node,
                         int32_t picked);
