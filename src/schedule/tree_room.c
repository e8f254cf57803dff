#include "schedule/tree_room.h"

#include <math.h>

#include "schedule/drafter.h"

/* Of a plain pass, by the room that a large tree takes from the weights. */
static const double large_tree_slowing = 1.05;

double ps_tree_pass_seconds(const ps_cost_model *costs, uint32_t n_sequences, uint32_t n_more)
{
    const ps_pass_load load = {n_sequences + n_more, n_sequences, n_sequences, .mean_slots = 1};
    return ps_cost_of_pass(costs, load).seconds;
}

bool ps_tree_rows_are_spare(const ps_cost_model *costs, uint32_t n_sequences, uint32_t n_more,
                            double share)
{
    const double plain = ps_tree_pass_seconds(costs, n_sequences, 0);
    return (ps_tree_pass_seconds(costs, n_sequences, n_more) - plain) / n_more <
           share * plain / n_sequences;
}

/* The largest tree that fits, and half of which adds at most half to a pass. In a model with states
 * the room for its nodes is considerable too, and so it must leave the weights nearly as they are.
 */
uint32_t ps_tree_room(ps_tree_trial *trial, void *context, uint32_t n_wanted, bool has_states,
                      uint32_t n_sequences)
{
    ps_cost_model costs;
    double most_seconds = INFINITY;
    if (has_states && trial(context, PS_FEW_NODES, &costs))
        most_seconds = large_tree_slowing * ps_tree_pass_seconds(&costs, n_sequences, 0);
    for (uint32_t n = PS_USUAL_MOST_NODES; n > PS_FEW_NODES + 1; n /= 2) {
        if (n > n_wanted || !trial(context, n, &costs))
            continue;
        const double plain = ps_tree_pass_seconds(&costs, n_sequences, 0);
        if (plain <= most_seconds && ps_tree_rows_are_spare(&costs, n_sequences, n / 2, 0.25) &&
            ps_tree_pass_seconds(&costs, n_sequences, n / 2) < 1.5 * plain)
            return n;
    }
    return PS_FEW_NODES;
}
