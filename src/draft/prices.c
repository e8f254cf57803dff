#include "draft/prices.h"

#include <math.h>

#include "base/size.h"

/* A measurement moves its point this far, by a factor of 2 at most. A point that looks dearer than
 * the one just measured drifts towards it, so that a passing hitch does not rule it out for good.
 */
static const double learning_rate = 0.3, drift = 0.02;

static uint32_t rows_at(uint32_t point)
{
    return point < 2 ? point : (2 + point % 2) << (point / 2 - 1);
}

void ps_prices_update(ps_prices *prices, const ps_cost_model *costs, ps_pass_load base,
                      uint32_t most, uint32_t most_with_logits)
{
    if (base.n_rows == prices->base.n_rows && base.n_sequences == prices->base.n_sequences &&
        fabs(base.mean_slots - prices->base.mean_slots) < 16 + base.mean_slots / 16)
        return;
    prices->base = base;
    for (uint32_t i = 0; i < PS_PRICE_POINTS && (i < 2 || rows_at(i - 1) < most); i++) {
        ps_pass_load load = base;
        load.n_rows += rows_at(i);
        load.n_logit_rows += rows_at(i) <= most_with_logits ? rows_at(i) : 0;
        load.mean_slots += rows_at(i) / 2.0 / base.n_sequences;
        prices->predicted[i] = load.n_rows ? ps_cost_of_pass(costs, load).seconds : 0;
        prices->n_points = i + 1;
    }
}

/* The point at or after `n_more`, from 1, and how near that is to it rather than the one before. */
static uint32_t locate(const ps_prices *prices, uint32_t n_more, double *share)
{
    uint32_t i = 1;
    while (i + 1 < prices->n_points && rows_at(i) < n_more)
        i++;
    *share = ((double)n_more - rows_at(i - 1)) / (rows_at(i) - rows_at(i - 1));
    return i;
}

double ps_prices_at(const ps_prices *prices, uint32_t n_more)
{
    double share;
    const uint32_t i = locate(prices, n_more, &share);
    return (1 - share) * prices->predicted[i - 1] * exp(prices->excess[i - 1]) +
           share * prices->predicted[i] * exp(prices->excess[i]);
}

/* A point not yet measured is taken to be like the last if it is larger, and no worse if smaller.
 * So smaller passes get their turn wherever the model was too hopeful. */
void ps_prices_learn(ps_prices *prices, uint32_t n_more, double seconds)
{
    const double error = log(seconds / ps_prices_at(prices, n_more));
    if (!isfinite(error))
        return;
    double share;
    uint32_t point = locate(prices, n_more, &share);
    point -= share < 0.5;
    const double excess = prices->excess[point] += learning_rate * fmin(fmax(error, -M_LN2), M_LN2);
    prices->is_measured[point] = true;
    for (uint32_t i = 0; i < PS_PRICE_POINTS; i++) {
        double *other = &prices->excess[i];
        if (!prices->is_measured[i])
            *other = i > point ? excess : fmin(*other, excess);
        else if (*other > excess)
            *other += drift * (excess - *other);
    }
}
