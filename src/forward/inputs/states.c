#include "forward/inputs/states.h"

const ps_checkpoint_layout *ps_layout_origin(const ps_pass_layout *layout,
                                             const ps_pass_sequence *sequence)
{
    for (uint32_t i = 0; sequence->n_stored && i < layout->n_checkpoints; i++)
        if (layout->checkpoints[i].state == sequence->origin)
            return &layout->checkpoints[i];
    return NULL;
}

static bool is_checkpoint(const ps_workload *workload, uint32_t state)
{
    return state >= workload->n_state_slots && state < ps_cached_states(workload);
}

static ps_status check_sequence(const ps_pass_layout *layout, const ps_workload *workload,
                                const ps_pass_sequence *sequence, const ps_sequence_layout *note,
                                ps_error *err)
{
    const bool has_state_slot = sequence->state_slot != PS_NO_STATE;
    const bool is_own = ps_sequence_is_in_place(sequence) || !sequence->n_stored;
    const ps_checkpoint_layout *made = ps_layout_origin(layout, sequence);
    if ((has_state_slot && sequence->state_slot >= workload->n_state_slots) ||
        (!is_own && !is_checkpoint(workload, sequence->origin)))
        return ps_fail(err, PS_USAGE, "a sequence has a state that does not exist");
    if (!is_own && (sequence->n_stored % PS_PAGE_SLOTS || note->trunk_end <= sequence->n_stored ||
                    sequence->n_path || (made && made->end != sequence->n_stored)))
        return ps_fail(err, PS_USAGE, "a sequence does not go on from where its checkpoint is");
    if (!has_state_slot && !workload->transient_rows)
        return ps_fail(err, PS_USAGE, "a sequence has no state slot");
    const uint32_t n_branches = PS_MAX(note->length - note->trunk_end, ps_path_branches(sequence));
    if (n_branches > (has_state_slot ? ps_branches_per_slot(workload) : 0))
        return ps_fail(err, PS_USAGE, "a sequence has more branches than its state slot holds");
    return PS_OK;
}

/* In the order of the rows. */
static void find_checkpoints(ps_pass_layout *layout, const ps_workload *workload,
                             const ps_pass *pass, uint32_t index)
{
    const ps_pass_sequence *sequence = &pass->sequences[index];
    const uint32_t n_pages = layout->notes[index].trunk_end / PS_PAGE_SLOTS;
    for (uint32_t page = sequence->n_stored / PS_PAGE_SLOTS; page < n_pages; page++) {
        const ps_checkpoint *wanted = pass->checkpoints, *end = wanted + pass->n_checkpoints;
        while (wanted < end && wanted->page != sequence->pages[page])
            wanted++;
        if (wanted < end && is_checkpoint(workload, wanted->state) &&
            layout->n_checkpoints < workload->n_checkpoints)
            layout->checkpoints[layout->n_checkpoints++] =
                (ps_checkpoint_layout){index, (page + 1) * PS_PAGE_SLOTS, wanted->state};
    }
}

ps_status ps_states_describe(const ps_inputs *inputs, ps_pass_layout *layout,
                             const ps_pass_bounds *bounds, const ps_pass *pass, ps_error *err)
{
    for (uint32_t i = 1; i < pass->n_rows; i++)
        if (pass->rows[i].sequence < pass->rows[i - 1].sequence)
            return ps_fail(err, PS_USAGE, "this model needs rows in the order of their sequences");
    for (uint32_t i = 0, n_rows = 0; i < pass->n_sequences; i++) {
        const ps_pass_sequence *sequence = &pass->sequences[i];
        ps_sequence_layout *note = &layout->notes[i];
        note->first_row = n_rows;
        n_rows += note->length - sequence->n_stored;
        note->trunk_end =
            sequence->parents ? PS_MIN(sequence->n_trunk, note->length) : note->length;
        PS_TRY(check_sequence(layout, bounds->workload, sequence, note, err));
        if (pass->n_checkpoints)
            find_checkpoints(layout, bounds->workload, pass, i);
    }
    if (layout->n_checkpoints != pass->n_checkpoints)
        return ps_fail(err, PS_USAGE,
                       "a checkpoint is not at the end of a page that the pass fills");
    if (bounds->shape->largest.window)
        ps_windows_describe(inputs, layout, bounds, pass);
    if (bounds->shape->largest.delta.n_heads)
        ps_runs_describe(inputs, layout, bounds, pass);
    return PS_OK;
}
