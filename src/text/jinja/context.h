/* One parse or one render: its arena, its limits, and the jump that ends it on a failure.
 * All memory is the arena's, so any function that takes a context may leave by that jump. */
#pragma once

#include <setjmp.h>

#include "base/error.h"
#include "base/size.h"

enum {
    JINJA_MAX_SOURCE_BYTES = 1 << 20,
    JINJA_MAX_TEXT_BYTES = 64 << 20, /* of the output, and of any other string */
    JINJA_MAX_MEMORY_BYTES = 1 << 30,
    JINJA_MAX_STEPS = 100000000,
    JINJA_MAX_DEPTH = 500,
    JINJA_MAX_RANGE = 100000, /* as in Jinja2's sandbox */
};

/* What one step pays for, so that a step takes about the same time whatever it is spent on. */
enum { COPIED_BYTES_PER_STEP = 64, DECODED_BYTES_PER_STEP = 4 };

typedef struct chunk chunk;

typedef struct {
    chunk *chunks;
    char *spare;
    size_t spare_bytes, total_bytes, n_steps;
    unsigned depth, line; /* line: of the template, for messages; 0 for none */
    ps_status status;
    ps_error *err;
    jmp_buf escape;
} context;

/* Runs `job` in the C locale, and catches its failure. The caller frees c->chunks. */
ps_status ps_jinja_guard(context *c, void (*job)(context *c, void *state), void *state);
void ps_jinja_chunks_free(chunk *chunks);

/* Aligned for any value, and not cleared. */
void *ps_jinja_alloc(context *c, size_t bytes) __attribute__((returns_nonnull));

_Noreturn void ps_jinja_throw(context *c, ps_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

#define ps_jinja_fail(c, ...) ps_jinja_throw(c, PS_BAD_INPUT, __VA_ARGS__)

/* `what` is the format of a construct's name. */
#define ps_jinja_lack(c, what, ...)                                                                \
    ps_jinja_throw(c, PS_UNSUPPORTED, what " is not supported", ##__VA_ARGS__)

void ps_jinja_spend(context *c, size_t n_steps);

/* Every recursion passes through this pair. */
void ps_jinja_descend(context *c);
static inline void ps_jinja_ascend(context *c)
{
    c->depth--;
}
