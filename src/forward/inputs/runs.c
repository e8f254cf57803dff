/* Describes a pass to the layers that keep a recurrent state. A sequence's trunk is cut into runs
 * at the ends of micro-batches and at checkpoints. Runs that do not depend on each other make a
 * wave. */
#include "forward/inputs/states.h"

typedef struct {
    const ps_delta_inputs *inputs;
    ps_pass_layout *layout;
    const ps_workload *workload;
    uint32_t n_runs, n_waves, n_trees, n_parents, n_path_notes, n_checkpoints;
} describer;

static bool must_wait(const describer *d, const ps_wave *wave, ps_delta_run run)
{
    const ps_delta_run *first = d->inputs->runs + wave->first_run;
    for (const ps_delta_run *other = first; other < first + wave->n_runs; other++)
        if (other->first_row == run.first_row ||
            (other->to != PS_NO_STATE && (other->to == run.from || other->to == run.to)) ||
            (run.to != PS_NO_STATE && run.to == other->from))
            return true;
    return false;
}

static ps_ubatch *ubatch_of(const describer *d, uint32_t row)
{
    return &d->layout->ubatches[row / d->workload->ubatch_rows];
}

/* Its first row is given among the pass's. */
static void add_run(describer *d, ps_delta_run run)
{
    ps_ubatch *ubatch = ubatch_of(d, run.first_row);
    ps_wave *waves = d->layout->waves;
    run.first_row -= ubatch->first_row;
    ubatch->first_wave = ubatch->n_waves ? ubatch->first_wave : d->n_waves;
    if (!ubatch->n_waves || must_wait(d, &waves[d->n_waves - 1], run)) {
        waves[d->n_waves++] = (ps_wave){.first_run = d->n_runs};
        ubatch->n_waves++;
    }
    ps_wave *wave = &waves[d->n_waves - 1];
    wave->n_runs++;
    wave->max_run_rows = PS_MAX(wave->max_run_rows, run.n_rows);
    d->inputs->runs[d->n_runs++] = run;
}

static uint32_t rows_left_in_ubatch(const describer *d, uint32_t row)
{
    return d->workload->ubatch_rows - row % d->workload->ubatch_rows;
}

/* A run has one destination, so one for both a checkpoint and the state slot is made twice. */
static void add_trunk(describer *d, const ps_pass_sequence *sequence, uint32_t index)
{
    const ps_pass_layout *layout = d->layout;
    const ps_sequence_layout *note = &layout->notes[index];
    uint32_t from = sequence->n_stored ? sequence->origin : PS_NO_STATE;
    for (uint32_t slot = sequence->n_stored; slot < note->trunk_end;) {
        const uint32_t row = note->first_row + slot - sequence->n_stored;
        uint32_t end = PS_MIN(note->trunk_end, slot + rows_left_in_ubatch(d, row));
        const ps_checkpoint_layout *next = &layout->checkpoints[d->n_checkpoints];
        const bool is_saved =
            d->n_checkpoints < layout->n_checkpoints && next->sequence == index && next->end <= end;
        end = is_saved ? next->end : end;
        const bool is_last = end == note->trunk_end;
        uint32_t to = is_last || sequence->state_slot != PS_NO_STATE ? sequence->state_slot
                                                                     : PS_TRANSIENT_STATE;
        if (is_saved)
            add_run(d, (ps_delta_run){row, end - slot, from, next->state});
        if (!is_saved || (is_last && to != PS_NO_STATE))
            add_run(d, (ps_delta_run){row, end - slot, from, to});
        d->n_checkpoints += is_saved;
        from = is_saved ? next->state : to;
        slot = end;
    }
}

static uint32_t first_note(const describer *d, const ps_pass_sequence *sequence)
{
    return sequence->state_slot * ps_branches_per_slot(d->workload);
}

static void add_branches(describer *d, const ps_pass_sequence *sequence,
                         const ps_sequence_layout *note)
{
    for (uint32_t slot = PS_MAX(sequence->n_stored, note->trunk_end); slot < note->length;) {
        const uint32_t row = note->first_row + slot - sequence->n_stored;
        const uint32_t n_rows = PS_MIN(note->length - slot, rows_left_in_ubatch(d, row));
        ps_ubatch *ubatch = ubatch_of(d, row);
        ubatch->first_tree = ubatch->n_trees++ ? ubatch->first_tree : d->n_trees;
        ubatch->max_tree_rows = PS_MAX(ubatch->max_tree_rows, n_rows);
        d->inputs->trees[d->n_trees++] = (ps_delta_tree){
            row - ubatch->first_row, n_rows,      slot - note->trunk_end, sequence->state_slot,
            first_note(d, sequence), d->n_parents};
        slot += n_rows;
    }
    for (uint32_t branch = 0; branch < note->length - note->trunk_end; branch++)
        d->inputs->parents[d->n_parents++] = sequence->parents[branch];
}

static void add_path(describer *d, const ps_pass_sequence *sequence)
{
    if (sequence->n_path)
        d->inputs->paths[d->layout->n_paths++] =
            (ps_delta_path){sequence->state_slot, d->n_path_notes, sequence->n_path};
    for (uint32_t i = 0; i < sequence->n_path; i++)
        d->inputs->path_notes[d->n_path_notes++] = first_note(d, sequence) + sequence->path[i];
}

void ps_runs_describe(const ps_inputs *inputs, ps_pass_layout *layout, const ps_pass_bounds *bounds,
                      const ps_pass *pass)
{
    describer d = {&inputs->delta, layout, .workload = bounds->workload};
    for (uint32_t i = 0; i < pass->n_sequences; i++) {
        add_path(&d, &pass->sequences[i]);
        add_trunk(&d, &pass->sequences[i], i);
        add_branches(&d, &pass->sequences[i], &layout->notes[i]);
    }
}
