/* UTF-8's byte order mark, which some editors put at the start of a file. */
#pragma once

#include <stdbool.h>
#include <string.h>

enum { PS_BOM_BYTES = 3 };

/* The bytes to skip: PS_BOM_BYTES if the text starts with one, or else 0. */
static inline size_t ps_bom_length(const char *text, size_t length)
{
    const bool has_one = length >= PS_BOM_BYTES && memcmp(text, "\xEF\xBB\xBF", PS_BOM_BYTES) == 0;
    return has_one ? PS_BOM_BYTES : 0;
}
