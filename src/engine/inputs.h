/* Gives a pass's rows their slots of KV, and describes to the kernels what each attends to. */
#pragma once

#include "engine/activations.h"
#include "engine/kv.h"

/* Consecutive rows that go through a block together. */
typedef struct {
    uint32_t first_row, n_rows;
    uint32_t first_group, n_groups;
    uint32_t max_group_rows, max_slots;
    bool is_rehearsal; /* for timing: no rows are described, so nothing attends or is picked */
} ps_tile;

typedef struct {
    uint32_t stored; /* its length before the pass */
    uint32_t pages;  /* where its pages begin in the pass's page table */
} ps_sequence_note;

/* The caller provides the arrays. */
typedef struct {
    ps_tile *tiles;          /* enough for the largest pass */
    ps_sequence_note *notes; /* [n_sequences] */
    uint32_t n_tiles, n_picks, n_sequences;
    double mean_slots;
} ps_pass_layout;

/* Appends the rows to their sequences, and fills `layout` and all of `inputs` but x and turns.
 * Rows that the workload did not provide for are refused, and leave `kv` as it was. */
ps_status ps_inputs_describe(const ps_inputs *inputs, ps_pass_layout *layout, ps_kv *kv,
                             const ps_workload *workload, const ps_row *rows, uint32_t n_rows,
                             ps_error *err);
