#include "tools/forecast/yield.h"

#include <math.h>

/* The scheduler's trees take about this many steps, times the root of their nodes. */
static const double steps_by_root = 2.2;

static double accepted(double doubt, double n_nodes)
{
    return log1p(doubt * n_nodes) / doubt;
}

ps_yield_curve ps_yield_curve_fit(double yield)
{
    double low = 1e-6;
    double high = 1e12;
    for (int i = 0; i < 48; i++) {
        const double middle = sqrt(low * high);
        *(1 + accepted(middle, PS_YIELD_NODES) > yield ? &low : &high) = middle;
    }
    return (ps_yield_curve){high, accepted(high, 1)};
}

double ps_yield_of_chain(ps_yield_curve curve, double n_nodes)
{
    const double right = curve.first_right;
    if (n_nodes < 1)
        return 1 + right * n_nodes;
    return (1 - pow(right, 1 + fmin(n_nodes, PS_MAX_DEPTH))) / (1 - right);
}

/* A few nodes do best as a chain. */
double ps_yield_of_tree(ps_yield_curve curve, double n_nodes)
{
    const double branching = n_nodes < 1 ? 0 : fmin(accepted(curve.doubt, n_nodes), PS_MAX_DEPTH);
    return fmax(1 + branching, ps_yield_of_chain(curve, n_nodes));
}

/* One reaches the root, and there is no path deeper than the steps that follow. */
double ps_yield_tree_steps(ps_yield_curve curve, double n_nodes)
{
    const double depth = fmax(steps_by_root * sqrt(n_nodes), ps_yield_of_tree(curve, n_nodes));
    return 1 + ceil(fmin(fmin(n_nodes, depth), 2 * PS_MAX_DEPTH));
}
