/* The regular expressions of JSON Schema: `pattern`, and those that stand for a `format`. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

typedef enum { PS_PATTERN_BAD, PS_PATTERN_MISSES, PS_PATTERN_MATCHES } ps_pattern_result;

/* Looks anywhere in a string. A search that would take too long is PS_PATTERN_BAD too. */
ps_pattern_result ps_pattern_search(const char *pattern, const json_t *string);

/* NULL for a format that is not checked. */
const char *ps_pattern_of_format(const char *format);
