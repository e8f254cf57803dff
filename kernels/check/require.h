/* How a case fails: it leaves at once, by longjmp, for the nearest `attempt`. So whatever a case
 * holds must be reachable from outside it. One thread only. */
#pragma once

#include "base/error.h"

/* Gives PS_OK if `work` returns, or else the failure: PS_BAD_INPUT for a wrong result. */
ps_status attempt(void (*work)(void *context), void *context, ps_error *err);

/* Outside any attempt, prints the message and ends the program. */
_Noreturn void give_up(ps_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define require(condition, ...) ((condition) ? (void)0 : give_up(PS_BAD_INPUT, __VA_ARGS__))

/* `call` describes its failure in `err`, which this declares. */
#define require_ok(call)                                                                           \
    do {                                                                                           \
        ps_error err;                                                                              \
        const ps_status required = (call);                                                         \
        if (required != PS_OK)                                                                     \
            give_up(required, "%s", err.message);                                                  \
    } while (0)
