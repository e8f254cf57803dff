/* What both halves of the parser use: the cursor, new nodes, and the names of variables. */
#include <stdio.h>

#include "text/jinja/syntax.h"

bool ps_jinja_sees(const parser *p, const char *spelling)
{
    return (p->at->kind == TOKEN_NAME || p->at->kind == TOKEN_SYMBOL) &&
           ps_py_spells(p->at->content, spelling);
}

bool ps_jinja_accept(parser *p, const char *spelling)
{
    p->c->line = p->at->line;
    if (!ps_jinja_sees(p, spelling))
        return false;
    p->at = p->at->next;
    return true;
}

void ps_jinja_unexpected(parser *p, const char *wanted)
{
    p->c->line = p->at->line;
    if (p->at->kind == TOKEN_END)
        ps_jinja_fail(p->c, "expected %s, but the template ends", wanted);
    const value found = ps_py_str(p->c, p->at->content);
    ps_jinja_fail(p->c, "expected %s, found '%.*s'", wanted, PY_SHOW(found));
}

void ps_jinja_expect(parser *p, const char *spelling)
{
    if (ps_jinja_accept(p, spelling))
        return;
    char quoted[24];
    snprintf(quoted, sizeof quoted, "'%s'", spelling);
    ps_jinja_unexpected(p, quoted);
}

value ps_jinja_read_name(parser *p)
{
    const token *name = p->at;
    if (name->kind != TOKEN_NAME)
        ps_jinja_unexpected(p, "a name");
    p->c->line = name->line;
    p->at = name->next;
    return name->content;
}

node *ps_jinja_node(parser *p, node_kind kind, node *a)
{
    node *n = ps_jinja_alloc(p->c, sizeof *n);
    *n = (node){.kind = kind, .line = p->c->line, .a = a};
    return n;
}

node *ps_jinja_variable(parser *p, value name)
{
    value *ids = &p->tree->ids;
    if (!ps_py_contains(p->c, *ids, name))
        ps_py_put(p->c, ids, name, PY(INT, .integer = ids->length));
    node *n = ps_jinja_node(p, NODE_VARIABLE, NULL);
    n->content = name;
    n->id = ps_py_get(p->c, *ids, name).integer;
    return n;
}

void ps_jinja_mention(parser *p, value name, bool is_set)
{
    if (!p->n_scopes && !ps_py_contains(p->c, p->tree->hidden, name))
        ps_py_put(p->c, &p->tree->hidden, name, PY_TRUTH(is_set && !p->n_branches));
}
