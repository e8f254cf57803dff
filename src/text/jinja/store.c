/* The arena frees nothing, so `ns.x = ns.x + piece` must not copy ns.x. A sum is therefore built
 * with room to spare, and a value that touches that room grows into it:
 *
 *     0        begin                  end         capacity
 *     | spare  | written, for good    | spare     |
 *
 * Other values that share the store keep their own bounds, and see no change. */
#include <string.h>

#include "text/jinja/value.h"

struct store {
    size_t begin, end, capacity;
    uint8_t *marks; /* [capacity] for a string: whether each byte is foreign */
    char bytes[];
};

static size_t extent(value v)
{
    return v.kind == PY_STRING ? v.size : v.length * sizeof(value);
}

bool ps_py_is_foreign(value string, size_t at)
{
    const struct store *s = string.store;
    return s ? s->marks[string.bytes - s->bytes + at] : string.is_foreign;
}

void ps_py_copy_marks(uint8_t *marks, value string)
{
    const struct store *s = string.store;
    if (s)
        memcpy(marks, s->marks + (string.bytes - s->bytes), string.size);
    else
        memset(marks, string.is_foreign, string.size);
}

static void copy_in(context *c, struct store *s, size_t at, value v)
{
    ps_jinja_spend(c, 1 + extent(v) / COPIED_BYTES_PER_STEP);
    if (v.kind == PY_STRING) {
        memcpy(s->bytes + at, v.bytes, v.size);
        ps_py_copy_marks(s->marks + at, v);
        return;
    }
    for (size_t i = 0; i < v.length; i++)
        ((value *)(s->bytes + at))[i] = ps_py_at(v, i);
}

static struct store *store_create(context *c, size_t before, size_t after, bool has_marks)
{
    const size_t capacity = before + after;
    struct store *s = ps_jinja_alloc(c, sizeof *s + (has_marks ? 2 : 1) * capacity);
    s->begin = s->end = before;
    s->capacity = capacity;
    s->marks = (uint8_t *)s->bytes + capacity;
    return s;
}

void ps_py_append(context *c, value *to, value more)
{
    const size_t old = extent(*to), added = extent(more), total = old + added;
    const bool is_string = to->kind == PY_STRING;
    if (!added)
        return;
    if (is_string && total > JINJA_MAX_TEXT_BYTES)
        ps_jinja_fail(c, "the template passes the limit of %d MiB of text",
                      JINJA_MAX_TEXT_BYTES >> 20);

    struct store *s = to->store;
    struct store *other = ps_py_is(more, KIND(STRING) | ARRAYS) && added > old ? more.store : NULL;
    if (s && to->bytes + old == s->bytes + s->end && added <= s->capacity - s->end) {
        copy_in(c, s, s->end, more);
        s->end += added;
    } else if (other && more.bytes == other->bytes + other->begin && old <= other->begin) {
        s = other;
        s->begin -= old;
        copy_in(c, s, s->begin, *to);
        to->bytes = s->bytes + s->begin;
    } else {
        /* Only a sum that grew at the front gets room there. */
        const size_t spare = ps_round_up(total, sizeof(value));
        s = store_create(c, old && other ? spare : 0, total + spare, is_string);
        copy_in(c, s, s->begin, *to);
        copy_in(c, s, s->begin + old, more);
        s->end += total;
        to->bytes = s->bytes + s->begin;
    }
    to->store = s;
    to->length += more.length;
    if (is_string)
        to->size = total;
    else
        to->stride = 1;
}

void ps_py_push(context *c, value *array, value item)
{
    ps_py_append(c, array, PY_ARRAY(LIST, &item, 1));
}

void ps_py_write(context *c, value *string, const char *text)
{
    ps_py_append(c, string, ps_py_text(text));
}

void ps_py_write_marked(context *c, value *string, const char *bytes, size_t size, bool is_foreign)
{
    value piece = ps_py_bytes(bytes, size);
    piece.is_foreign = is_foreign;
    ps_py_append(c, string, piece);
}
