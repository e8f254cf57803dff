#include "schedule/sharing.h"

#include <string.h>

#include "base/size.h"

/* The rows of page `index` score the tokens from first_target(index) to just before the next's. */
static uint32_t first_target(uint32_t index)
{
    return index * PS_PAGE_SLOTS + 1;
}

static bool needs_scores(const ps_flight *flight, uint32_t index)
{
    return flight->next_scored < PS_MIN(first_target(index + 1), flight->task->n_prompt);
}

static bool has_scores(const ps_flight *flight, uint32_t index)
{
    return first_target(index) >= ps_flight_first_scored(flight) &&
           first_target(index + 1) <= flight->task->n_prompt;
}

static ps_page_content content_of(const ps_flight *flight, uint32_t index, bool with_scores)
{
    return (ps_page_content){index ? flight->pages[index - 1] : PS_NO_PAGE,
                             flight->tokens + (size_t)index * PS_PAGE_SLOTS, with_scores,
                             flight->task->n_top};
}

void ps_share_find(ps_flight *flight, ps_pages *pages, uint32_t reserved)
{
    while (first_target(flight->n_pages + 1) <= flight->length) {
        const ps_page_content content =
            content_of(flight, flight->n_pages, needs_scores(flight, flight->n_pages));
        const uint32_t page = ps_pages_find(pages, &content);
        if (page == PS_NO_PAGE)
            break;
        if (ps_pages_entry(pages, page) & PS_PASSING_PAGE) {
            if (ps_pages_room(pages) > reserved)
                ps_pages_keep(pages, page);
            else if (!flight->is_passing)
                break;
        }
        ps_pages_hold(pages, page);
        flight->pages[flight->n_pages++] = page;
    }
    flight->n_listed = flight->n_found = flight->n_pages;
    flight->n_stored = flight->n_pages * PS_PAGE_SLOTS;
}

uint32_t ps_share_lack(const ps_flight *flight, uint32_t n_slots)
{
    return ps_pages_for(n_slots) - PS_MIN(flight->n_pages, ps_pages_for(n_slots));
}

void ps_share_extend(ps_flight *flight, ps_pages *pages)
{
    const uint32_t n_slots = flight->n_stored + flight->n_rows;
    while (ps_share_lack(flight, n_slots))
        flight->pages[flight->n_pages++] = ps_pages_take(pages, flight->is_passing);
    for (; flight->n_listed < n_slots / PS_PAGE_SLOTS; flight->n_listed++) {
        const uint32_t index = flight->n_listed;
        const ps_page_content content = content_of(flight, index, has_scores(flight, index));
        ps_pages_list(pages, flight->pages[index], &content);
    }
}

void ps_share_take_scores(ps_flight *flight, ps_pages *pages)
{
    const uint32_t end = PS_MIN(first_target(flight->n_found), flight->task->n_prompt);
    for (; flight->next_scored < end; flight->next_scored++) {
        const uint32_t row = flight->next_scored - 1;
        ps_token_score *score =
            &flight->scores[flight->next_scored - ps_flight_first_scored(flight)];
        *score = ps_pages_scores(pages, flight->pages[row / PS_PAGE_SLOTS])[row % PS_PAGE_SLOTS];
        score->n_top = PS_MIN(score->n_top, flight->task->n_top);
    }
}

void ps_share_give_scores(const ps_flight *flight, ps_pages *pages, uint32_t first_slot)
{
    for (uint32_t index = first_slot / PS_PAGE_SLOTS; index < flight->n_listed; index++)
        if (has_scores(flight, index))
            memcpy(ps_pages_scores(pages, flight->pages[index]),
                   flight->scores + (first_target(index) - ps_flight_first_scored(flight)),
                   PS_PAGE_SLOTS * sizeof *flight->scores);
}

/* From the end, so that a prompt's beginning stays listed the longest. */
void ps_share_drop(ps_flight *flight, ps_pages *pages)
{
    while (flight->n_pages)
        ps_pages_drop(pages, flight->pages[--flight->n_pages]);
    flight->n_listed = flight->n_found = flight->n_stored = 0;
}
