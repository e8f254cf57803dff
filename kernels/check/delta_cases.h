/* The runs, trees and paths that a delta-net layer and a plain convolution both take. */
#pragma once

#include "kernels/check/cases.h"

#define NONE PS_NO_STATE
#define TRANSIENT(number) ((number) | PS_TRANSIENT_STATE)

typedef enum { RUNS, TREES, PATHS } sequence_kind;

sequence_kind kind_of(const delta_shape *shape);

typedef struct {
    uint32_t n_sequences;
    uint32_t n_rows; /* of all together, with earlier branches and the rows between runs */
    uint32_t max_rows;
    char text[64]; /* such as "=5+1" */
} sequence_counts;

sequence_counts count_sequences(const delta_shape *shape);

/* The cached states and then the transient ones, or NULL if there are none. */
void add_state_pools(trial *t, const delta_shape *shape, float **fields[2], size_t state_floats,
                     buffer_role role, buffer *pools[2]);

void add_delta_runs(trial *t, const delta_shape *shape, const ps_delta_run **field);
/* They use n_rows + 1 notes. A tree's earlier branches have the rows before its first. */
void add_delta_trees(trial *t, const delta_shape *shape, const ps_delta_tree **field,
                     const int32_t **parents_field);
/* They use some of 2 n_rows notes. */
void add_delta_paths(trial *t, const delta_shape *shape, const ps_delta_path **field,
                     const uint32_t **numbers_field);
