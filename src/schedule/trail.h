/* What one model's KV holds of a sequence: the pages that it found filled, those that it fills for
 * others to find, and beyond them the branches of a tree. */
#pragma once

#include "engine/row.h"
#include "schedule/pages.h"

/* The scores of a prompt's tokens, from `first` to just before `end`. */
typedef struct {
    ps_token_score *scores;
    uint32_t first, end;
    uint32_t next; /* the first that is still to come */
    uint32_t n_top;
} ps_scoring;

/* Starts zeroed but for the first four. */
typedef struct {
    ps_pages *pool;
    const int32_t *tokens;
    uint32_t *pages;    /* handles */
    ps_scoring scoring; /* zero for none */
    bool is_passing;

    uint32_t n_pages, n_listed, n_found; /* the first are listed, and the first of those found */
    uint32_t n_stored;                   /* of its tokens, once the moves are made */
    uint32_t n_rows;                     /* the next tokens, in the pass that is being made */
    uint32_t n_trunk, n_branches;        /* of its tree, if it has one */
    ps_slot_move moves[PS_MAX_DEPTH];    /* for its next pass */
    uint32_t n_moves;
} ps_trail;

/* With no pages yet: holds the listed ones that its `length` tokens begin with, short of the last.
 * A passing page that is wanted twice becomes a kept one, while the room is above `reserved`. */
void ps_trail_find(ps_trail *trail, uint32_t length, uint32_t reserved);

/* The pages that it lacks for `n_slots`. */
uint32_t ps_trail_lack(const ps_trail *trail, uint32_t n_slots);

/* Takes pages for that many rows, and lists those that they will complete. There must be room. */
void ps_trail_extend(ps_trail *trail, uint32_t n_rows);

/* The next branch after its tokens and rows, or PS_NO_PARENT if there is no page for one. */
int32_t ps_trail_branch(ps_trail *trail);
/* After a pass: the branch is its next token. */
void ps_trail_accept(ps_trail *trail, int32_t branch);
/* Gives back the pages of the other branches. */
void ps_trail_prune(ps_trail *trail);

/* After a pass, and in the order of its rows: before it takes its own results, the scores of the
 * pages that it found; and afterwards, those of its pages from `first_slot` on. */
void ps_trail_take_scores(ps_trail *trail);
void ps_trail_give_scores(const ps_trail *trail, uint32_t first_slot);

/* Drops all its pages. It would have to be computed again, as far as they are not found. */
void ps_trail_drop(ps_trail *trail);
