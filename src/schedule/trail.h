/* What one model holds of a sequence: the pages that it found filled, those that it fills for
 * others to find, and beyond them the branches of a tree. */
#pragma once

#include "schedule/checkpoints.h"

/* The scores of a prompt's tokens, from `first` to just before `end`. */
typedef struct {
    ps_token_score *scores;
    uint32_t first, end;
    uint32_t next; /* the first that is still to come */
    uint32_t n_top;
} ps_scoring;

/* What an engine has for its sequences. */
typedef struct {
    ps_pages *pool;
    ps_checkpoints *checkpoints; /* NULL if its model has no states */
} ps_lodging;

typedef struct {
    ps_pages *pool;
    ps_checkpoints *checkpoints;
    const int32_t *tokens;
    uint32_t n_prompt;
    uint32_t *pages;    /* handles */
    ps_scoring scoring; /* zero for none */
    ps_cache_scope scope;
    bool is_passing;

    uint32_t n_pages, n_listed, n_found; /* the first are listed, and the first of those found */
    uint32_t n_stored;                   /* of its tokens, with those of its path */
    uint32_t n_rows;                     /* the next tokens, in the pass that is being made */
    uint32_t n_trunk, n_branches;        /* of its tree, if it has one */
    uint32_t path[PS_MAX_DEPTH];         /* the branches to keep, for its next pass */
    uint32_t n_path;

    uint32_t seat, origin; /* or PS_NO_STATE; the checkpoint only until its first pass */
    uint32_t n_fork_pages; /* that it has in common with an earlier one, but no checkpoint after */
    uint64_t last_saved;   /* the serial of its output's page with a checkpoint */
} ps_trail;

/* `pages` is room for its handles. */
static inline ps_trail ps_trail_begin(ps_lodging lodging, const int32_t *tokens, uint32_t n_prompt,
                                      uint32_t *pages)
{
    return (ps_trail){lodging.pool,        lodging.checkpoints,  tokens, n_prompt, pages,
                      .seat = PS_NO_STATE, .origin = PS_NO_STATE};
}

/* With no pages yet: holds the listed ones that its `length` tokens begin with, short of the last.
 * With states, only as far as a checkpoint. A passing page that is wanted twice becomes a kept one,
 * while the room is above `reserved`. */
void ps_trail_find(ps_trail *trail, uint32_t length, uint32_t reserved);

/* The pages that it lacks for `n_slots`. */
uint32_t ps_trail_lack(const ps_trail *trail, uint32_t n_slots);

/* Whether it has a seat, can have one, or needs none. */
bool ps_trail_can_sit(const ps_trail *trail);

/* Takes a seat, and pages for that many rows, and lists those that they will complete. There must
 * be room. */
void ps_trail_extend(ps_trail *trail, uint32_t n_rows);

/* The next branch after its tokens and rows, or PS_NO_PARENT if there is no room for one. */
int32_t ps_trail_branch(ps_trail *trail);
/* After a pass: the branch is its next token. */
void ps_trail_accept(ps_trail *trail, int32_t branch);
/* Gives back the pages of the other branches. */
void ps_trail_prune(ps_trail *trail);

/* After a pass, and in the order of its rows: before it takes its own results, the scores of the
 * pages that it found; and afterwards, those of its pages from `first_slot` on. */
void ps_trail_take_scores(ps_trail *trail);
void ps_trail_give_scores(const ps_trail *trail, uint32_t first_slot);

/* For the pass that is being made, without its pages and tree. Its path and origin are then spent.
 */
ps_sequence ps_trail_enter(ps_trail *trail);

/* Drops all its pages, and its seat. It would have to be computed again, as far as they are not
 * found. */
void ps_trail_drop(ps_trail *trail);
