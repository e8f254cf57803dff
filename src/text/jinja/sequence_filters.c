/* The filters of sequences and dicts. Those that give a generator in Jinja2 do so here, since it is
 * always true and has no length; but its items are worked out at once. */
#include "text/jinja/builtin.h"

static value generator(const call *k, value items)
{
    return ps_py_share(k->c, PY_GENERATOR, items);
}

static value items_of(const call *k)
{
    const value items = ps_py_iterate(k->c, k->self);
    ps_jinja_spend(k->c, items.length);
    return items;
}

static value after_first(context *c, value array)
{
    return ps_py_slice(c, array, PY(INT, .integer = 1), PY(NONE), PY(NONE));
}

/* A step of a path: a name, or an index. */
static value step_of(value name)
{
    int64_t index = 0;
    for (size_t i = 0; i < name.size; i++) {
        if (name.bytes[i] < '0' || name.bytes[i] > '9' || index > UINT32_MAX)
            return name;
        index = 10 * index + (name.bytes[i] - '0');
    }
    return name.size ? PY(INT, .integer = index) : name;
}

/* Follows a path such as 'function.name'. With no path, gives the item. */
static value follow(context *c, value item, value path, value fallback)
{
    for (size_t at = 0; !ps_py_is(path, ABSENT);) {
        const bool is_text = path.kind == PY_STRING;
        const ptrdiff_t dot = is_text ? ps_py_find(c, path, ps_py_text("."), at) : -1;
        const size_t end = dot < 0 ? path.size : (size_t)dot;
        item = ps_py_item(c, item, is_text ? step_of(ps_py_part(c, path, at, end)) : path);
        if (item.kind == PY_UNDEFINED && !ps_py_is(fallback, ABSENT))
            item = fallback;
        if (dot < 0)
            break;
        at = end + 1;
    }
    return item;
}

static value key_of(context *c, value item, value minds_case, value path)
{
    const value key = follow(c, item, path, PY(NONE));
    return key.kind == PY_STRING && !ps_py_truth(minds_case) ? ps_py_recase(c, key, PY_LOWER) : key;
}

static value length(const call *k)
{
    if (k->self.kind == PY_LOOP)
        return ps_jinja_loop_attribute(k->self.loop, ps_py_text("length"));
    return PY(INT, .integer = ps_py_expect(k->c, k->self, SIZED, "measured").length);
}

static value list(const call *k)
{
    value items = ps_py_iterate(k->c, k->self), copy = PY_NO_ITEMS;
    if (ps_py_is(items, ARRAYS)) {
        items.kind = PY_LIST;
        return items;
    }
    ps_py_append(k->c, &copy, items);
    return copy;
}

static value first(const call *k)
{
    if (k->self.kind == PY_STRING) {
        value character = ps_py_item(k->c, k->self, PY(INT));
        character.is_markup = false;
        return character;
    }
    const bool is_generator = k->self.kind == PY_GENERATOR;
    const value items = is_generator ? list(k) : ps_py_iterate(k->c, k->self);
    if (is_generator)
        *k->self.shared = after_first(k->c, items);
    return items.length ? ps_py_at(items, 0) : PY(UNDEFINED);
}

static value last(const call *k)
{
    if (ps_py_expect(k->c, k->self, SIZED, "read from its end").kind == PY_STRING)
        return ps_py_item(k->c, k->self, PY(INT, .integer = -1));
    return k->self.length ? ps_py_at(k->self, k->self.length - 1) : PY(UNDEFINED);
}

static value reverse(const call *k)
{
    const value forward = k->self.kind == PY_STRING ? k->self : list(k);
    const value backward = ps_py_slice(k->c, forward, PY(NONE), PY(NONE), PY(INT, .integer = -1));
    return ps_py_is(k->self, KIND(STRING) | KIND(GENERATOR)) ? backward : generator(k, backward);
}

static value join(const call *k)
{
    const value items = items_of(k), separator = ps_py_str(k->c, ps_jinja_or(k->a[0], PY_EMPTY));
    value result = PY_EMPTY;
    for (size_t i = 0; i < items.length; i++) {
        ps_py_append(k->c, &result, i ? separator : PY_EMPTY);
        ps_py_append(k->c, &result,
                     ps_py_str(k->c, follow(k->c, ps_py_at(items, i), k->a[1], PY(NONE))));
    }
    return result;
}

static value sum(const call *k)
{
    const value items = items_of(k);
    value total = ps_py_expect(k->c, ps_jinja_or(k->a[1], PY(INT)), ~KIND(STRING), "a sum's start");
    for (size_t i = 0; i < items.length; i++)
        total =
            ps_py_operate(k->c, total, "+", follow(k->c, ps_py_at(items, i), k->a[0], PY(NONE)));
    return total;
}

static value extreme(const call *k)
{
    const value items = items_of(k);
    value best = PY(UNDEFINED), best_key = best;
    for (size_t i = 0; i < items.length; i++) {
        const value item = ps_py_at(items, i), key = key_of(k->c, item, k->a[0], k->a[1]);
        if (i == 0 || ps_py_order(k->c, key, best_key) == k->row->variant) {
            best = item;
            best_key = key;
        }
    }
    return best;
}

static value unique(const call *k)
{
    const value items = items_of(k);
    value seen = PY(DICT);
    for (size_t i = 0; i < items.length; i++) {
        const value item = ps_py_at(items, i), key = key_of(k->c, item, k->a[0], k->a[1]);
        if (!ps_py_contains(k->c, seen, key))
            ps_py_put(k->c, &seen, key, item);
    }
    return generator(k, ps_py_view(seen, PY_VALUES));
}

