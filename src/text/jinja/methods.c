/* The methods of strings, lists and dicts. */
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/builtin.h"

static value string_of(const call *k, value v)
{
    return ps_py_expect(k->c, v, KIND(STRING), "used as a str");
}

/* A method of Markup escapes the text that it inserts. */
static value inserted(const call *k, value v)
{
    return k->self.is_markup ? ps_py_escape(k->c, v) : string_of(k, v);
}

static int64_t limit_of(const call *k, value v)
{
    return v.kind ? ps_py_integer(k->c, v) : -1;
}

static value separator_of(const call *k)
{
    if (!string_of(k, k->a[0]).size)
        ps_jinja_fail(k->c, "a separator is empty");
    return k->a[0];
}

/* The place of the first space from one side, or -1; *end gets where it ends. */
static ptrdiff_t find_space(context *c, value string, bool is_left, size_t *end)
{
    for (size_t at = is_left ? 0 : string.size; is_left ? at < string.size : at > 0;) {
        const size_t from = at;
        ps_jinja_spend(c, 1);
        if (ps_py_is_space((is_left ? ps_py_next : ps_py_previous)(string, &at))) {
            *end = PS_MAX(from, at);
            return (ptrdiff_t)PS_MIN(from, at);
        }
    }
    return -1;
}

/* Takes off one side of *rest what lies before a separator, or a space, and the separator too.
 * PY_MISSING if there is none. */
static value cut(context *c, value *rest, value separator, bool is_left)
{
    size_t end = 0;
    const ptrdiff_t begin = separator.kind != PY_STRING ? find_space(c, *rest, is_left, &end)
                            : is_left                   ? ps_py_find(c, *rest, separator, 0)
                                      : ps_py_find_last(c, *rest, separator, rest->size);
    if (begin < 0)
        return PY(MISSING);
    end = separator.kind == PY_STRING ? (size_t)begin + separator.size : end;
    const value before = ps_py_part(c, *rest, 0, begin),
                after = ps_py_part(c, *rest, end, rest->size);
    *rest = is_left ? after : before;
    return is_left ? before : after;
}

static value reversed(context *c, value array)
{
    return ps_py_slice(c, array, PY(NONE), PY(NONE), PY(INT, .integer = -1));
}

static value split(const call *k)
{
    const bool is_left = k->row->variant == PY_LEFT, by_spaces = ps_py_is(k->a[0], ABSENT);
    const value separator = by_spaces ? PY(NONE) : separator_of(k);
    const int64_t most = limit_of(k, k->a[1]);
    value parts = PY_NO_ITEMS, rest = k->self;
    for (;;) {
        if (by_spaces)
            rest = ps_py_strip(k->c, rest, separator, (int)k->row->variant);
        const value part =
            parts.length == most ? PY(MISSING) : cut(k->c, &rest, separator, is_left);
        if (!part.kind)
            break;
        ps_py_push(k->c, &parts, part);
    }
    if (rest.size || !by_spaces)
        ps_py_push(k->c, &parts, rest);
    return is_left ? parts : reversed(k->c, parts);
}

static value partition(const call *k)
{
    const bool is_left = k->row->variant == PY_LEFT;
    const value separator = separator_of(k), empty = ps_py_part(k->c, k->self, 0, 0);
    value parts = PY_ARRAY(TUPLE, NULL, 0), rest = k->self;
    const value near = cut(k->c, &rest, separator, is_left);
    const size_t at = is_left ? near.size : rest.size; /* the match keeps the string's marks */
    ps_py_push(k->c, &parts, near.kind ? near : rest);
    ps_py_push(k->c, &parts,
               near.kind ? ps_py_part(k->c, k->self, at, at + separator.size) : empty);
    ps_py_push(k->c, &parts, near.kind ? rest : empty);
    return is_left ? parts : reversed(k->c, parts);
}

static value splitlines(const call *k)
{
    return ps_py_lines(k->c, k->self, ps_py_truth(k->a[0]));
}

/* The string between the arguments start and end; or PY_MISSING if they cross. */
static value window(const call *k, int64_t *first)
{
    const int64_t length = k->self.length;
    int64_t bounds[2] = {0, length};
    for (size_t i = 0; i < 2; i++)
        if (!ps_py_is(k->a[1 + i], ABSENT)) {
            const int64_t given = ps_py_integer(k->c, k->a[1 + i]);
            bounds[i] = given < 0 ? PS_MAX(given + length, 0) : given;
        }
    *first = bounds[0];
    return bounds[0] > PS_MIN(bounds[1], length)
               ? PY(MISSING)
               : ps_py_slice(k->c, k->self, k->a[1], k->a[2], PY(NONE));
}

static bool has_affix(const call *k, value string, value affix)
{
    string_of(k, affix);
    if (!string.kind || affix.size > string.size)
        return false;
    ps_jinja_spend(k->c, 1 + affix.size / COPIED_BYTES_PER_STEP);
    const size_t at = k->row->variant == PY_LEFT ? 0 : string.size - affix.size;
    return memcmp(string.bytes + at, affix.bytes, affix.size) == 0;
}

static value affixed(const call *k)
{
    int64_t first;
    const value string = window(k, &first);
    const value affixes = k->a[0].kind == PY_TUPLE ? k->a[0] : PY_ARRAY(TUPLE, k->a, 1);
    for (size_t i = 0; i < affixes.length; i++)
        if (has_affix(k, string, ps_py_at(affixes, i)))
            return PY_TRUTH(true);
    return PY_TRUTH(false);
}

static value remove_affix(const call *k)
{
    const size_t n = has_affix(k, k->self, k->a[0]) ? k->a[0].size : 0;
    return k->row->variant == PY_LEFT ? ps_py_part(k->c, k->self, n, k->self.size)
                                      : ps_py_part(k->c, k->self, 0, k->self.size - n);
}

