/* A request's body, from bytes as they arrive to JSON, in bounded memory. */
#include <stdlib.h>
#include <string.h>

#include "api/text.h"
#include "base/bom.h"
#include "base/json_limits.h"
#include "serve/exchange.h"

/* Parsing, rendering and tokenizing take many times a body's size, so larger ones than this take
 * turns. */
enum { SMALL_BYTES = 256 << 10 };

enum { CONTENT_TOO_LARGE = 413 }; /* which versions of libmicrohttpd name differently */

static void let_go(ps_exchange *x)
{
    atomic_fetch_sub(&x->bodies->bytes, x->capacity);
    free(x->text);
    x->text = NULL;
    x->capacity = 0;
}

void ps_exchange_check_length(ps_exchange *x, uint64_t length)
{
    if (length > PS_MAX_BODY_BYTES)
        ps_exchange_refuse(x, CONTENT_TOO_LARGE, "request_too_large",
                           "the body is over the limit of %d MiB", PS_MAX_BODY_BYTES >> 20);
}

static void grow(ps_exchange *x, size_t needed)
{
    const size_t capacity = PS_MIN(2 * needed, PS_MAX_BODY_BYTES), more = capacity - x->capacity;
    const size_t held = atomic_fetch_add(&x->bodies->bytes, more) + more;
    x->capacity = capacity;
    char *text =
        held <= PS_MAX_BODIES_BYTES || needed <= SMALL_BYTES ? realloc(x->text, capacity) : NULL;
    if (text)
        x->text = text;
    else
        ps_exchange_refuse(x, MHD_HTTP_TOO_MANY_REQUESTS, "queue_full",
                           "too many large requests are arriving at once; try again later");
}

void ps_exchange_receive(ps_exchange *x, const char *bytes, size_t length)
{
    const size_t at = x->length;
    x->length += length;
    ps_exchange_check_length(x, x->length);
    if (!x->status && x->length > x->capacity)
        grow(x, x->length);
    if (x->status)
        let_go(x);
    else
        memcpy(x->text + at, bytes, length);
}

static ps_status parse(ps_exchange *x)
{
    const size_t n_mark = ps_bom_length(x->text, x->length);
    const char *excess = ps_json_excess(x->text, x->length, &(ps_json_counts){0});
    if (excess)
        return ps_refuse(&x->why, NULL, "invalid_json", "the body %s", excess);
    json_error_t error;
    x->body = ps_json_of_request(x->text ? x->text + n_mark : "", x->length - n_mark, &error);
    if (!x->body)
        return ps_refuse(&x->why, NULL, "invalid_json",
                         "the body is not JSON in UTF-8: %s, at line %d, column %d", error.text,
                         error.line, error.column);
    return json_is_object(x->body) ? PS_OK
                                   : ps_refuse_value(&x->why, "body", "a JSON object", x->body);
}

ps_status ps_exchange_parse(ps_exchange *x)
{
    x->has_turn = x->length > SMALL_BYTES;
    if (x->has_turn)
        pthread_mutex_lock(&x->bodies->turn);
    const ps_status status = parse(x);
    let_go(x);
    return status;
}

void ps_exchange_digest(ps_exchange *x)
{
    let_go(x);
    json_decref(x->body);
    x->body = NULL;
    if (x->has_turn)
        pthread_mutex_unlock(&x->bodies->turn);
    x->has_turn = false;
}
