/* v.name, v[key] and v[start:stop:step]. A dot tries attributes before items, and brackets the
 * reverse, so `schema.items` is a method even where the schema has such a key. */
#include "text/jinja/builtin.h"

static const builtin no_methods[] = {{0}};

static const struct {
    unsigned kinds;
    const builtin *methods;
    const char *mutators; /* which the sandbox hides */
    const char *lacking;  /* which Python has */
} classes[] = {
    {KIND(STRING), ps_jinja_string_methods, "",
     "casefold center encode expandtabs format_map isalnum isascii isdecimal isidentifier islower "
     "isnumeric isprintable istitle isupper ljust maketrans rjust swapcase translate zfill"},
    {KIND(LIST), ps_jinja_list_methods, "append clear extend insert pop remove reverse sort", ""},
    {ARRAYS | KIND(RANGE), ps_jinja_array_methods, "", ""},
    {KIND(DICT), ps_jinja_dict_methods, "clear pop popitem setdefault update", "fromkeys"},
    {KIND(LOOP), ps_jinja_loop_methods, "", ""},
    {NUMBERS, no_methods, "", "as_integer_ratio bit_length is_integer"},
};

static value undefined(value owner, value key)
{
    if (key.kind != PY_STRING)
        return PY(UNDEFINED);
    return PY(UNDEFINED, .owner = owner.kind, .bytes = key.bytes, .size = key.size);
}

/* Python's getattr, or PY_MISSING. */
static value attribute_of(context *c, value v, value name)
{
    if (v.kind == PY_NAMESPACE)
        return name.size && name.bytes[0] == '_' ? PY(MISSING) : ps_py_get(c, *v.shared, name);
    for (size_t i = 0; i < PS_COUNT(classes); i++) {
        if (!ps_py_is(v, classes[i].kinds))
            continue;
        const builtin *row = ps_jinja_builtin(classes[i].methods, name);
        if (row || ps_py_has_word(classes[i].lacking, name))
            return ps_jinja_function(c, row, name, v);
        if (ps_py_has_word(classes[i].mutators, name))
            return undefined(v, name);
    }
    return v.kind == PY_LOOP ? ps_jinja_loop_attribute(v.loop, name) : PY(MISSING);
}

/* Python's v[key], or PY_MISSING. */
static value item_of(context *c, value v, value key)
{
    if (v.kind == PY_UNDEFINED)
        ps_py_misuse(c, v, "looked into");
    if (v.kind == PY_DICT && ps_py_is_hashable(c, key))
        return ps_py_get(c, v, key);
    if (!ps_py_is(v, INDEXED) || !ps_py_is(key, INTEGERS))
        return PY(MISSING);
    const int64_t i = key.integer < 0 ? key.integer + v.length : key.integer;
    if (i < 0 || i >= v.length)
        return PY(MISSING);
    if (v.kind != PY_STRING)
        return ps_py_at(v, i);
    size_t end = ps_py_place(c, v, i);
    const size_t begin = end;
    ps_py_next(v, &end);
    return ps_py_part(c, v, begin, end);
}

value ps_py_attribute(context *c, value v, value name)
{
    const value found = attribute_of(c, v, name);
    return found.kind ? found : ps_jinja_or(item_of(c, v, name), undefined(v, name));
}

value ps_py_item(context *c, value v, value key)
{
    value found = item_of(c, v, key);
    if (!found.kind && key.kind == PY_STRING)
        found = attribute_of(c, v, key);
    return ps_jinja_or(found, undefined(v, key));
}

static int64_t bound_of(context *c, value bound, int64_t length, bool is_backward, bool is_start)
{
    const int64_t low = -is_backward, high = length - is_backward;
    if (ps_py_is(bound, ABSENT))
        return is_start == is_backward ? high : low;
    const int64_t i = ps_py_integer(c, bound);
    return i < 0 ? PS_MAX(i + length, low) : PS_MIN(i, high);
}

static value slice_string(context *c, value string, int64_t first, int64_t count, int64_t step)
{
    if (step == 1 || !count) {
        first = count ? first : 0;
        return ps_py_part(c, string, ps_py_place(c, string, first),
                          ps_py_place(c, string, first + count));
    }
    const value characters = ps_py_iterate(c, string);
    value result = PY(STRING, .bytes = "", .is_markup = string.is_markup);
    for (int64_t i = 0; i < count; i++)
        ps_py_append(c, &result, ps_py_at(characters, first + i * step));
    return result;
}

static int64_t advance(context *c, int64_t start, int64_t n, int64_t step)
{
    const value distance = ps_py_operate(c, PY(INT, .integer = n), "*", PY(INT, .integer = step));
    return ps_py_operate(c, PY(INT, .integer = start), "+", distance).integer;
}

static const py_range *slice_range(context *c, const py_range *r, int64_t first, int64_t end,
                                   int64_t by)
{
    py_range *part = ps_jinja_alloc(c, sizeof *part);
    *part = (py_range){advance(c, r->start, first, r->step), advance(c, r->start, end, r->step),
                       advance(c, 0, by, r->step)};
    return part;
}

value ps_py_slice(context *c, value v, value start, value stop, value step)
{
    ps_py_expect(c, v, INDEXED, "sliced");
    int64_t by = ps_py_is(step, ABSENT) ? 1 : ps_py_integer(c, step);
    if (!by)
        ps_jinja_fail(c, "a slice's step is zero");
    by = PS_MAX(by, -INT64_MAX);
    const int64_t first = bound_of(c, start, v.length, by < 0, true);
    const int64_t end = bound_of(c, stop, v.length, by < 0, false);
    const int64_t span = by < 0 ? first - end : end - first;
    const int64_t count = span > 0 ? (span - 1) / (by < 0 ? -by : by) + 1 : 0;
    if (v.kind == PY_RANGE)
        return PY(RANGE, .range = slice_range(c, v.range, first, end, by), .length = count);
    by = count > 1 ? by : 1;
    if (v.kind == PY_STRING)
        return slice_string(c, v, first, count, by);

    if (count)
        v.items += first * v.stride;
    v.length = count;
    v.stride *= (int32_t)by;
    v.store = by == 1 ? v.store : NULL;
    return v;
}