enum { MUST_FIND = 4 };

static value find(const call *k)
{
    int64_t first;
    const value string = window(k, &first), part = string_of(k, k->a[0]);
    const ptrdiff_t at = !string.kind ? -1
                         : k->row->variant & PY_LEFT
                             ? ps_py_find(k->c, string, part, 0)
                             : ps_py_find_last(k->c, string, part, string.size);
    if (at < 0 && k->row->variant & MUST_FIND)
        ps_jinja_fail(k->c, "'%s' did not find its argument", k->row->names);
    return PY(INT, .integer = at < 0 ? -1 : first + ps_py_part(k->c, string, 0, at).length);
}

static value count_parts(const call *k)
{
    int64_t first, count = 0;
    const value string = window(k, &first), part = string_of(k, k->a[0]);
    if (string.kind && !part.size)
        return PY(INT, .integer = string.length + 1);
    for (ptrdiff_t at = 0; string.kind && (at = ps_py_find(k->c, string, part, at)) >= 0; count++)
        at += part.size;
    return PY(INT, .integer = count);
}

static value replace(const call *k)
{
    return ps_py_replace(k->c, k->self, string_of(k, k->a[0]), inserted(k, k->a[1]),
                         limit_of(k, k->a[2]));
}

static value join(const call *k)
{
    const value items = ps_py_iterate(k->c, k->a[0]);
    value result = PY(STRING, .bytes = "", .is_markup = k->self.is_markup);
    ps_jinja_spend(k->c, items.length);
    for (size_t i = 0; i < items.length; i++) {
        ps_py_append(k->c, &result, i ? k->self : PY_EMPTY);
        ps_py_append(k->c, &result, inserted(k, ps_py_at(items, i)));
    }
    return result;
}

static value format(const call *k)
{
    return ps_py_format(k->c, k->self, k->positional, k->keywords);
}

/* The variant is a set of Unicode categories, or 0 for spaces. */
static value is_all(const call *k)
{
    for (size_t at = 0; at < k->self.size;) {
        const int32_t character = ps_py_next(k->self, &at);
        ps_jinja_spend(k->c, 1);
        if (!(k->row->variant ? k->row->variant >> utf8proc_category(character) & 1
                              : ps_py_is_space(character)))
            return PY_TRUTH(false);
    }
    return PY_TRUTH(k->self.size);
}

const builtin ps_jinja_string_methods[] = {
    {"strip", ps_jinja_strip, "?chars", PY_BOTH},
    {"lstrip", ps_jinja_strip, "?chars", PY_LEFT},
    {"rstrip", ps_jinja_strip, "?chars", PY_RIGHT},
    {"split", split, "?sep ?maxsplit", PY_LEFT},
    {"rsplit", split, "?sep ?maxsplit", PY_RIGHT},
    {"partition", partition, "sep", PY_LEFT},
    {"rpartition", partition, "sep", PY_RIGHT},
    {"splitlines", splitlines, "?keepends", 0},
    {"startswith", affixed, "prefix ?start ?end", PY_LEFT},
    {"endswith", affixed, "suffix ?start ?end", PY_RIGHT},
    {"removeprefix", remove_affix, "prefix", PY_LEFT},
    {"removesuffix", remove_affix, "suffix", PY_RIGHT},
    {"find", find, "sub ?start ?end", PY_LEFT},
    {"rfind", find, "sub ?start ?end", PY_RIGHT},
    {"index", find, "sub ?start ?end", PY_LEFT | MUST_FIND},
    {"rindex", find, "sub ?start ?end", PY_RIGHT | MUST_FIND},
    {"count", count_parts, "sub ?start ?end", 0},
    {"replace", replace, "old new ?count", 0},
    {"join", join, "iterable", 0},
    {"format", format, "*", 0},
    {"lower", ps_jinja_recase, "", PY_LOWER},
    {"upper", ps_jinja_recase, "", PY_UPPER},
    {"capitalize", ps_jinja_recase, "", PY_CAPITALIZE},
    {"title", ps_jinja_recase, "", PY_TITLE},
    {"isspace", is_all, "", 0},
    {"isdigit", is_all, "", 1u << UTF8PROC_CATEGORY_ND},
    {"isalpha", is_all, "", (2u << UTF8PROC_CATEGORY_LO) - (1u << UTF8PROC_CATEGORY_LU)},
    {0},
};

static value search(const call *k)
{
    int64_t count = 0;
    for (int64_t i = 0; i < k->self.length; i++) {
        count += ps_py_equal(k->c, ps_py_at(k->self, i), k->a[0]);
        if (count && k->row->variant == MUST_FIND)
            return PY(INT, .integer = i);
    }
    if (k->row->variant == MUST_FIND)
        ps_jinja_fail(k->c, "'index' did not find its argument");
    return PY(INT, .integer = count);
}

const builtin ps_jinja_array_methods[] = {
    {"index", search, "value", MUST_FIND},
    {"count", search, "value", 0},
    {0},
};

static value copy(const call *k)
{
    return k->self; /* since neither can change */
}

const builtin ps_jinja_list_methods[] = {
    {"copy", copy, "", 0},
    {0},
};

static value get(const call *k)
{
    return ps_jinja_or(ps_py_get(k->c, k->self, k->a[0]), ps_jinja_or(k->a[1], PY(NONE)));
}

static value view(const call *k)
{
    return ps_py_view(k->self, k->row->variant);
}

const builtin ps_jinja_dict_methods[] = {
    {"get", get, "key ?default", 0}, {"keys", view, "", PY_KEYS}, {"values", view, "", PY_VALUES},
    {"items", view, "", PY_ITEMS},   {"copy", copy, "", 0},       {0},
};
