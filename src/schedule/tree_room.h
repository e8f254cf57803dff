/* How large a tree of draft tokens a load makes room for. A run and its forecast both ask here. */
#pragma once

#include "plan/cost.h"

/* Room for a model's own draft, which about doubles what a pass gives, may slow a plain pass by
 * this much at most. */
#define PS_OWN_DRAFT_SLOWING 1.4

/* Plans with room for that many nodes, whose logits are deferred if they are over PS_FEW_NODES.
 * False if that does not fit. What `costs` points to lasts until the next call. */
typedef bool ps_tree_trial(void *context, uint32_t n_nodes, ps_cost_model *costs);

/* From PS_FEW_NODES, which may not fit either, to `n_wanted`. */
uint32_t ps_tree_room(ps_tree_trial *trial, void *context, uint32_t n_wanted, bool has_states,
                      uint32_t n_sequences);

/* Of a pass with a row for each sequence, and `n_more`. */
double ps_tree_pass_seconds(const ps_cost_model *costs, uint32_t n_sequences, uint32_t n_more);

/* Whether that many more rows cost, each, less than `share` of what a sequence's row does. */
bool ps_tree_rows_are_spare(const ps_cost_model *costs, uint32_t n_sequences, uint32_t n_more,
                            double share);
