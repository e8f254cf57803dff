/* Arithmetic and comparisons. Integers have 64 bits, and going beyond them is an error. */
#include <math.h>

#include "text/jinja/value.h"

static value narrowed(context *c, __int128 integer)
{
    if (integer < INT64_MIN || integer > INT64_MAX)
        ps_jinja_lack(c, "an integer of more than 64 bits");
    return PY(INT, .integer = (int64_t)integer);
}

/* Fails unless both are numbers. */
static bool are_integers(context *c, value a, value b, const py_operator *op)
{
    if (a.kind == PY_UNDEFINED || b.kind == PY_UNDEFINED)
        ps_py_misuse(c, a.kind == PY_UNDEFINED ? a : b, "an operand");
    if (op->spelling[0] == '-' && (ps_py_is(a, VIEWS) || ps_py_is(b, VIEWS)))
        ps_jinja_lack(c, "subtracting a dict's views as sets");
    if (!ps_py_is(a, NUMBERS) || !ps_py_is(b, NUMBERS))
        ps_jinja_fail(c, "'%s' cannot take %s and %s", op->spelling, ps_py_type_name(a),
                      ps_py_type_name(b));
    return a.kind != PY_FLOAT && b.kind != PY_FLOAT;
}

static double real_of(value number)
{
    return (double)ps_py_number(number);
}

static value add(context *c, value a, value b, const py_operator *op)
{
    if (a.kind == b.kind && ps_py_is(a, KIND(STRING) | ARRAYS)) {
        if (a.is_markup || b.is_markup) {
            a = ps_py_escape(c, a);
            b = ps_py_escape(c, b);
        }
        ps_py_append(c, &a, b);
        return a;
    }
    if (!are_integers(c, a, b, op))
        return PY(FLOAT, .real = real_of(a) + real_of(b));
    return narrowed(c, (__int128)a.integer + b.integer);
}

static value subtract(context *c, value a, value b, const py_operator *op)
{
    if (!are_integers(c, a, b, op))
        return PY(FLOAT, .real = real_of(a) - real_of(b));
    return narrowed(c, (__int128)a.integer - b.integer);
}

static value repeat(context *c, value unit, int64_t count)
{
    value all = unit.kind == PY_STRING ? PY_EMPTY : PY_NO_ITEMS;
    all.kind = unit.kind;
    all.is_markup = unit.is_markup;
    for (; count > 0 && unit.length; count /= 2) {
        if (count % 2)
            ps_py_append(c, &all, unit);
        if (count > 1)
            ps_py_append(c, &unit, unit);
    }
    return all;
}

static value multiply(context *c, value a, value b, const py_operator *op)
{
    if (ps_py_is(a, KIND(STRING) | ARRAYS) && ps_py_is(b, INTEGERS))
        return repeat(c, a, b.integer);
    if (ps_py_is(b, KIND(STRING) | ARRAYS) && ps_py_is(a, INTEGERS))
        return repeat(c, b, a.integer);
    if (!are_integers(c, a, b, op))
        return PY(FLOAT, .real = real_of(a) * real_of(b));
    return narrowed(c, (__int128)a.integer * b.integer);
}

enum { EXACT, FLOORED, REMAINDER };

/* A remainder has the sign of the divisor. */
static value divide(context *c, value a, value b, const py_operator *op)
{
    if (op->variant == REMAINDER && a.kind == PY_STRING)
        return ps_py_percent(c, a, b);
    const bool is_whole = are_integers(c, a, b, op);
    if (!ps_py_truth(b))
        ps_jinja_fail(c, "division by zero");
    const double x = real_of(a), y = real_of(b);
    if (op->variant == EXACT)
        return PY(FLOAT, .real = x / y);
    if (is_whole) {
        if (b.integer == -1)
            return op->variant == FLOORED ? ps_py_signed(c, a, true) : PY(INT);
        const int64_t rest = a.integer % b.integer;
        const bool is_over = rest && (rest < 0) != (b.integer < 0);
        return PY(INT, .integer = op->variant == FLOORED ? a.integer / b.integer - is_over
                                                         : rest + is_over * b.integer);
    }
    const double rest = fmod(x, y);
    const bool is_over = rest != 0 && (rest < 0) != (y < 0);
    const double near = (x - rest) / y - is_over; /* whole, but for rounding */
    const double result = op->variant == FLOORED ? floor(near) + (near - floor(near) > 0.5)
                          : is_over              ? rest + y
                                                 : rest;
    return PY(FLOAT,
              .real = result != 0 ? result : copysign(0, op->variant == FLOORED ? x / y : y));
}

