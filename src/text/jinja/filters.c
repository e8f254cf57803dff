/* The filters of one value: text and numbers. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/jinja/builtin.h"

enum { MAX_NUMBER_BYTES = 400, MAX_DECIMALS = 20, ROUNDING_STEPS = 200 };

static value text_of(const call *k)
{
    return ps_py_str(k->c, k->self);
}

static value plain(context *c, value v)
{
    v = ps_py_str(c, v);
    v.is_markup = false;
    return v;
}

static value safe(const call *k)
{
    value text = text_of(k);
    text.is_markup = true;
    return text;
}

static value escape(const call *k)
{
    return ps_py_escape(k->c, k->self);
}

static value fall_back(const call *k)
{
    const bool is_lacking =
        k->self.kind == PY_UNDEFINED || (ps_py_truth(k->a[1]) && !ps_py_truth(k->self));
    return is_lacking ? ps_jinja_or(k->a[0], PY_EMPTY) : k->self;
}

value ps_jinja_strip(const call *k)
{
    return ps_py_strip(k->c, text_of(k), k->a[0], (int)k->row->variant);
}

value ps_jinja_recase(const call *k)
{
    return ps_py_recase(k->c, text_of(k), k->row->variant);
}

static value replace(const call *k)
{
    return ps_py_replace(k->c, plain(k->c, k->self), plain(k->c, k->a[0]), plain(k->c, k->a[1]),
                         ps_py_is(k->a[2], ABSENT) ? -1 : ps_py_integer(k->c, k->a[2]));
}

static value format(const call *k)
{
    if (k->positional.length && k->keywords.length)
        ps_jinja_fail(k->c, "'format' takes arguments by place or by name, not both");
    return ps_py_percent(k->c, text_of(k), k->keywords.length ? k->keywords : k->positional);
}

/* A string, or a count of spaces. */
static value indentation(context *c, value width)
{
    return width.kind == PY_STRING ? width : ps_py_operate(c, ps_py_text(" "), "*", width);
}

static value indent(const call *k)
{
    value text = ps_py_expect(k->c, k->self, KIND(STRING), "indented");
    const value margin = indentation(k->c, ps_jinja_or(k->a[0], PY(INT, .integer = 4)));
    if (margin.is_markup)
        ps_jinja_lack(k->c, "an indent that went through `safe` or `escape`");
    ps_py_write(k->c, &text, "\n");
    const value lines = ps_py_lines(k->c, text, false);
    value result = PY(STRING, .bytes = "", .is_markup = text.is_markup);
    for (size_t i = 0; i < lines.length; i++) {
        const value line = lines.items[i];
        if (i) /* with the mark of the line ending that it replaces */
            ps_py_write_marked(k->c, &result, "\n", 1,
                               ps_py_is_foreign(text, line.bytes - text.bytes - 1));
        if (i ? line.size || ps_py_truth(k->a[2]) : ps_py_truth(k->a[1]))
            ps_py_append(k->c, &result, margin);
        ps_py_append(k->c, &result, line);
    }
    return result;
}

static value tojson(const call *k)
{
    json_style style = {.is_ascii = ps_py_truth(k->a[0]),
                        .is_sorted = ps_py_truth(k->a[3]),
                        .comma = ps_py_text(ps_py_is(k->a[1], ABSENT) ? ", " : ","),
                        .colon = ps_py_text(": ")};
    if (!ps_py_is(k->a[1], ABSENT))
        style.indent = indentation(k->c, k->a[1]);
    if (!ps_py_is(k->a[2], ABSENT)) {
        const value pair = ps_py_iterate(k->c, k->a[2]);
        if (pair.length != 2)
            ps_jinja_fail(k->c, "'tojson' takes two separators, not %u", pair.length);
        style.comma = ps_py_expect(k->c, ps_py_at(pair, 0), KIND(STRING), "a separator");
        style.colon = ps_py_expect(k->c, ps_py_at(pair, 1), KIND(STRING), "a separator");
    }
    return ps_py_dumps(k->c, k->self, &style);
}

/* The string as C would read it, without spaces around it or underscores between its digits.
 * False if it cannot be a number. */
static bool spell_number(context *c, value string, char text[MAX_NUMBER_BYTES])
{
    string = ps_py_strip(c, string, PY(NONE), PY_BOTH);
    if (!string.size || string.size >= MAX_NUMBER_BYTES)
        return false;
    ps_jinja_spend(c, string.size);
    const uint8_t *bytes = (const uint8_t *)string.bytes;
    for (size_t i = 0; i < string.size; i++) {
        if (!bytes[i] || bytes[i] == '(')
            return false;
        if (bytes[i] != '_' || !i || i + 1 == string.size || !isdigit(bytes[i - 1]) ||
            !isdigit(bytes[i + 1]))
            *text++ = (char)bytes[i];
    }
    *text = '\0';
    return true;
}

