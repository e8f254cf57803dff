#include "draft/acceptance.h"

#include <math.h>

static const double coverages[PS_ACCEPTANCE_STEPS] = {1e-4, 0.01, 0.1,  0.3,  0.5,  0.7,
                                                      0.8,  0.9,  0.95, 0.98, 0.99, 0.999};
static const double sharpnesses[PS_ACCEPTANCE_STEPS] = {0.2, 0.4, 0.6, 0.85, 1.2, 1.7,
                                                        2.4, 3.4, 5,   8,    16,  48};

/* A pick counts for half after about seventy more. */
static const double memory = 0.99;

/* Now and then the models differ by far more than usual. This share of the chances is not
 * sharpened, so that one such pick does not undo the fit, and a large tree has room for it. */
static const double surprise = 0.02;

static double posterior_mean(const double *values, const double *fits)
{
    double best = fits[0];
    for (int i = 1; i < PS_ACCEPTANCE_STEPS; i++)
        best = fmax(best, fits[i]);
    double sum = 0;
    double total = 0;
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++) {
        sum += exp(fits[i] - best) * values[i];
        total += exp(fits[i] - best);
    }
    return sum / total;
}

static void settle(ps_acceptance *acceptance)
{
    acceptance->coverage = posterior_mean(coverages, acceptance->coverage_fits);
    acceptance->sharpness = posterior_mean(sharpnesses, acceptance->sharpness_fits);
}

/* Whoever names a draft expects it to be of some use, with a sharpness near 2. */
ps_acceptance ps_acceptance_start(void)
{
    ps_acceptance acceptance;
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++) {
        acceptance.coverage_fits[i] = 2 * coverages[i];
        acceptance.sharpness_fits[i] = -pow(log(sharpnesses[i] / 2), 2) / 2;
    }
    settle(&acceptance);
    return acceptance;
}

static void share_out(const ps_guesses *guesses, double sharpness, double shares[PS_MAX_TOP])
{
    double sharp[PS_MAX_TOP];
    double sharp_total = 0;
    double plain_total = 0;
    for (uint32_t i = 0; i < guesses->count; i++) {
        sharp_total += sharp[i] = exp(-sharpness * guesses->deficits[i]);
        plain_total += shares[i] = exp(-fmin(sharpness, 1) * guesses->deficits[i]);
    }
    for (uint32_t i = 0; i < guesses->count; i++)
        shares[i] = (1 - surprise) * sharp[i] / sharp_total + surprise * shares[i] / plain_total;
}

void ps_acceptance_chances(const ps_acceptance *acceptance, const ps_guesses *guesses,
                           double chances[PS_MAX_TOP])
{
    share_out(guesses, acceptance->sharpness, chances);
    for (uint32_t i = 0; i < guesses->count; i++)
        chances[i] *= acceptance->coverage;
}

void ps_acceptance_learn(ps_acceptance *acceptance, const ps_guesses *guesses, int32_t picked)
{
    uint32_t place = 0;
    while (place < guesses->count && guesses->tokens[place] != picked)
        place++;
    const bool is_covered = place < guesses->count;
    for (int i = 0; i < PS_ACCEPTANCE_STEPS; i++) {
        double *fit = &acceptance->coverage_fits[i];
        *fit = memory * *fit + log(is_covered ? coverages[i] : 1 - coverages[i]);
        if (!is_covered)
            continue;
        double shares[PS_MAX_TOP];
        share_out(guesses, sharpnesses[i], shares);
        fit = &acceptance->sharpness_fits[i];
        *fit = memory * *fit + log(shares[place] + 1e-9);
    }
    settle(acceptance);
}
