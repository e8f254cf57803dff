/* Failures: a status for the program and one sentence for the user. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    PS_OK,
    PS_USAGE,       /* the request itself is wrong: exit status 2 */
    PS_BAD_INPUT,   /* a file or reply is damaged, or is not what it should be */
    PS_UNSUPPORTED, /* valid, but not something penstock can do */
    PS_NO_MEMORY,   /* the system refused it */
    PS_OVER_BUDGET, /* the plan does not fit */
    PS_IO,
    PS_DEVICE,
    PS_INTERRUPTED,
} ps_status;

typedef struct {
    char message[1024]; /* the cause and the way out; no full stop, no newline */
} ps_error;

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
