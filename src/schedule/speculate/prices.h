/* The predicted seconds of a pass with draft tokens added, from the cost model at some counts of
 * rows. Passes are never timed for this: on a GPU the number of rows changes the rounding, so
 * timings could change the text. */
#pragma once

#include "plan/cost.h"

enum { PS_PRICE_POINTS = 25 }; /* 0, 1, 2, 3, 4, 6, 8, 12 ... 4096 */

/* Starts zeroed. */
typedef struct {
    ps_pass_load base;
    uint32_t n_points;
    double predicted[PS_PRICE_POINTS];
    /* Where the GPU has a curve, its steps fall between the points. These are the model's figures
     * on both sides of each step, by rising rows. */
    struct {
        uint32_t n_more;
        double predicted;
    } edges[PS_ROW_POINTS];
    uint32_t n_edges;
} ps_prices;

/* For passes like `base` with up to `most` more rows, which give logits if there are at most
 * `most_with_logits` of them. Cheap if little has changed. */
void ps_prices_update(ps_prices *prices, const ps_cost_model *costs, ps_pass_load base,
                      uint32_t most, uint32_t most_with_logits);

double ps_prices_at(const ps_prices *prices, uint32_t n_more);
