/* How some editors save text: with UTF-8's byte order mark at the start, or as UTF-16. */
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

#define PS_UTF16_ADVICE "UTF-16; save it as UTF-8, or convert it with iconv -f UTF-16 -t UTF-8"

/* By its mark, or by the zero bytes of two Latin characters. */
static inline bool ps_is_utf16(const char *text, size_t length)
{
    return (length >= 2 &&
            (memcmp(text, "\xFF\xFE", 2) == 0 || memcmp(text, "\xFE\xFF", 2) == 0)) ||
           (length >= 4 && ((!text[0] && !text[2]) || (!text[1] && !text[3])));
}
