/* Messages name parameters, as in "lower params.context". A program whose users know them by other
 * names sets those once, before it starts a thread, and every error and notice then has them. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *phrase, *replacement;
} ps_spelling;

/* Borrows the table, which ends with a row of NULLs. The first row that matches whole words is
 * taken. */
void ps_spelling_set(const ps_spelling *table);

/* In place. What no longer fits in `capacity` bytes is cut off. */
void ps_spelling_apply(char *text, size_t capacity);
