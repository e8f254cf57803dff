/* Lists of names, which end with NULL. */
#pragma once

#include <fnmatch.h>
#include <stdbool.h>
#include <stddef.h>

#define PS_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* True if the name matches any of the glob patterns. NULL is an empty list. */
static inline bool ps_name_matches(const char *name, const char *const *patterns)
{
    for (; patterns && *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}
