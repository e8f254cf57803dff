#include "schedule/trail.h"

#include <string.h>

/* The next turn's prompt leaves out or changes up to this many of the last one's final tokens,
 * which begin the reply. */
enum { TURN_MARGIN = 8 };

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
                             trail->scoring.n_top, trail->scope};
}

static void keep_pages(ps_trail *trail, uint32_t n_pages)
{
    while (trail->n_pages > n_pages)
        ps_pages_drop(trail->pool, trail->pages[--trail->n_pages]);
    trail->n_branches = 0;
}

/* Where two prompts part, a third probably will. If the first is in the coming pass it can still
 * leave a checkpoint there. If not, this one will, unless there is one a page before. */
static void go_back_to_checkpoint(ps_trail *trail)
{
    const uint32_t n_common = trail->n_pages;
    if (n_common && ps_pages_is_filling(trail->pool, trail->pages[n_common - 1]))
        ps_checkpoints_want(trail->checkpoints, trail->pages[n_common - 1], n_common, 0);
    uint32_t n_pages = n_common;
    trail->origin = ps_checkpoints_find(trail->checkpoints, trail->pages, &n_pages);
    if (n_pages)
        ps_checkpoints_hold(trail->checkpoints, trail->origin);
    trail->n_fork_pages = !n_pages || n_common > n_pages + 1 ? n_common : 0;
    keep_pages(trail, n_pages);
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
    if (trail->checkpoints)
        go_back_to_checkpoint(trail);
    trail->n_listed = trail->n_found = trail->n_pages;
    trail->n_stored = trail->n_pages * PS_PAGE_SLOTS;
}

uint32_t ps_trail_lack(const ps_trail *trail, uint32_t n_slots)
{
    return ps_pages_for(n_slots) - PS_MIN(trail->n_pages, ps_pages_for(n_slots));
}

static bool lacks_seat(const ps_trail *trail)
{
    return trail->checkpoints && !trail->is_passing && trail->seat == PS_NO_STATE;
}

bool ps_trail_can_sit(const ps_trail *trail)
{
    return !lacks_seat(trail) || ps_seat_is_free(trail->checkpoints);
}

/* The next turn goes on from the prompt's end, or from the output's if it repeats that whole. A
 * single checkpoint goes to the first, which is always of use. */
static void want_checkpoints(ps_trail *trail)
{
    const ps_workload *workload = ps_checkpoints_workload(trail->checkpoints);
    const uint32_t n_turn_pages =
        (trail->n_prompt - PS_MIN(trail->n_prompt, TURN_MARGIN)) / PS_PAGE_SLOTS;
    for (uint32_t n = trail->n_listed; n > trail->n_stored / PS_PAGE_SLOTS; n--) {
        const uint32_t page = trail->pages[n - 1];
        const bool ends_output = n == trail->n_listed && n * PS_PAGE_SLOTS > trail->n_prompt &&
                                 workload->n_checkpoints > 1;
        ps_pages_set_filling(trail->pool, page);
        if (n == trail->n_fork_pages ||
            (workload->expects_turns && (n == n_turn_pages || ends_output)))
            ps_checkpoints_want(trail->checkpoints, page, n, ends_output ? trail->last_saved : 0);
        if (ends_output)
            trail->last_saved = ps_pages_serial(trail->pool, page);
    }
}

void ps_trail_extend(ps_trail *trail, uint32_t n_rows)
{
    trail->n_rows = n_rows;
    if (!n_rows) /* its path waits for a pass that it is in */
        return;
    const uint32_t n_slots = trail->n_stored + n_rows;
    while (ps_trail_lack(trail, n_slots))
        trail->pages[trail->n_pages++] = ps_pages_take(trail->pool, trail->is_passing);
    for (; trail->n_listed < n_slots / PS_PAGE_SLOTS; trail->n_listed++) {
        const uint32_t index = trail->n_listed;
        const ps_page_content content = content_of(trail, index, has_scores(trail, index));
        ps_pages_list(trail->pool, trail->pages[index], &content);
    }
    if (lacks_seat(trail))
        trail->seat = ps_seat_take(trail->checkpoints);
    if (trail->checkpoints)
        want_checkpoints(trail);
}

int32_t ps_trail_branch(ps_trail *trail)
{
    trail->n_trunk = trail->n_stored + trail->n_rows;
    if (trail->checkpoints &&
        trail->n_branches == ps_seat_branches(ps_checkpoints_workload(trail->checkpoints)))
        return PS_NO_PARENT;
    if (ps_trail_lack(trail, trail->n_trunk + trail->n_branches + 1)) {
        if (!ps_pages_room(trail->pool))
            return PS_NO_PARENT;
        trail->pages[trail->n_pages++] = ps_pages_take(trail->pool, false);
    }
    return (int32_t)trail->n_branches++;
}

void ps_trail_accept(ps_trail *trail, int32_t branch)
{
    trail->path[trail->n_path++] = (uint32_t)branch;
    trail->n_stored++;
}

void ps_trail_prune(ps_trail *trail)
{
    const ps_sequence kept = {
        .n_stored = trail->n_stored, .path = trail->path, .n_path = trail->n_path};
    keep_pages(trail, ps_pages_for(ps_slots_alive(&kept)));
}

static void leave_origin(ps_trail *trail)
{
    if (trail->checkpoints && trail->origin != PS_NO_STATE)
        ps_checkpoints_drop(trail->checkpoints, trail->origin);
    trail->origin = PS_NO_STATE;
    trail->n_path = 0;
}

ps_sequence ps_trail_enter(ps_trail *trail)
{
    const ps_sequence sequence = {
        .n_pages = trail->n_pages,
        .n_stored = trail->n_stored,
        .n_trunk = trail->n_trunk,
        .path = trail->path,
        .n_path = trail->n_path,
        .origin = trail->origin == PS_NO_STATE ? trail->seat : trail->origin,
        .seat = trail->seat,
    };
    leave_origin(trail);
    return sequence;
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
    trail->n_listed = trail->n_found = trail->n_stored = trail->n_rows = 0;
    leave_origin(trail);
    if (trail->checkpoints && trail->seat != PS_NO_STATE)
        ps_seat_leave(trail->checkpoints, trail->seat);
    trail->seat = PS_NO_STATE;
}
