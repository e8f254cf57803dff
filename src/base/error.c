#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void ps_text_defuse(char *text)
{
    for (unsigned char *c = (unsigned char *)text; *c; c++) {
        if (c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0) /* U+0080 to U+009F */
            c[0] = c[1] = '?';
        if (*c < ' ' || *c == 0x7F)
            *c = '?';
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
    ps_text_defuse(next.message);
    *err = next;
}
