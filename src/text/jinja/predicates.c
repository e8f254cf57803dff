/* Jinja's tests: what follows `is`. */
#include <string.h>

#include "text/jinja/builtin.h"

static value is_kind(const call *k)
{
    return PY_TRUTH(ps_py_is(k->self, k->row->variant));
}

static value is_bool(const call *k)
{
    return PY_TRUTH(k->self.kind == PY_BOOL && k->self.integer == k->row->variant);
}

static value leaves(const call *k)
{
    const value rest =
        ps_py_operate(k->c, k->self, "%", ps_jinja_or(k->a[0], PY(INT, .integer = 2)));
    return PY_TRUTH(ps_py_equal(k->c, rest, PY(INT, .integer = k->row->variant)));
}

/* The row's first name is the operator. */
static value compares(const call *k)
{
    const py_operator *op = ps_py_operator(ps_py_bytes(k->row->names, strcspn(k->row->names, " ")));
    return op->apply(k->c, k->self, k->a[0], op);
}

/* Which equal numbers or strings are one object is the interpreter's secret. */
static value is_same(const call *k)
{
    const unsigned single = KIND(NONE) | KIND(BOOL) | KIND(NAMESPACE);
    const bool is_equal = k->self.kind == k->a[0].kind && ps_py_equal(k->c, k->self, k->a[0]);
    if (is_equal && !ps_py_is(k->self, single))
        ps_jinja_lack(k->c, "'sameas' on equal values of type %s", ps_py_type_name(k->self));
    return PY_TRUTH(is_equal);
}

static value has_case(const call *k)
{
    const value text = ps_py_str(k->c, k->self);
    const py_case other = k->row->variant == PY_LOWER ? PY_UPPER : PY_LOWER;
    return PY_TRUTH(ps_py_equal(k->c, text, ps_py_recase(k->c, text, k->row->variant)) &&
                    !ps_py_equal(k->c, text, ps_py_recase(k->c, text, other)));
}

const builtin ps_jinja_tests[] = {
    {"defined", is_kind, "", ~KIND(UNDEFINED)},
    {"== eq equalto", compares, "other", 0},
    {"undefined", is_kind, "", KIND(UNDEFINED)},
    {"none", is_kind, "", KIND(NONE)},
    {"boolean", is_kind, "", KIND(BOOL)},
    {"integer", is_kind, "", KIND(INT)},
    {"float", is_kind, "", KIND(FLOAT)},
    {"number", is_kind, "", NUMBERS},
    {"string", is_kind, "", KIND(STRING)},
    {"mapping", is_kind, "", KIND(DICT)},
    {"sequence", is_kind, "", SIZED & ~VIEWS},
    {"iterable", is_kind, "", ITERABLE | KIND(LOOP)},
    {"callable", is_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", is_bool, "", true},
    {"false", is_bool, "", false},
    {"odd", leaves, "", 1},
    {"even", leaves, "", 0},
    {"divisibleby", leaves, "num", 0},
    {"!= ne", compares, "other", 0},
    {"< lt lessthan", compares, "other", 0},
    {"<= le", compares, "other", 0},
    {"> gt greaterthan", compares, "other", 0},
    {">= ge", compares, "other", 0},
    {"in", compares, "seq", 0},
    {"sameas", is_same, "other", 0},
    {"lower", has_case, "", PY_LOWER},
    {"upper", has_case, "", PY_UPPER},
    {0},
};
