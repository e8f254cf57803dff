#include "base/spelling.h"

#include <string.h>

#include "base/size.h"

static const ps_spelling *spellings;

void ps_spelling_set(const ps_spelling *table)
{
    spellings = table;
}

static const ps_spelling *find_at(const char *text)
{
    for (const ps_spelling *row = spellings; row->phrase; row++) {
        const size_t length = strlen(row->phrase);
        if (strncmp(text, row->phrase, length) == 0 && strchr(" ,;:)", text[length]))
            return row;
    }
    return NULL;
}

void ps_spelling_apply(char *text, size_t capacity)
{
    for (char *at = text; spellings && *at; at++) {
        const ps_spelling *row = at == text || strchr(" (", at[-1]) ? find_at(at) : NULL;
        if (!row)
            continue;
        const char *rest = at + strlen(row->phrase);
        const size_t room = capacity - 1 - (size_t)(at - text);
        const size_t n_new = PS_MIN(strlen(row->replacement), room);
        const size_t n_rest = PS_MIN(strlen(rest), room - n_new);
        memmove(at + n_new, rest, n_rest);
        memcpy(at, row->replacement, n_new);
        at[n_new + n_rest] = '\0';
    }
}
