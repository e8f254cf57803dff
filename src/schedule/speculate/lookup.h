/* N-gram lookup (prompt lookup): drafts with no model, from what followed where the sequence's last
 * tokens occurred before. */
#pragma once

#include "schedule/speculate/trees.h"

enum { PS_MATCH_CLASSES = 6 };

/* How often its draft tokens have been right, by the length of the match. */
typedef struct {
    double n_right[PS_MATCH_CLASSES], n_made[PS_MATCH_CLASSES];
} ps_lookup;

ps_lookup ps_lookup_start(void);

/* Grows chains from `root`, which is the last of the tokens, at most `depth` deep. */
void ps_lookup_grow(const ps_lookup *lookup, ps_trees *trees, int32_t root, const int32_t *tokens,
                    uint32_t length, uint32_t depth);

/* Learns from whether lookup would have proposed the last token first. That takes no row of a pass,
 * so it also learns while it is not in use. */
void ps_lookup_learn(ps_lookup *lookup, const int32_t *tokens, uint32_t length);
