#include "schedule/muster.h"

#include <stdlib.h>

static size_t count_entries(const ps_workload *workload)
{
    return (size_t)workload->n_sequences * ps_pages_for(ps_most_slots(workload));
}

/* A draft model's scores are not those of prompts, and it alone has no logits. */
static bool shares_scores(const ps_workload *workload)
{
    return workload->scores && workload->logit_rows;
}

size_t ps_muster_bytes(const ps_workload *workload)
{
    const uint32_t n_pages = workload->kept_pages + ps_passing_pages(workload, workload->rows);
    return ps_pages_bytes(n_pages, shares_scores(workload)) + ps_checkpoints_bytes(workload) +
           workload->rows * sizeof(ps_row) + workload->n_sequences * sizeof(ps_sequence) +
           (count_entries(workload) + workload->tree_slots) * sizeof(uint32_t);
}

ps_status ps_muster_create(ps_muster *muster, ps_engine *engine, ps_error *err)
{
    const ps_engine_config *setting = ps_engine_setting(engine);
    const ps_workload *workload = &setting->sizing->workload;
    *muster = (ps_muster){
        .engine = engine,
        .workload = workload,
        .pass_rows = setting->plan->pass_rows,
        .n_logits = setting->model->shape.dims[PS_DIM_VOCAB],
        .rows = calloc(setting->plan->pass_rows, sizeof *muster->rows),
        .sequences = calloc(workload->n_sequences, sizeof *muster->sequences),
        .entries = calloc(count_entries(workload), sizeof *muster->entries),
        .parents = calloc(workload->tree_slots + 1, sizeof *muster->parents),
    };
    if (!muster->rows || !muster->sequences || !muster->entries || !muster->parents)
        return ps_fail_memory(err, "the rows of a pass");
    ps_lodging *lodging = &muster->lodging;
    PS_TRY(ps_pages_create(&lodging->pool, workload->kept_pages,
                           ps_passing_pages(workload, muster->pass_rows), shares_scores(workload),
                           err));
    return ps_shape_has_states(&setting->model->shape)
               ? ps_checkpoints_create(&lodging->checkpoints, workload, lodging->pool, err)
               : PS_OK;
}

void ps_muster_free(ps_muster *muster)
{
    ps_checkpoints_destroy(muster->lodging.checkpoints);
    ps_pages_destroy(muster->lodging.pool);
    free(muster->rows);
    free(muster->sequences);
    free(muster->entries);
    free(muster->parents);
}

void ps_muster_begin(ps_muster *muster)
{
    muster->pass = (ps_pass){muster->rows, .sequences = muster->sequences};
    muster->n_entries = muster->n_parents = 0;
}

int32_t *ps_muster_enlist(ps_muster *muster, ps_trail *trail, uint32_t n_stored_branches)
{
    int32_t *parents = muster->parents + muster->n_parents;
    ps_sequence *sequence = &muster->sequences[muster->pass.n_sequences++];
    *sequence = ps_trail_enter(trail);
    sequence->pages = muster->entries + muster->n_entries;
    sequence->n_stored += n_stored_branches;
    sequence->parents = trail->n_branches ? parents : NULL;
    muster->n_parents += trail->n_branches;
    for (uint32_t i = 0; i < trail->n_pages; i++)
        muster->entries[muster->n_entries++] = ps_pages_entry(trail->pool, trail->pages[i]);
    return parents;
}

void ps_muster_add(ps_muster *muster, ps_row row)
{
    row.token = (uint32_t)row.token < muster->n_logits ? row.token : 0;
    row.sequence = muster->pass.n_sequences - 1;
    muster->rows[muster->pass.n_rows++] = row;
}

ps_status ps_muster_run(ps_muster *muster, ps_pass_results *results, ps_tally *tally, ps_error *err)
{
    if (muster->lodging.checkpoints)
        ps_checkpoints_give(muster->lodging.checkpoints, &muster->pass);
    ps_pages_end_pass(muster->lodging.pool);
    return ps_engine_pass(muster->engine, &muster->pass, results, tally, err);
}