static bool read_real(context *c, value v, double *real)
{
    char text[MAX_NUMBER_BYTES], *end;
    if (v.kind == PY_UNDEFINED)
        ps_py_misuse(c, v, "made a number");
    if (ps_py_is(v, NUMBERS)) {
        *real = (double)ps_py_number(v);
        return true;
    }
    if (v.kind != PY_STRING || !spell_number(c, v, text) || strpbrk(text, "xX"))
        return false;
    *real = strtod(text, &end);
    return !*end;
}

static value to_float(const call *k)
{
    double real;
    return read_real(k->c, k->self, &real) ? PY(FLOAT, .real = real)
                                           : ps_jinja_or(k->a[0], PY(FLOAT, .real = 0));
}

static value to_int(const call *k)
{
    if (ps_py_is(k->self, INTEGERS))
        return PY(INT, .integer = k->self.integer);
    char text[MAX_NUMBER_BYTES], *end;
    if (k->self.kind == PY_STRING && spell_number(k->c, k->self, text)) {
        const int64_t base = k->a[1].kind ? ps_py_integer(k->c, k->a[1]) : 10;
        if (base != 10 && base != 16)
            ps_jinja_lack(k->c, "'int' with a base other than 10 or 16");
        errno = 0;
        const int64_t integer = strtoll(text, &end, (int)base);
        if (!*end && errno)
            ps_jinja_lack(k->c, "an integer of more than 64 bits");
        if (!*end)
            return PY(INT, .integer = integer);
    }
    double real;
    if (!read_real(k->c, k->self, &real) || isnan(real) ||
        (isinf(real) && k->self.kind == PY_STRING))
        return ps_jinja_or(k->a[0], PY(INT));
    if (fabs(real) >= 0x1p63)
        ps_jinja_lack(k->c, "an integer of more than 64 bits");
    return PY(INT, .integer = (int64_t)real);
}

static value absolute(const call *k)
{
    return ps_py_signed(k->c, k->self,
                        ps_py_is(k->self, NUMBERS) && signbit(ps_py_number(k->self)));
}

static value round_number(const call *k)
{
    const double real = (double)ps_py_number(ps_py_expect(k->c, k->self, NUMBERS, "rounded"));
    const int64_t n_decimals = k->a[0].kind ? ps_py_integer(k->c, k->a[0]) : 0;
    const bool is_up = ps_py_spells(k->a[1], "ceil");
    if (n_decimals < 0 || n_decimals > MAX_DECIMALS)
        ps_jinja_lack(k->c, "rounding to a precision outside 0 to %d", MAX_DECIMALS);
    if (is_up || ps_py_spells(k->a[1], "floor")) {
        const double scale = pow(10, (double)n_decimals);
        return PY(FLOAT, .real = (is_up ? ceil : floor)(real * scale) / scale + 0.0); /* no -0 */
    }
    if (k->a[1].kind && !ps_py_spells(k->a[1], "common"))
        ps_jinja_fail(k->c, "the method of 'round' must be common, ceil or floor");
    if (k->self.kind != PY_FLOAT)
        return PY(INT, .integer = k->self.integer);
    char text[MAX_NUMBER_BYTES];
    ps_jinja_spend(k->c, ROUNDING_STEPS);
    snprintf(text, sizeof text, "%.*f", (int)n_decimals, real);
    return PY(FLOAT, .real = strtod(text, NULL));
}

const builtin ps_jinja_filters[] = {
    {"default d", fall_back, "?default_value ?boolean", 0},
    {"string", text_of, "", 0},
    {"safe", safe, "", 0},
    {"escape e", escape, "", 0},
    {"trim", ps_jinja_strip, "?chars", PY_BOTH},
    {"lower", ps_jinja_recase, "", PY_LOWER},
    {"upper", ps_jinja_recase, "", PY_UPPER},
    {"capitalize", ps_jinja_recase, "", PY_CAPITALIZE},
    {"title", ps_jinja_recase, "", PY_HEADLINE},
    {"replace", replace, "old new ?count", 0},
    {"format", format, "*", 0},
    {"indent", indent, "?width ?first ?blank", 0},
    {"tojson", tojson, "?ensure_ascii ?indent ?separators ?sort_keys", 0},
    {"int", to_int, "?default ?base", 0},
    {"float", to_float, "?default", 0},
    {"abs", absolute, "", 0},
    {"round", round_number, "?precision ?method", 0},
    {0},
};
