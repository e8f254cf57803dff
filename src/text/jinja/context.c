#include "text/jinja/context.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/meter.h"

#ifdef __SANITIZE_ADDRESS__
/* A chunk for each piece, so that AddressSanitizer sees where pieces end. */
enum { CHUNK_BYTES = 0 };
#else
enum { CHUNK_BYTES = 64 << 10 };
#endif

struct chunk {
    chunk *next;
    int64_t bytes[];
};

ps_status ps_jinja_guard(context *c, void (*job)(context *c, void *state), void *state)
{
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return ps_fail_memory(c->err, "a template");
    const locale_t before = uselocale(plain);
    if (setjmp(c->escape) == 0)
        job(c, state);
    uselocale(before);
    freelocale(plain);
    return c->status;
}

void ps_jinja_chunks_free(chunk *chunks)
{
    while (chunks) {
        chunk *next = chunks->next;
        free(chunks);
        chunks = next;
    }
}

static char *add_chunk(context *c, size_t bytes)
{
    if (bytes > JINJA_MAX_MEMORY_BYTES - c->total_bytes)
        ps_jinja_fail(c, "the template passes the limit of %d MiB of memory",
                      JINJA_MAX_MEMORY_BYTES >> 20);
    chunk *added = ps_meter_take(bytes) ? malloc(sizeof *added + bytes) : NULL;
    if (!added)
        ps_jinja_throw(c, PS_NO_MEMORY, "out of memory for a template");
    added->next = c->chunks;
    c->chunks = added;
    c->total_bytes += bytes;
    return (char *)added->bytes;
}

void *ps_jinja_alloc(context *c, size_t bytes)
{
    if (!bytes || bytes > CHUNK_BYTES / 8)
        return add_chunk(c, bytes);
    bytes = ps_round_up(bytes, sizeof(int64_t));
    if (bytes > c->spare_bytes) {
        c->spare = add_chunk(c, CHUNK_BYTES);
        c->spare_bytes = CHUNK_BYTES;
    }
    c->spare_bytes -= bytes;
    return c->spare + c->spare_bytes;
}

void ps_jinja_throw(context *c, ps_status status, const char *format, ...)
{
    char text[sizeof c->err->message + 1];
    const size_t at = c->line ? (size_t)sprintf(text, "line %u: ", c->line) : 0;
    va_list args;
    va_start(args, format);
    vsnprintf(text + at, sizeof text - at, format, args);
    va_end(args);

    /* A message that is too long is cut between characters. */
    size_t length = strnlen(text, sizeof c->err->message - 1);
    while (length && (text[length] & 0xC0) == 0x80)
        length--;
    c->status = ps_fail(c->err, status, "%.*s", (int)length, text);
    longjmp(c->escape, 1);
}

void ps_jinja_spend(context *c, size_t n_steps)
{
    c->n_steps += n_steps;
    if (c->n_steps > JINJA_MAX_STEPS)
        ps_jinja_fail(c, "the template passes the limit of %d steps", JINJA_MAX_STEPS);
}

void ps_jinja_descend(context *c)
{
    ps_jinja_spend(c, 1);
    if (++c->depth > JINJA_MAX_DEPTH)
        ps_jinja_fail(c, "the template or its data passes the limit of %d levels of nesting",
                      JINJA_MAX_DEPTH);
}
