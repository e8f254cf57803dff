#include "schedule/speculate/acceptance.h"

#include <math.h>

static const double shares[PS_ACCEPTANCE_STEPS] = {1e-4, 0.01, 0.1,  0.3,  0.5,  0.7,
                                                   0.8,  0.9,  0.95, 0.98, 0.99, 0.999};
static const double sharpnesses[PS_ACCEPTANCE_STEPS] = {0.2, 0.4, 0.6, 0.85, 1.2, 1.7,
                                                        2.4, 3.4, 5,   8,    16,  48};

/* A pick counts for half after about seventy more. */
static const double memory = 0.99;

/* Now and then the models differ by far more than usual. This share of the chances is not
 * sharpened, so that one such pick does not undo the fit, and a large tree has room for it. */
static const double surprise = 0.02;

static void settle(ps_belief *belief, const double *values)
{
    double best = belief->fits[0];
    for (int i = 1; i < PS_ACCEPTANCE_STEPS; i++)
        best = fmax(best, belief->fits[i]);
    double sum = 0;
    double total = 0;
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++) {
        sum += exp(belief->fits[i] - best) * values[i];
        total += exp(belief->fits[i] - best);
    }
    belief->mean = sum / total;
}

static void update(ps_belief *belief, const double *values, const double *likelihoods)
{
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++)
        belief->fits[i] = memory * belief->fits[i] + log(likelihoods[i] + 1e-9);
    settle(belief, values);
}

/* Whoever names a draft expects it to be of use: with a sharpness near 2, and to see repeats. */
ps_acceptance ps_acceptance_start(void)
{
    ps_acceptance acceptance;
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++) {
        acceptance.coverage.fits[i] = 4 * shares[i];
        acceptance.sharpness.fits[i] = -pow(log(sharpnesses[i] / 2), 2) / 2;
        acceptance.trust.fits[i] = -3 * shares[i];
    }
    settle(&acceptance.coverage, shares);
    settle(&acceptance.sharpness, sharpnesses);
    settle(&acceptance.trust, shares);
    return acceptance;
}

static void share_out(const ps_candidates *candidates, double sharpness, double parts[PS_MAX_TOP])
{
    double sharp[PS_MAX_TOP];
    double sharp_total = 0;
    double plain_total = 0;
    for (uint32_t i = 0; i < candidates->count; i++) {
        sharp_total += sharp[i] = exp(-sharpness * candidates->deficits[i]);
        plain_total += parts[i] = exp(-fmin(sharpness, 1) * candidates->deficits[i]);
    }
    for (uint32_t i = 0; i < candidates->count; i++)
        parts[i] = (1 - surprise) * sharp[i] / sharp_total + surprise * parts[i] / plain_total;
}

static double all_repeats(const ps_trees *trees, int32_t node)
{
    double sum = 0;
    for (int32_t at = trees->nodes[node].first_child; at != PS_NO_NODE;
         at = trees->nodes[at].next_sibling)
        sum += trees->nodes[at].repeat_chance;
    return sum;
}

void ps_acceptance_grow(const ps_acceptance *acceptance, ps_trees *trees, int32_t node, double bar)
{
    ps_node *nodes = trees->nodes;
    const ps_candidates *candidates = nodes[node].candidates;
    const double trust = acceptance->trust.mean;
    for (int32_t at = nodes[node].first_child; at != PS_NO_NODE; at = nodes[at].next_sibling)
        nodes[at].chance = trust * nodes[at].repeat_chance;
    const double left = (1 - trust * all_repeats(trees, node)) * acceptance->coverage.mean;
    double parts[PS_MAX_TOP];
    share_out(candidates, acceptance->sharpness.mean, parts);
    for (uint32_t i = 0; i < candidates->count; i++)
        if (nodes[node].path_chance * left * parts[i] > bar ||
            ps_trees_find_child(trees, node, candidates->tokens[i]) != PS_NO_NODE)
            ps_trees_add_child(trees, node, candidates->tokens[i], left * parts[i]);
}

void ps_acceptance_learn(ps_acceptance *acceptance, const ps_trees *trees, int32_t node,
                         int32_t picked)
{
    const ps_candidates *candidates = trees->nodes[node].candidates;
    uint32_t place = 0;
    while (place < candidates->count && candidates->tokens[place] != picked)
        place++;
    const bool is_covered = place < candidates->count;
    double parts[PS_MAX_TOP];
    double likelihoods[PS_ACCEPTANCE_STEPS];

    /* Of a token that neither names, each says only that it is one of the many others. */
    share_out(candidates, acceptance->sharpness.mean, parts);
    const double drafts = is_covered ? acceptance->coverage.mean * parts[place] : 1e-5;
    const int32_t child = ps_trees_find_child(trees, node, picked);
    const double repeats = child == PS_NO_NODE ? 0 : trees->nodes[child].repeat_chance;
    const double claimed = all_repeats(trees, node);
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++)
        likelihoods[i] = shares[i] * repeats + (1 - shares[i] * claimed) * drafts;
    if (claimed > 0)
        update(&acceptance->trust, shares, likelihoods);

    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++)
        likelihoods[i] = is_covered ? shares[i] : 1 - shares[i];
    update(&acceptance->coverage, shares, likelihoods);
    if (!is_covered)
        return;
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++) {
        share_out(candidates, sharpnesses[i], parts);
        likelihoods[i] = parts[place];
    }
    update(&acceptance->sharpness, sharpnesses, likelihoods);
}
