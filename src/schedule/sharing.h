/* A sequence's pages: those that it finds filled, and those that it fills for others to find. */
#pragma once

#include "schedule/flight.h"

/* With no pages yet: holds the listed ones that its tokens begin with, short of the last token.
 * A passing page that is wanted twice becomes a kept one, while the room is above `reserved`. */
void ps_share_find(ps_flight *flight, ps_pages *pages, uint32_t reserved);

/* The pages that it lacks for `n_slots`. */
uint32_t ps_share_lack(const ps_flight *flight, uint32_t n_slots);

/* Takes the pages for its n_rows, and lists those that the rows will complete. */
void ps_share_extend(ps_flight *flight, ps_pages *pages);

/* After a pass, and in the order of its rows: before the sequence takes its own results, the scores
 * of the pages that it found; and afterwards, those of the pages from `first_slot` on. */
void ps_share_take_scores(ps_flight *flight, ps_pages *pages);
void ps_share_give_scores(const ps_flight *flight, ps_pages *pages, uint32_t first_slot);

/* Drops them all. It would have to be computed again, as far as they are not found. */
void ps_share_drop(ps_flight *flight, ps_pages *pages);
