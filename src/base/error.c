#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/spelling.h"

void ps_text_defuse(char *text)
{
    while (*text) {
        int32_t code;
        const utf8proc_ssize_t n_read = utf8proc_iterate((const uint8_t *)text, -1, &code);
        const size_t length = n_read > 0 ? (size_t)n_read : 1;
        if (n_read <= 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC ||
            utf8proc_category(code) == UTF8PROC_CATEGORY_CF)
            memset(text, '?', length);
        text += length;
    }
}

void ps_error_set(ps_error *err, const char *format, ...)
{
    /* Built apart, so that the old message may be one of the arguments. */
    ps_error next;
    va_list args;
    va_start(args, format);
    vsnprintf(next.message, sizeof next.message, format, args);
    va_end(args);
    ps_spelling_apply(next.message, sizeof next.message);
    ps_text_defuse(next.message);
    *err = next;
}
