#include "schedule/track.h"

#include <string.h>

/* The rows of page `index` score the tokens from first_target(index) to just before the next's. */
static uint32_t first_target(uint32_t index)
{
    return index * PS_PAGE_SLOTS + 1;
}

static bool needs_scores(const ps_track *track, uint32_t index)
{
    return track->scoring.next < PS_MIN(first_target(index + 1), track->scoring.end);
}

static bool has_scores(const ps_track *track, uint32_t index)
{
    return first_target(index) >= track->scoring.first &&
           first_target(index + 1) <= track->scoring.end;
}

static ps_page_content content_of(const ps_track *track, uint32_t index, bool with_scores)
{
    return (ps_page_content){index ? track->pages[index - 1] : PS_NO_PAGE,
                             track->tokens + (size_t)index * PS_PAGE_SLOTS, with_scores,
                             track->scoring.n_top};
}

void ps_track_find(ps_track *track, uint32_t length, uint32_t reserved)
{
    ps_pages *pool = track->pool;
    while (first_target(track->n_pages + 1) <= length) {
        const ps_page_content content =
            content_of(track, track->n_pages, needs_scores(track, track->n_pages));
        const uint32_t page = ps_pages_find(pool, &content);
        if (page == PS_NO_PAGE)
            break;
        if (ps_pages_entry(pool, page) & PS_PASSING_PAGE) {
            if (ps_pages_room(pool) > reserved)
                ps_pages_keep(pool, page);
            else if (!track->is_passing)
                break;
        }
        ps_pages_hold(pool, page);
        track->pages[track->n_pages++] = page;
    }
    track->n_listed = track->n_found = track->n_pages;
    track->n_stored = track->n_pages * PS_PAGE_SLOTS;
}

uint32_t ps_track_lack(const ps_track *track, uint32_t n_slots)
{
    return ps_pages_for(n_slots) - PS_MIN(track->n_pages, ps_pages_for(n_slots));
}

void ps_track_extend(ps_track *track, uint32_t n_rows)
{
    track->n_rows = n_rows;
    if (!n_rows) /* its moves wait for a pass that it is in */
        return;
    const uint32_t n_slots = track->n_stored + n_rows;
    while (ps_track_lack(track, n_slots))
        track->pages[track->n_pages++] = ps_pages_take(track->pool, track->is_passing);
    for (; track->n_listed < n_slots / PS_PAGE_SLOTS; track->n_listed++) {
        const uint32_t index = track->n_listed;
        const ps_page_content content = content_of(track, index, has_scores(track, index));
        ps_pages_list(track->pool, track->pages[index], &content);
    }
}

int32_t ps_track_branch(ps_track *track)
{
    track->n_trunk = track->n_stored + track->n_rows;
    if (ps_track_lack(track, track->n_trunk + track->n_branches + 1)) {
        if (!ps_pages_room(track->pool))
            return PS_NO_PARENT;
        track->pages[track->n_pages++] = ps_pages_take(track->pool, false);
    }
    return (int32_t)track->n_branches++;
}

void ps_track_accept(ps_track *track, int32_t branch)
{
    const ps_slot_move move = {track->n_trunk + (uint32_t)branch, track->n_stored++};
    if (move.from != move.to)
        track->moves[track->n_moves++] = move;
}

static void keep_pages(ps_track *track, uint32_t n_pages)
{
    while (track->n_pages > n_pages)
        ps_pages_drop(track->pool, track->pages[--track->n_pages]);
    track->n_branches = 0;
}

void ps_track_prune(ps_track *track)
{
    keep_pages(track, ps_pages_for(track->n_moves ? track->moves[track->n_moves - 1].from + 1
                                                  : track->n_stored));
}

void ps_track_take_scores(ps_track *track)
{
    ps_scoring *scoring = &track->scoring;
    for (; scoring->next < PS_MIN(first_target(track->n_found), scoring->end); scoring->next++) {
        const uint32_t row = scoring->next - 1;
        ps_token_score *score = &scoring->scores[scoring->next - scoring->first];
        *score =
            ps_pages_scores(track->pool, track->pages[row / PS_PAGE_SLOTS])[row % PS_PAGE_SLOTS];
        score->n_top = PS_MIN(score->n_top, scoring->n_top);
    }
}

void ps_track_give_scores(const ps_track *track, uint32_t first_slot)
{
    for (uint32_t index = first_slot / PS_PAGE_SLOTS; index < track->n_listed; index++)
        if (has_scores(track, index))
            memcpy(ps_pages_scores(track->pool, track->pages[index]),
                   track->scoring.scores + (first_target(index) - track->scoring.first),
                   PS_PAGE_SLOTS * sizeof(ps_token_score));
}

/* Its pages go from the end, so that a prompt's beginning stays listed the longest. */
void ps_track_drop(ps_track *track)
{
    keep_pages(track, 0);
    track->n_listed = track->n_found = track->n_stored = track->n_rows = track->n_moves = 0;
}