static value power(context *c, value a, value b, const py_operator *op)
{
    if (are_integers(c, a, b, op) && b.integer >= 0) {
        value result = PY(INT, .integer = 1);
        for (int64_t n = b.integer; n; n /= 2) {
            result = n % 2 ? multiply(c, result, a, op) : result;
            a = n > 1 ? multiply(c, a, a, op) : a;
        }
        return result;
    }
    const double x = real_of(a), y = real_of(b), result = pow(x, y);
    if (isfinite(x) && isfinite(y) && isnan(result))
        ps_jinja_lack(c, "a complex number");
    if (isfinite(x) && isfinite(y) && isinf(result))
        ps_jinja_fail(c, "%g ** %g is out of range", x, y);
    return PY(FLOAT, .real = result);
}

static value concatenate(context *c, value a, value b, const py_operator *op)
{
    a = ps_py_str(c, a);
    b = ps_py_str(c, b);
    a.is_markup = b.is_markup = false;
    return add(c, a, b, op);
}

static value equate(context *c, value a, value b, const py_operator *op)
{
    return PY_TRUTH(ps_py_equal(c, a, b) == op->variant);
}

static value compare(context *c, value a, value b, const py_operator *op)
{
    return PY_TRUTH(ps_py_order(c, a, b) & op->variant);
}

static value belong(context *c, value a, value b, const py_operator *op)
{
    return PY_TRUTH(ps_py_contains(c, b, a) == op->variant);
}

static const py_operator operators[] = {
    {"or", OR, NULL, true}, /* the truth that decides it */
    {"and", AND, NULL, false},
    {"==", COMPARISON, equate, true},
    {"!=", COMPARISON, equate, false},
    {"<", COMPARISON, compare, PY_BELOW},
    {"<=", COMPARISON, compare, PY_BELOW | PY_SAME},
    {">", COMPARISON, compare, PY_ABOVE},
    {">=", COMPARISON, compare, PY_ABOVE | PY_SAME},
    {"in", COMPARISON, belong, true},
    {"not in", COMPARISON, belong, false},
    {"+", SUM, add, 0},
    {"-", SUM, subtract, 0},
    {"~", CONCATENATION, concatenate, 0},
    {"*", PRODUCT, multiply, 0},
    {"/", PRODUCT, divide, EXACT},
    {"//", PRODUCT, divide, FLOORED},
    {"%", PRODUCT, divide, REMAINDER},
    {"**", POWER, power, 0},
};

const py_operator *ps_py_operator(value spelling)
{
    for (size_t i = 0; i < PS_COUNT(operators); i++)
        if (ps_py_spells(spelling, operators[i].spelling))
            return &operators[i];
    return NULL;
}

value ps_py_operate(context *c, value a, const char *spelling, value b)
{
    const py_operator *op = ps_py_operator(ps_py_text(spelling));
    if (!op || !op->apply)
        ps_jinja_lack(c, "the operator '%s'", spelling);
    return op->apply(c, a, b, op);
}

value ps_py_signed(context *c, value number, bool is_negated)
{
    if (ps_py_expect(c, number, NUMBERS, "given a sign").kind == PY_FLOAT)
        return PY(FLOAT, .real = is_negated ? -number.real : number.real);
    return narrowed(c, is_negated ? -(__int128)number.integer : number.integer);
}
