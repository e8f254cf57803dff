#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void ps_error_set(ps_error *err, const char *format, ...)
{
    /* Built apart, so that the old message may be one of the arguments. */
    ps_error next;
    va_list args;
    va_start(args, format);
    vsnprintf(next.message, sizeof next.message, format, args);
    va_end(args);
    *err = next;
}
