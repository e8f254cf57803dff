#include "cli/words.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

#define SEPARATORS ", |"

bool ps_words_next(const char **list, char word[PS_WORD_BYTES])
{
    *list += strspn(*list, SEPARATORS);
    const size_t length = strcspn(*list, SEPARATORS);
    snprintf(word, PS_WORD_BYTES, "%.*s", (int)length, *list);
    *list += length;
    return length && strcmp(word, "...") != 0;
}

int ps_words_find(const char *list, const char *word)
{
    char listed[PS_WORD_BYTES];
    for (int place = 0; ps_words_next(&list, listed); place++)
        if (fnmatch(listed, word, 0) == 0)
            return place;
    return -1;
}

/* The fewest insertions, deletions, changes and swaps of neighbours. `b` fits PS_WORD_BYTES. */
static size_t count_edits(const char *a, const char *b)
{
    const size_t n_a = strlen(a), n_b = strlen(b);
    size_t rows[3][PS_WORD_BYTES] = {{0}};
    for (size_t i = 0; i <= n_a; i++) {
        size_t *row = rows[i % 3];
        const size_t *last = rows[(i + 2) % 3], *before = rows[(i + 1) % 3];
        for (size_t j = 0; j <= n_b; j++) {
            row[j] = i && j ? PS_MIN(PS_MIN(last[j], row[j - 1]) + 1,
                                     last[j - 1] + (a[i - 1] != b[j - 1]))
                            : i + j;
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = PS_MIN(row[j], before[j - 2] + 1);
        }
    }
    return rows[n_a % 3][n_b];
}

/* Dashes do not count. A word is near if a third of it is mistyped, or if it is only cut short. */
void ps_nearest_offer(ps_nearest *nearest, const char *list)
{
    const char *typed = nearest->to + strspn(nearest->to, "-");
    const size_t length = strlen(typed), most = length / 3;
    char word[PS_WORD_BYTES];
    while (ps_words_next(&list, word)) {
        const char *bare = word + strspn(word, "-");
        size_t distance = count_edits(typed, bare);
        if (most && strncmp(typed, bare, length) == 0)
            distance = PS_MIN(distance, 1);
        if (distance <= most && (!nearest->word[0] || distance < nearest->distance)) {
            memcpy(nearest->word, word, sizeof word);
            nearest->distance = distance;
        }
    }
}
