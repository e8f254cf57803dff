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

static double predict(const ps_cost_model *costs, ps_pass_load load, uint32_t n_more,
                      uint32_t most_with_logits)
{
    load.n_rows += n_more;
    load.n_logit_rows += n_more <= most_with_logits ? n_more : 0;
    load.mean_slots += n_more / 2.0 / load.n_sequences;
    return load.n_rows ? ps_cost_of_pass(costs, load).seconds : 0;
}

void ps_prices_update(ps_prices *prices, const ps_cost_model *costs, ps_pass_load base,
                      uint32_t most, uint32_t most_with_logits)
{
    if (base.n_rows == prices->base.n_rows && base.n_sequences == prices->base.n_sequences &&
        fabs(base.mean_slots - prices->base.mean_slots) < 16 + base.mean_slots / 16)
        return;
    prices->base = base;
    for (uint32_t i = 0; i < PS_PRICE_POINTS && (i < 2 || rows_at(i - 1) < most); i++) {
        prices->predicted[i] = predict(costs, base, rows_at(i), most_with_logits);
        prices->n_points = i + 1;
    }
    prices->n_edges = 0;
    if (!ps_row_curve_is_known(&costs->profile->processors[PS_VRAM].curve))
        return;
    for (uint32_t point = 0; point < PS_ROW_POINTS; point++) {
        const uint32_t n_rows = ps_point_rows(point), n_more = n_rows - base.n_rows;
        if (n_rows <= base.n_rows || n_more > most)
            continue;
        prices->edges[prices->n_edges].n_more = n_more;
        prices->edges[prices->n_edges++].predicted = predict(costs, base, n_more, most_with_logits);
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

/* The model's figure, between the nearest points or edges. `i` is as `locate` gave it. */
static double predicted_at(const ps_prices *prices, uint32_t i, uint32_t n_more)
{
    double rows[2] = {rows_at(i - 1), rows_at(i)};
    double seconds[2] = {prices->predicted[i - 1], prices->predicted[i]};
    for (uint32_t e = 0; e < prices->n_edges; e++) {
        const uint32_t edge = prices->edges[e].n_more;
        if (edge > rows[0] && edge < rows[1]) {
            rows[edge > n_more] = edge;
            seconds[edge > n_more] = prices->edges[e].predicted;
        }
    }
    return seconds[0] + (seconds[1] - seconds[0]) * (n_more - rows[0]) / (rows[1] - rows[0]);
}

double ps_prices_at(const ps_prices *prices, uint32_t n_more)
{
    double share;
    const uint32_t i = locate(prices, n_more, &share);
    const double before = (1 - share) * prices->predicted[i - 1];
    const double after = share * prices->predicted[i];
    const double corrected = before * exp(prices->excess[i - 1]) + after * exp(prices->excess[i]);
    if (!prices->n_edges || corrected == 0)
        return corrected;
    return predicted_at(prices, i, n_more) * corrected / (before + after);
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
