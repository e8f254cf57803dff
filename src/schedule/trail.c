#include "schedule/trail.h"

#include <string.h>

/* The rows of page `index` score the tokens from first_target(index) to just before the next's. */
static uint32_t first_target(uint32_t index)
{
    return index * PS_PAGE_SLOTS + 1;
}

static bool needs_scores(const ps_trail *trail, uint32_t index)
{
    return trail->scoring.next < PS_MIN(first_target(index + 1), trail->scoring.end);
}

static bool has_scores(const ps_trail *trail, uint32_t index)
{
    return first_target(index) >= trail->scoring.first &&
           first_target(index + 1) <= trail->scoring.end;
}

static ps_page_content content_of(const ps_trail *trail, uint32_t index, bool with_scores)
{
    return (ps_page_content){index ? trail->pages[index - 1] : PS_NO_PAGE,
                             trail->tokens + (size_t)index * PS_PAGE_SLOTS, with_scores,
                             trail->scoring.n_top};
}

void ps_trail_find(ps_trail *trail, uint32_t length, uint32_t reserved)
{
    ps_pages *pool = trail->pool;
    while (first_target(trail->n_pages + 1) <= length) {
        const ps_page_content content =
            content_of(trail, trail->n_pages, needs_scores(trail, trail->n_pages));
        const uint32_t page = ps_pages_find(pool, &content);
        if (page == PS_NO_PAGE)
            break;
        if (ps_pages_entry(pool, page) & PS_PASSING_PAGE) {
            if (ps_pages_room(pool) > reserved)
                ps_pages_keep(pool, page);
            else if (!trail->is_passing)
                break;
        }
        ps_pages_hold(pool, page);
        trail->pages[trail->n_pages++] = page;
    }
    trail->n_listed = trail->n_found = trail->n_pages;
    trail->n_stored = trail->n_pages * PS_PAGE_SLOTS;
}

uint32_t ps_trail_lack(const ps_trail *trail, uint32_t n_slots)
{
    return ps_pages_for(n_slots) - PS_MIN(trail->n_pages, ps_pages_for(n_slots));
}

void ps_trail_extend(ps_trail *trail, uint32_t n_rows)
{
    trail->n_rows = n_rows;
    if (!n_rows) /* its moves wait for a pass that it is in */
        return;
    const uint32_t n_slots = trail->n_stored + n_rows;
    while (ps_trail_lack(trail, n_slots))
        trail->pages[trail->n_pages++] = ps_pages_take(trail->pool, trail->is_passing);
    for (; trail->n_listed < n_slots / PS_PAGE_SLOTS; trail->n_listed++) {
        const uint32_t index = trail->n_listed;
        const ps_page_content content = content_of(trail, index, has_scores(trail, index));
        ps_pages_list(trail->pool, trail->pages[index], &content);
    }
}

int32_t ps_trail_branch(ps_trail *trail)
{
    trail->n_trunk = trail->n_stored + trail->n_rows;
    if (ps_trail_lack(trail, trail->n_trunk + trail->n_branches + 1)) {
        if (!ps_pages_room(trail->pool))
            return PS_NO_PARENT;
        trail->pages[trail->n_pages++] = ps_pages_take(trail->pool, false);
    }
    return (int32_t)trail->n_branches++;
}

void ps_trail_accept(ps_trail *trail, int32_t branch)
{
    const ps_slot_move move = {trail->n_trunk + (uint32_t)branch, trail->n_stored++};
    if (move.from != move.to)
        trail->moves[trail->n_moves++] = move;
}

static void keep_pages(ps_trail *trail, uint32_t n_pages)
{
    while (trail->n_pages > n_pages)
        ps_pages_drop(trail->pool, trail->pages[--trail->n_pages]);
    trail->n_branches = 0;
}

void ps_trail_prune(ps_trail *trail)
{
    keep_pages(trail, ps_pages_for(trail->n_moves ? trail->moves[trail->n_moves - 1].from + 1
                                                  : trail->n_stored));
}

void ps_trail_take_scores(ps_trail *trail)
{
    ps_scoring *scoring = &trail->scoring;
    for (; scoring->next < PS_MIN(first_target(trail->n_found), scoring->end); scoring->next++) {
        const uint32_t row = scoring->next - 1;
        ps_token_score *score = &scoring->scores[scoring->next - scoring->first];
        *score =
            ps_pages_scores(trail->pool, trail->pages[row / PS_PAGE_SLOTS])[row % PS_PAGE_SLOTS];
        score->n_top = PS_MIN(score->n_top, scoring->n_top);
    }
}

void ps_trail_give_scores(const ps_trail *trail, uint32_t first_slot)
{
    for (uint32_t index = first_slot / PS_PAGE_SLOTS; index < trail->n_listed; index++)
        if (has_scores(trail, index))
            memcpy(ps_pages_scores(trail->pool, trail->pages[index]),
                   trail->scoring.scores + (first_target(index) - trail->scoring.first),
                   PS_PAGE_SLOTS * sizeof(ps_token_score));
}

/* Its pages go from the end, so that a prompt's beginning stays listed the longest. */
void ps_trail_drop(ps_trail *trail)
{
    keep_pages(trail, 0);
    trail->n_listed = trail->n_found = trail->n_stored = trail->n_rows = trail->n_moves = 0;
}
