/* Lists of names: arrays that end with NULL, or one string with spaces between them. */
#pragma once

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
