/* Finding a row, and matching arguments with its parameters. */
#include "text/jinja/builtin.h"

#include <string.h>

const builtin *ps_jinja_builtin(const builtin *table, value name)
{
    for (; name.kind == PY_STRING && table->names; table++)
        if (ps_py_has_word(table->names, name))
            return table;
    return NULL;
}

const builtin *ps_jinja_filter(value name)
{
    const builtin *row = ps_jinja_builtin(ps_jinja_filters, name);
    return row ? row : ps_jinja_builtin(ps_jinja_sequence_filters, name);
}

const builtin *ps_jinja_test(value name)
{
    return ps_jinja_builtin(ps_jinja_tests, name);
}

value ps_jinja_function(context *c, const builtin *row, value name, value self)
{
    struct closure *closure = ps_jinja_alloc(c, sizeof *closure);
    *closure = (struct closure){.row = row, .name = name, .self = self};
    return PY(FUNCTION, .closure = closure);
}

value ps_jinja_or(value argument, value fallback)
{
    return argument.kind == PY_MISSING ? fallback : argument;
}

static void bind_arguments(call *k)
{
    const value title = ps_py_bytes(k->row->names, strcspn(k->row->names, " "));
    size_t n_taken = 0;
    const char *rest = k->row->parameters;
    for (size_t i = 0; *rest && i < MAX_PARAMETERS; i++) {
        const bool is_optional = *rest == '?';
        rest += is_optional;
        const value name = ps_py_bytes(rest, strcspn(rest, " "));
        rest += name.size + (rest[name.size] == ' ');
        if (i < k->positional.length)
            k->a[i] = ps_py_at(k->positional, i);
        else if (k->keywords.length)
            k->a[i] = ps_py_get(k->c, k->keywords, name);
        if (!k->a[i].kind && !is_optional)
            ps_jinja_fail(k->c, "'%.*s' needs the argument '%.*s'", PY_SHOW(title), PY_SHOW(name));
        n_taken += k->a[i].kind != PY_MISSING;
    }
    if (n_taken < (size_t)k->positional.length + k->keywords.length)
        ps_jinja_fail(k->c, "'%.*s' was given an argument that it does not take", PY_SHOW(title));
}

value ps_jinja_call(context *c, const builtin *row, value self, value positional, value keywords)
{
    call k = {.c = c, .row = row, .self = self, .positional = positional, .keywords = keywords};
    if (row->parameters[0] != '*')
        bind_arguments(&k);
    ps_jinja_descend(c);
    const value result = row->run(&k);
    ps_jinja_ascend(c);
    return result;
}
