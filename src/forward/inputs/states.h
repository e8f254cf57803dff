/* The part of a pass's description that only a model with states needs. */
#pragma once

#include "forward/inputs.h"

/* After all the rest: refuses what the workload did not provide for, or describes it. */
ps_status ps_states_describe(const ps_inputs *inputs, ps_pass_layout *layout,
                             const ps_pass_bounds *bounds, const ps_pass *pass, ps_error *err);

/* Its steps, for each kind of state. */
void ps_windows_describe(const ps_inputs *inputs, ps_pass_layout *layout,
                         const ps_pass_bounds *bounds, const ps_pass *pass);
void ps_runs_describe(const ps_inputs *inputs, ps_pass_layout *layout, const ps_pass_bounds *bounds,
                      const ps_pass *pass);

/* It has a state slot, and no past elsewhere. */
static inline bool ps_sequence_is_in_place(const ps_pass_sequence *sequence)
{
    return sequence->state_slot != PS_NO_STATE &&
           (!sequence->n_stored || sequence->origin == sequence->state_slot);
}

/* The checkpoint that the sequence starts from, if this pass makes it; else NULL. */
const ps_checkpoint_layout *ps_layout_origin(const ps_pass_layout *layout,
                                             const ps_pass_sequence *sequence);
