/* The % operator and str.format. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "text/jinja/value.h"

enum { MAX_WIDTH = 200, MAX_DOUBLE_DIGITS = 310, NUMBER_STEPS = 200 };

/* What follows a % sign: flags, width, precision and a letter. */
typedef struct {
    value text;
    bool is_left;
    int width, precision; /* -1 for none */
    char letter;
} conversion;

static char peek(value format, size_t at)
{
    return (char)(at < format.size ? format.bytes[at] : 0);
}

static bool is_among(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

static int read_count(context *c, value format, size_t *at)
{
    int count = 0;
    for (; isdigit((uint8_t)peek(format, *at)); ++*at) {
        count = 10 * count + (format.bytes[*at] - '0');
        if (count > MAX_WIDTH)
            ps_jinja_lack(c, "a number above %d in a format", MAX_WIDTH);
    }
    return count;
}

static conversion read_conversion(context *c, value format, size_t *at)
{
    conversion to = {.precision = -1};
    const size_t begin = *at;
    for (; is_among(peek(format, *at), "-+ 0"); ++*at)
        to.is_left |= format.bytes[*at] == '-';
    to.width = read_count(c, format, at);
    if (peek(format, *at) == '.') {
        ++*at;
        to.precision = read_count(c, format, at);
    }
    to.letter = peek(format, *at);
    if (*at < format.size)
        ps_py_next(format, at);
    to.text = ps_py_part(c, format, begin, *at);
    return to;
}

static void write_padded(context *c, value *out, value text, const conversion *to)
{
    if (to->precision >= 0 && (size_t)to->precision < text.length)
        text = ps_py_part(c, text, 0, ps_py_place(c, text, to->precision));
    ps_py_append(c, out, to->is_left ? text : PY_EMPTY);
    for (int64_t i = text.length; i < to->width; i++)
        ps_py_write(c, out, " ");
    ps_py_append(c, out, to->is_left ? PY_EMPTY : text);
}

/* Leaves to printf the cases in which it agrees with Python. */
static void write_number(context *c, value *out, value v, const conversion *to)
{
    const bool is_hex = is_among(to->letter, "xX"), is_whole = is_among(to->letter, "dixX");
    if (!is_whole && !is_among(to->letter, "efg"))
        ps_jinja_lack(c, "the format '%.*s'", PY_SHOW(to->text));
    const long double number =
        ps_py_number(ps_py_expect(c, v, is_hex ? INTEGERS : NUMBERS, "formatted as that number"));
    char spelling[24], text[MAX_DOUBLE_DIGITS + 2 * MAX_WIDTH];
    if (to->text.size > 16 || !isfinite(number) ||
        (is_whole && (to->precision >= 0 || fabsl(number) > INT64_MAX)) ||
        (is_hex && (number < 0 || is_among(to->text.bytes[0], "+ "))))
        ps_jinja_lack(c, "the format '%.*s' for %Lg", PY_SHOW(to->text), number);
    ps_jinja_spend(c, NUMBER_STEPS);
    sprintf(spelling, "%%%.*s%s%c", (int)to->text.size - 1, to->text.bytes, is_whole ? "ll" : "",
            to->letter);
    if (is_whole)
        snprintf(text, sizeof text, spelling, (long long)number);
    else
        snprintf(text, sizeof text, spelling, (double)number);
    ps_py_write(c, out, text);
}

/* Copies the format up to one of `stops`, and says whether there was one. */
static bool copy_until(context *c, value *out, value format, size_t *at, const char *stops)
{
    const size_t begin = *at;
    if (format.is_markup)
        ps_jinja_lack(c, "a format that went through `safe` or `escape`");
    while (*at < format.size && !is_among(format.bytes[*at], stops))
        ++*at;
    ps_jinja_spend(c, 1 + (*at - begin) / DECODED_BYTES_PER_STEP);
    ps_py_append(c, out, ps_py_part(c, format, begin, *at));
    return *at < format.size;
}

static value named_argument(context *c, value dict, value name)
{
    const value found = ps_py_get(c, ps_py_expect(c, dict, KIND(DICT), "formatted by name"), name);
    if (!found.kind)
        ps_jinja_fail(c, "a format has no argument named '%.*s'", PY_SHOW(name));
    return found;
}

static value numbered_argument(context *c, value arguments, size_t i)
{
    if (i >= arguments.length)
        ps_jinja_fail(c, "a format has too few arguments");
    return ps_py_at(arguments, i);
}

value ps_py_percent(context *c, value format, value arguments)
{
    const value all = arguments.kind == PY_TUPLE ? arguments : PY_ARRAY(TUPLE, &arguments, 1);
    value out = PY_EMPTY;
    size_t at = 0, n_used = 0;
    while (copy_until(c, &out, format, &at, "%")) {
        value name = PY(MISSING);
        if (peek(format, ++at) == '%') {
            ps_py_append(c, &out, ps_py_part(c, format, at, at + 1));
            at++;
            continue;
        }
        if (peek(format, at) == '(') {
            name = PY_EMPTY;
            at++;
            if (copy_until(c, &name, format, &at, ")"))
                at++;
        }
        const conversion to = read_conversion(c, format, &at);
        if (!to.letter)
            ps_jinja_fail(c, "a format is incomplete");
        const value v =
            name.kind ? named_argument(c, arguments, name) : numbered_argument(c, all, n_used);
        n_used++;
        if (is_among(to.letter, "sr"))
            write_padded(c, &out, (to.letter == 's' ? ps_py_str : ps_py_repr)(c, v), &to);
        else
            write_number(c, &out, v, &to);
    }
    /* Python takes whatever can be subscripted for a mapping, which need not be used. */
    if (n_used < all.length &&
        !ps_py_is(arguments, KIND(DICT) | KIND(LIST) | KIND(RANGE) | KIND(UNDEFINED)))
        ps_jinja_fail(c, "a format has too many arguments");
    return out;
}

/* What follows a field's name: nothing, !s, !r, or a number's format such as :02d or :.2f. */
static void write_field(context *c, value *out, value v, value rest)
{
    if (!rest.size || ps_py_has_word("!s !r :", rest)) {
        ps_py_append(c, out, (ps_py_spells(rest, "!r") ? ps_py_repr : ps_py_str)(c, v));
        return;
    }
    size_t at = 1;
    const conversion to = read_conversion(c, rest, &at);
    if (rest.bytes[0] != ':' || at < rest.size || to.is_left || to.letter == 'i')
        ps_jinja_lack(c, "'%.*s' in a field of str.format", PY_SHOW(rest));
    if (to.letter == 'd')
        ps_py_integer(c, v);
    write_number(c, out, v, &to);
}

value ps_py_format(context *c, value format, value positional, value keywords)
{
    value out = PY_EMPTY;
    size_t at = 0, n_used = 0;
    while (copy_until(c, &out, format, &at, "{}")) {
        const char brace = format.bytes[at++];
        if (peek(format, at) == brace) {
            ps_py_append(c, &out, ps_py_part(c, format, at, at + 1));
            at++;
            continue;
        }
        value name = PY_EMPTY, rest = PY_EMPTY;
        copy_until(c, &name, format, &at, "!:.[}");
        if (brace == '}' || !copy_until(c, &rest, format, &at, "}"))
            ps_jinja_fail(c, "a format has a single '%c'", brace);
        at++;
        size_t n_digits = 0;
        const size_t index = name.size ? (size_t)read_count(c, name, &n_digits) : n_used++;
        write_field(c, &out,
                    n_digits == name.size ? numbered_argument(c, positional, index)
                                          : named_argument(c, keywords, name),
                    rest);
    }
    return out;
}
