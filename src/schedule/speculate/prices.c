#include "schedule/speculate/prices.h"

#include <math.h>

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
    if (!ps_row_curve_is_known(&costs->profile->processors[PS_GPU].curve))
        return;
    for (uint32_t point = 0; point < PS_ROW_POINTS; point++) {
        const uint32_t n_rows = ps_point_rows(point), n_more = n_rows - base.n_rows;
        if (n_rows <= base.n_rows || n_more > most)
            continue;
        prices->edges[prices->n_edges].n_more = n_more;
        prices->edges[prices->n_edges++].predicted = predict(costs, base, n_more, most_with_logits);
    }
}

/* Between the nearest points or edges. */
double ps_prices_at(const ps_prices *prices, uint32_t n_more)
{
    uint32_t i = 1;
    while (i + 1 < prices->n_points && rows_at(i) < n_more)
        i++;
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