/* A key is a list, with an item for each path between commas. */
static value sort(const call *k)
{
    const value items = items_of(k), comma = ps_py_text(",");
    const value paths =
        k->a[2].kind == PY_STRING
            ? ps_jinja_call(k->c, ps_jinja_builtin(ps_jinja_string_methods, ps_py_text("split")),
                            k->a[2], PY_ARRAY(TUPLE, &comma, 1), PY(DICT))
            : PY_ARRAY(LIST, &k->a[2], 1);
    value keys = PY_NO_ITEMS;
    for (size_t i = 0; i < items.length; i++) {
        value key = PY_NO_ITEMS;
        for (size_t j = 0; j < paths.length; j++)
            ps_py_push(k->c, &key, key_of(k->c, ps_py_at(items, i), k->a[1], ps_py_at(paths, j)));
        ps_py_push(k->c, &keys, key);
    }
    return ps_py_sort(k->c, items, keys, ps_py_truth(k->a[0]));
}

static value dictsort(const call *k)
{
    const value pairs =
        ps_py_view(ps_py_expect(k->c, k->self, KIND(DICT), "sorted as a dict"), PY_ITEMS);
    const value side = PY(INT, .integer = ps_py_spells(k->a[1], "value"));
    if (k->a[1].kind && !side.integer && !ps_py_spells(k->a[1], "key"))
        ps_jinja_fail(k->c, "'dictsort' sorts by 'key' or by 'value'");
    value keys = PY_NO_ITEMS;
    for (size_t i = 0; i < pairs.length; i++)
        ps_py_push(k->c, &keys, key_of(k->c, ps_py_at(pairs, i), k->a[0], side));
    return ps_py_sort(k->c, pairs, keys, ps_py_truth(k->a[2]));
}

static value pairs_of(const call *k)
{
    ps_py_expect(k->c, k->self, KIND(DICT) | KIND(UNDEFINED), "split into keys and values");
    return generator(k, k->self.length ? ps_py_view(k->self, PY_ITEMS) : PY_NO_ITEMS);
}

/* Runs the filter or test that the first of `arguments` names, with the others. */
static value apply_named(const call *k, value item, value arguments, bool is_test)
{
    if (!arguments.length)
        ps_jinja_fail(k->c, "'%s' needs a filter or an attribute", k->row->names);
    const value name = ps_py_expect(k->c, ps_py_at(arguments, 0), KIND(STRING), "a name");
    const builtin *row = (is_test ? ps_jinja_test : ps_jinja_filter)(name);
    if (!row)
        ps_jinja_lack(k->c, "the %s '%.*s'", is_test ? "test" : "filter", PY_SHOW(name));
    ps_jinja_spend(k->c, LOOKUP_STEPS);
    return ps_jinja_call(k->c, row, item, after_first(k->c, arguments), k->keywords);
}

static value map(const call *k)
{
    const value items = ps_py_truth(k->self) ? items_of(k) : PY_NO_ITEMS;
    const value path = ps_py_get(k->c, k->keywords, ps_py_text("attribute"));
    const value fallback = ps_py_get(k->c, k->keywords, ps_py_text("default"));
    value results = PY_NO_ITEMS;
    for (size_t i = 0; i < items.length; i++)
        ps_py_push(k->c, &results,
                   path.kind && !k->positional.length
                       ? follow(k->c, ps_py_at(items, i), path, fallback)
                       : apply_named(k, ps_py_at(items, i), k->positional, false));
    return generator(k, results);
}

enum { KEEPS = 1, BY_PATH = 2 };

static value sift(const call *k)
{
    const value items = ps_py_truth(k->self) ? items_of(k) : PY_NO_ITEMS;
    value path = PY(NONE), test = k->positional, kept = PY_NO_ITEMS;
    if (k->row->variant & BY_PATH && items.length) {
        if (!test.length)
            ps_jinja_fail(k->c, "'%s' needs an attribute", k->row->names);
        path = ps_py_at(test, 0);
        test = after_first(k->c, test);
    }
    for (size_t i = 0; i < items.length; i++) {
        const value item = ps_py_at(items, i), tested = follow(k->c, item, path, PY(NONE));
        const bool passes = ps_py_truth(test.length ? apply_named(k, tested, test, true) : tested);
        if (passes == (k->row->variant & KEEPS))
            ps_py_push(k->c, &kept, item);
    }
    return generator(k, kept);
}

const builtin ps_jinja_sequence_filters[] = {
    {"length count", length, "", 0},
    {"list", list, "", 0},
    {"first", first, "", 0},
    {"last", last, "", 0},
    {"reverse", reverse, "", 0},
    {"join", join, "?d ?attribute", 0},
    {"sum", sum, "?attribute ?start", 0},
    {"min", extreme, "?case_sensitive ?attribute", PY_BELOW},
    {"max", extreme, "?case_sensitive ?attribute", PY_ABOVE},
    {"unique", unique, "?case_sensitive ?attribute", 0},
    {"sort", sort, "?reverse ?case_sensitive ?attribute", 0},
    {"dictsort", dictsort, "?case_sensitive ?by ?reverse", 0},
    {"items", pairs_of, "", 0},
    {"map", map, "*", 0},
    {"select", sift, "*", KEEPS},
    {"reject", sift, "*", 0},
    {"selectattr", sift, "*", KEEPS | BY_PATH},
    {"rejectattr", sift, "*", BY_PATH},
    {0},
};
