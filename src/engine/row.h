/* What a pass carries. A prompt, a batch and a tree of drafts differ only in their rows. */
#pragma once

#include "base/op.h"

enum { PS_NO_PARENT = -1 };

/* The deepest that a tree may be, and so the most moves that a sequence has. */
enum { PS_MAX_DEPTH = 64 };

typedef enum {
    PS_WANTS_NOTHING,
    PS_WANTS_LOGITS,
    PS_WANTS_SCORE,
    PS_WANTS_LOGITS_LATER, /* perhaps; only where the plan keeps the output resident */
    PS_WISHES,
} ps_wish;

typedef struct {
    int32_t token;
    uint32_t sequence; /* among the pass's */
    uint32_t position;
    ps_wish wants;
    int32_t target; /* of a score */
} ps_row;

/* Its rows take the slots after those stored, in order. A page's number holds for every layer. */
typedef struct {
    /* Entries of a page table. Stored pages may be shared, even with a sequence whose earlier rows
     * fill them in this pass. */
    const uint32_t *pages;
    uint32_t n_pages;
    uint32_t n_stored; /* slots, once the moves are made */

    /* A row attends to every slot up to its own. But with `parents`, the slots from n_trunk on are
     * the branches of a tree, stored or new, and a row there attends to the trunk, its ancestors
     * and itself. A parent is an earlier branch, or PS_NO_PARENT for the trunk's end. */
    const int32_t *parents;
    uint32_t n_trunk;

    /* Made in each layer before its rows, so that keeping a tree's path needs no pass of its own.
     */
    const ps_slot_move *moves;
    uint32_t n_moves;
} ps_sequence;

typedef struct {
    const ps_row *rows;
    uint32_t n_rows;
    const ps_sequence *sequences;
    uint32_t n_sequences;
    uint32_t n_top;       /* in each score */
    uint32_t n_next_rows; /* a guess, so that the right weights are fetched ahead; 0: as many */
} ps_pass;

/* One for each row that wants it, in order. They last until the next pass. */
typedef struct {
    const float *logits;
    const ps_score *scores;
} ps_pass_results;

/* The most that an engine will be asked for. Its memory is set aside for this. */
typedef struct {
    uint32_t n_sequences; /* in one pass */
    uint32_t context;     /* slots of KV in one sequence */
    uint32_t rows;        /* worth putting in one pass; the plan may allow fewer */
    uint32_t logit_rows;  /* in one pass */
    uint32_t tree_rows;   /* branches in one pass */
    uint32_t tree_slots;  /* branches in one sequence, which may go beyond its context */
    uint32_t tile_rows;   /* in one operation; 0 for the device's choice */
    uint32_t kept_pages;  /* of KV, for all sequences together */
    /* The longest sequence that goes through in one pass, on passing pages; 0 if none does. */
    uint32_t passing_rows;
    bool scores;
    bool defers_logits; /* some rows want them later */
    ps_kv_types kv_types;
} ps_workload;

static inline uint32_t ps_pages_for(uint32_t n_slots)
{
    return (n_slots + PS_PAGE_SLOTS - 1) / PS_PAGE_SLOTS;
}

static inline uint32_t ps_most_slots(const ps_workload *workload)
{
    return workload->context + workload->tree_slots;
}

/* Enough for every row of a pass, however they fall into sequences. */
static inline uint32_t ps_passing_pages(const ps_workload *workload, uint32_t pass_rows)
{
    return workload->passing_rows ? pass_rows / PS_PAGE_SLOTS + workload->n_sequences : 0;
}
