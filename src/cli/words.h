/* The lists in the tables of options: "-t, --threads" and "auto|on|off". */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { PS_WORD_BYTES = 64 }; /* room for any word of those tables */

/* Copies out the list's first word, and moves past it. Returns false at the list's end. */
bool ps_words_next(const char **list, char word[PS_WORD_BYTES]);
/* The word's place, or -1. One in the list that ends in * stands for all that begin so. */
int ps_words_find(const char *list, const char *word);

/* The search for what a mistyped word meant. Set `to`, and leave the rest zero. */
typedef struct {
    const char *to;
    char word[PS_WORD_BYTES]; /* empty until one is near enough */
    size_t distance;
} ps_nearest;

void ps_nearest_offer(ps_nearest *nearest, const char *list);
