/* Lists of names: arrays that end with NULL, or one string with spaces between them. */
#pragma once

#include <ctype.h>
#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>

#define PS_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* True if the name matches any of the glob patterns. NULL is an empty list. */
static inline bool ps_name_matches(const char *name, const char *const *patterns)
{
    for (; patterns && *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

static inline bool ps_name_is_listed(const char *name, size_t length, const char *names)
{
    for (size_t n; *names; names += n + (names[n] == ' ')) {
        n = strcspn(names, " ");
        if (n == length && memcmp(names, name, n) == 0)
            return true;
    }
    return false;
}

/* Whether the text has the name, other than as a part of a longer one. */
static inline bool ps_mentions(const char *text, const char *name)
{
    const size_t n = strlen(name);
    for (const char *at = text; n && (at = strstr(at, name)); at++) {
        const unsigned char before = at == text ? ' ' : at[-1], after = at[n];
        if (!isalnum(before) && before != '_' && !isalnum(after) && after != '_')
            return true;
    }
    return false;
}
