#include "kernels/check/require.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static jmp_buf *way_out;
static ps_status failure;
static ps_error cause;

ps_status attempt(void (*work)(void *context), void *context, ps_error *err)
{
    jmp_buf here;
    jmp_buf *const outer = way_out;
    way_out = &here;
    if (setjmp(here)) {
        way_out = outer;
        *err = cause;
        return failure;
    }
    work(context);
    way_out = outer;
    return PS_OK;
}

void give_up(ps_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.message, sizeof cause.message, format, arguments);
    va_end(arguments);
    ps_text_defuse(cause.message);
    failure = status;
    if (way_out)
        longjmp(*way_out, 1);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, cause.message);
    exit(EXIT_FAILURE);
}
