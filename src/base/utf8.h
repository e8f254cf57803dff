/* Reading UTF-8 that may be broken. */
#pragma once

#include <utf8proc.h>

static inline bool ps_utf8_is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* The characters that begin in the text. */
static inline size_t ps_utf8_count(const char *text, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += !ps_utf8_is_continuation(text[i]);
    return count;
}

/* The length of the character that starts the text, or 0 if none does. */
static inline size_t ps_utf8_read(const char *text, size_t length, int32_t *code)
{
    const ptrdiff_t n = utf8proc_iterate((const uint8_t *)text, (ptrdiff_t)length, code);
    return n > 0 ? (size_t)n : 0;
}
