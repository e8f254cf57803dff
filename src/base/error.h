/* Failures: a status for the program and one sentence for the user. */
#pragma once

#include "penstock.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The public types, by the names that the source uses. */
typedef penstock_status ps_status;
typedef penstock_error ps_error;
#define PS_OK PENSTOCK_OK
#define PS_USAGE PENSTOCK_USAGE
#define PS_BAD_INPUT PENSTOCK_BAD_INPUT
#define PS_UNSUPPORTED PENSTOCK_UNSUPPORTED
#define PS_NO_MEMORY PENSTOCK_NO_MEMORY
#define PS_OVER_BUDGET PENSTOCK_OVER_BUDGET
#define PS_IO PENSTOCK_IO
#define PS_DEVICE PENSTOCK_DEVICE
#define PS_INTERRUPTED PENSTOCK_INTERRUPTED

/* Turns control characters, invisible ones and broken UTF-8 into question marks: messages quote
 * files, and go to terminals and JSON. */
void ps_text_defuse(char *text);

void ps_error_set(ps_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Describes a failure and yields its status. A macro, so that analysers see the value. */
#define ps_fail(err, status, ...) (ps_error_set(err, __VA_ARGS__), (status))

#define ps_fail_memory(err, what) ps_fail(err, PS_NO_MEMORY, "out of memory for %s", what)

/* Returns a failure to the caller. Only for functions that hold nothing to release. */
#define PS_TRY(call)                                                                               \
    do {                                                                                           \
        const ps_status try_status = (call);                                                       \
        if (try_status != PS_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

#ifdef __cplusplus
}
#endif
