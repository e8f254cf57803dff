/* One row's choice of experts. The host and the GPU both compile this, and get the same bits. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define PS_ANYWHERE static inline __host__ __device__
#else
#define PS_ANYWHERE static inline
#endif

typedef struct {
    uint32_t index; /* of an expert among a row's choices; of a row among an expert's picks */
    float weight;
} ps_pick;

/* e^x for x up to 0, within one unit in the last place; 0 where that would be near denormal.
 * Libraries differ in their expf, but not in fmaf. The last product is exact, so a compiler may
 * fuse it with a sum. */
PS_ANYWHERE float ps_portable_exp(float x)
{
    if (!(x > -86))
        return x < 0 ? 0 : x;
    /* x = n ln 2 + r. Adding `rounder` leaves the whole number n in a float's lowest bits. */
    const float rounder = 0x1.8p23F, ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
    const float rounded = fmaf(x, 0x1.715476p0F, rounder), n = rounded - rounder;
    const float r = fmaf(n, -ln2_low, fmaf(n, -ln2_high, x));
    float series = fmaf(r, 1.0F / 5040, 1.0F / 720);
    series = fmaf(r, fmaf(r, series, 1.0F / 120), 1.0F / 24);
    series = fmaf(r, fmaf(r, series, 1.0F / 6), 0.5F);
    series = fmaf(r, fmaf(r, series, 1), 1);

    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    bits = (bits + 127) << 23;
    float power;
    memcpy(&power, &bits, sizeof power);
    return series * power;
}

/* Fills best[n_used], the best first. Among equals the lowest expert wins. The weights are a
 * softmax over all the logits, or if it renormalises over the best alone. A row with a NaN gets
 * weights of NaN, so that the fault shows in its results. */
PS_ANYWHERE void ps_choose_experts(ps_pick *best, uint32_t n_used, const float *logits,
                                   uint32_t n_experts, bool renormalises)
{
    float total = 0;
    for (uint32_t expert = 0; expert < n_experts; expert++) {
        const ps_pick pick = {expert, logits[expert]};
        total = isnan(pick.weight) ? pick.weight : total;
        if (expert >= n_used && !(pick.weight > best[n_used - 1].weight))
            continue;
        uint32_t at = expert < n_used ? expert : n_used - 1;
        for (; at && pick.weight > best[at - 1].weight; at--)
            best[at] = best[at - 1];
        best[at] = pick;
    }

    const float peak = best[0].weight;
    for (uint32_t i = 0; i < (renormalises ? n_used : n_experts); i++)
        total += ps_portable_exp((renormalises ? best[i].weight : logits[i]) - peak);
    for (uint32_t i = 0; i < n_used; i++)
        best[i].weight = ps_portable_exp(best[i].weight - peak) / total;
}
