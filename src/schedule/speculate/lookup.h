/* Guesses with no model: what followed where a sequence's last tokens have stood before. */
#pragma once

#include "schedule/speculate/forest.h"

enum { PS_MATCH_CLASSES = 6 };

/* How often such guesses have been right, by the length of the match. */
typedef struct {
    double n_right[PS_MATCH_CLASSES], n_made[PS_MATCH_CLASSES];
} ps_lookup;

ps_lookup ps_lookup_start(void);

/* Grows chains from `root`, which is the last of the tokens, at most `depth` deep. */
void ps_lookup_grow(const ps_lookup *lookup, ps_forest *forest, int32_t root, const int32_t *tokens,
                    uint32_t length, uint32_t depth);

/* From whether the last token would have been its first guess. That costs no row, so it learns
 * while it is not used too. */
void ps_lookup_learn(ps_lookup *lookup, const int32_t *tokens, uint32_t length);
