/* Fills a pass's spare rows with trees of draft tokens, from repeats and from a draft model, as far
 * as they are expected to pay. It never changes what is picked. */
#pragma once

#include "schedule/batch_builder.h"
#include "schedule/sequence.h"

typedef struct {
    ps_engine *model; /* the draft's, with ps_draft_workload, perhaps the target's own; or NULL */
    bool looks_up;
    bool is_fixed; /* every pass takes the workload's tree_rows, whatever they cost */
} ps_drafting;

/* The branches that a draft model may go through, for a tree that keeps the best `n_nodes`. */
static inline uint32_t ps_draft_slots(uint32_t n_nodes)
{
    return 2 * n_nodes + PS_MAX_DEPTH;
}

/* With room for trees of `n_nodes` in all. Unless `defers`, each has its logits in the pass. */
ps_workload ps_drafting_workload(ps_workload plain, uint32_t n_nodes, bool defers);
/* The draft model's, beside such a one. Its KV has the target's types, if its heads allow. */
ps_workload ps_draft_workload(const ps_workload *target, const ps_shape *draft,
                              uint32_t ubatch_rows);

/* So few have their logits in the pass even where more would not. */
enum { PS_FEW_NODES = 31 };
/* Each node's KV and activations take room from weights, and beyond this few are ever reached. */
enum { PS_USUAL_MOST_NODES = 512 };

typedef struct ps_drafter ps_drafter;

/* The RAM that it will take, apart from the draft model's. */
size_t ps_drafter_bytes(const ps_workload *workload, const ps_shape *shape);

/* Borrows the target's batch builder. */
ps_status ps_drafter_create(ps_drafter **out, ps_drafting drafting, ps_batch_builder *target,
                            ps_error *err);
void ps_drafter_destroy(ps_drafter *drafter);

/* The draft's, or zeros. */
ps_kv_pools ps_drafter_pools(const ps_drafter *drafter);

/* Once the sequences have their rows: gives those that are generating their trees, of `n_free_rows`
 * branches at most. Adds the draft tokens, and the time that they took, to the tally. */
ps_status ps_drafter_propose(ps_drafter *drafter, ps_sequence *const *sequences,
                             uint32_t n_sequences, uint32_t n_free_rows, ps_stats *stats,
                             ps_error *err);

/* Adds the sequence's branches to the target's pass, after its other rows. */
void ps_drafter_add_rows(ps_drafter *drafter, const ps_sequence *sequence, int32_t *parents);

/* Whether the branches have their logits only when they are asked for. */
bool ps_drafter_defers(const ps_drafter *drafter);

/* After each pick. If the token is a branch, keeps its KV and returns it: its logits give the next
 * pick. Otherwise ends the sequence's tree, and returns PS_NO_PARENT. */
int32_t ps_drafter_follow(ps_drafter *drafter, ps_sequence *sequence);
