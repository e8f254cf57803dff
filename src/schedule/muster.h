/* Puts a pass together from trails, for one engine. */
#pragma once

#include "engine/engine.h"
#include "schedule/trail.h"

typedef struct {
    ps_engine *engine;
    const ps_workload *workload;
    uint32_t pass_rows, n_logits;
    ps_lodging lodging;

    ps_pass pass;
    ps_row *rows;
    ps_sequence *sequences;
    uint32_t *entries;
    int32_t *parents;
    size_t n_entries, n_parents;
} ps_muster;

/* The RAM that it will take. */
size_t ps_muster_bytes(const ps_workload *workload);

/* Free it either way. */
ps_status ps_muster_create(ps_muster *muster, ps_engine *engine, ps_error *err);
void ps_muster_free(ps_muster *muster);

void ps_muster_begin(ps_muster *muster);

/* Begins a sequence, with the trail's path and the first `n_stored_branches` of its tree. Returns
 * the parents of all its branches, for the caller to fill. */
int32_t *ps_muster_enlist(ps_muster *muster, ps_trail *trail, uint32_t n_stored_branches);

/* To the last sequence. A token that the model lacks goes in as token 0. */
void ps_muster_add(ps_muster *muster, ps_row row);

/* Runs the pass, as ps_engine_pass does. */
ps_status ps_muster_run(ps_muster *muster, ps_pass_results *results, ps_tally *tally,
                        ps_error *err);
