/* Parses expressions, by climbing the precedence of operators.c. */
#include "text/jinja/syntax.h"

static node *literal(parser *p, value content)
{
    node *n = ps_jinja_node(p, NODE_LITERAL, NULL);
    n->content = content;
    return n;
}

/* Whether another item comes before `closer`. A last comma is allowed. */
static bool has_item(parser *p, const char *closer, bool is_first)
{
    if (ps_jinja_accept(p, closer))
        return false;
    if (!is_first && !ps_jinja_accept(p, ","))
        ps_jinja_expect(p, closer);
    return !ps_jinja_accept(p, closer);
}

/* After the opening parenthesis. */
static node *read_arguments(parser *p)
{
    node *first = NULL;
    bool has_keyword = false;
    for (node **tail = &first; has_item(p, ")", tail == &first); tail = &(*tail)->next) {
        if (ps_jinja_sees(p, "*") || ps_jinja_sees(p, "**"))
            ps_jinja_lack(p->c, "unpacking arguments with * or **");
        const token *second = p->at->next;
        has_keyword |= second->kind == TOKEN_SYMBOL && ps_py_spells(second->content, "=");
        if (has_keyword) {
            const value name = ps_jinja_read_name(p);
            ps_jinja_expect(p, "=");
            *tail = ps_jinja_node(p, NODE_KEYWORD, ps_jinja_read_expression(p));
            (*tail)->content = name;
        } else {
            *tail = ps_jinja_read_expression(p);
        }
    }
    return first;
}

static node *read_collection(parser *p, node_kind kind, const char *closer)
{
    node *n = ps_jinja_node(p, kind, NULL);
    for (node **tail = &n->a; has_item(p, closer, tail == &n->a); tail = &(*tail)->next) {
        *tail = ps_jinja_read_expression(p);
        if (kind == NODE_DICT) {
            ps_jinja_expect(p, ":");
            tail = &(*tail)->next;
            *tail = ps_jinja_read_expression(p);
        }
    }
    return n;
}

static node *read_named(parser *p)
{
    const value name = ps_jinja_read_name(p);
    if (ps_py_has_word("none None", name))
        return literal(p, PY(NONE));
    if (ps_py_has_word("true True false False", name))
        return literal(p, PY_TRUTH(ps_py_has_word("true True", name)));
    if (p->is_in_macro && ps_py_has_word("varargs kwargs caller", name))
        ps_jinja_lack(p->c, "'%.*s' in a macro", PY_SHOW(name));
    ps_jinja_mention(p, name, false);
    return ps_jinja_variable(p, name);
}

static node *read_primary(parser *p)
{
    if (p->at->kind == TOKEN_NAME)
        return read_named(p);
    if (ps_jinja_accept(p, "["))
        return read_collection(p, NODE_LIST, "]");
    if (ps_jinja_accept(p, "{"))
        return read_collection(p, NODE_DICT, "}");
    if (ps_jinja_accept(p, "(")) {
        node *n = ps_jinja_sees(p, ")") ? ps_jinja_node(p, NODE_TUPLE, NULL)
                                        : ps_jinja_read_tuple(p, ps_jinja_read_expression);
        ps_jinja_expect(p, ")");
        return n;
    }
    if (p->at->kind != TOKEN_LITERAL)
        ps_jinja_unexpected(p, "an expression");
    value content = p->at->content;
    for (p->at = p->at->next; content.kind == PY_STRING && p->at->kind == TOKEN_LITERAL &&
                              p->at->content.kind == PY_STRING;
         p->at = p->at->next)
        ps_py_append(p->c, &content, p->at->content);
    content.store = NULL; /* so that no render grows it in place */
    return literal(p, content);
}

static node *read_bound(parser *p)
{
    return ps_jinja_sees(p, ":") || ps_jinja_sees(p, "]") ? NULL : ps_jinja_read_expression(p);
}

static node *read_subscript(parser *p, node *operand)
{
    node *n = ps_jinja_node(p, NODE_ITEM, operand);
    n->b = read_bound(p);
    if (ps_jinja_accept(p, ":")) {
        n->kind = NODE_SLICE;
        n->c = read_bound(p);
        n->d = ps_jinja_accept(p, ":") ? read_bound(p) : NULL;
    } else if (!n->b || ps_jinja_sees(p, ",")) {
        ps_jinja_lack(p->c, "a subscript of none or several parts");
    }
    ps_jinja_expect(p, "]");
    return n;
}

static node *read_dotted(parser *p, node *operand)
{
    node *n = ps_jinja_node(p, NODE_ATTRIBUTE, operand);
    if (p->at->content.kind == PY_INT) {
        n->kind = NODE_ITEM;
        n->b = read_primary(p);
    } else {
        n->content = ps_jinja_read_name(p);
    }
    return n;
}

static node *read_call(parser *p, node *operand)
{
    node *n = ps_jinja_node(p, NODE_CALL, operand);
    n->b = read_arguments(p);
    return n;
}

static node *read_postfixes(parser *p, node *n)
{
    for (;;) {
        if (ps_jinja_accept(p, "."))
            n = read_dotted(p, n);
        else if (ps_jinja_accept(p, "["))
            n = read_subscript(p, n);
        else if (ps_jinja_accept(p, "("))
            n = read_call(p, n);
        else
            return n;
    }
}

node *ps_jinja_read_filter(parser *p, node *operand)
{
    node *n = ps_jinja_node(p, NODE_FILTER, operand);
    n->content = ps_jinja_read_name(p);
    n->row = ps_jinja_filter(n->content);
    n->b = ps_jinja_accept(p, "(") ? read_arguments(p) : NULL;
    return n;
}

static node *read_test(parser *p, node *operand)
{
    const bool is_negated = ps_jinja_accept(p, "not");
    node *n = ps_jinja_node(p, NODE_TEST, operand);
    n->content = ps_jinja_read_name(p);
    n->row = ps_jinja_test(n->content);
    if (ps_jinja_sees(p, "is"))
        ps_jinja_fail(p->c, "tests cannot be chained");
    if (ps_jinja_accept(p, "("))
        n->b = read_arguments(p);
    else if (p->at->kind == TOKEN_LITERAL || ps_jinja_sees(p, "[") || ps_jinja_sees(p, "{") ||
             (p->at->kind == TOKEN_NAME && !ps_py_has_word("else or and", p->at->content)))
        n->b = read_postfixes(p, read_primary(p));
    return is_negated ? ps_jinja_node(p, NODE_NOT, n) : n;
}

static node *read_signed(parser *p)
{
    const value sign = p->at->content;
    ps_jinja_descend(p->c);
    node *n;
    if (ps_jinja_accept(p, "-") || ps_jinja_accept(p, "+")) {
        n = ps_jinja_node(p, NODE_SIGN, read_signed(p));
        n->content = sign;
    } else {
        n = read_postfixes(p, read_primary(p));
    }
    ps_jinja_ascend(p->c);
    return n;
}

static node *read_filtered(parser *p)
{
    for (node *n = read_signed(p);;) {
        if (ps_jinja_accept(p, "|"))
            n = ps_jinja_read_filter(p, n);
        else if (ps_jinja_accept(p, "is"))
            n = read_test(p, n);
        else if (ps_jinja_accept(p, "("))
            n = read_call(p, n);
        else
            return n;
    }
}

/* Takes the next operator, if it binds at least as tightly as `least`. */
static const py_operator *accept_operator(parser *p, precedence least)
{
    const token *t = p->at;
    const bool is_not_in = ps_jinja_sees(p, "not") && t->next->kind == TOKEN_NAME &&
                           ps_py_spells(t->next->content, "in");
    const py_operator *op = ps_py_operator(is_not_in ? ps_py_text("not in") : t->content);
    if (t->kind == TOKEN_LITERAL || !op || op->level < least)
        return NULL;
    p->c->line = t->line;
    p->at = is_not_in ? t->next->next : t->next;
    return op;
}

static node *read_operation(parser *p, precedence least)
{
    ps_jinja_descend(p->c);
    node *n = least <= NOT && ps_jinja_accept(p, "not")
                  ? ps_jinja_node(p, NODE_NOT, read_operation(p, NOT))
                  : read_filtered(p);
    node **chain = NULL; /* where the next comparison goes */
    for (const py_operator *op; (op = accept_operator(p, least));) {
        node *added = ps_jinja_node(p, NODE_BINARY, n);
        added->op = op;
        if (op->level == COMPARISON) {
            if (!chain) {
                n = ps_jinja_node(p, NODE_CHAIN, n);
                chain = &n->b;
            }
            added->a = read_operation(p, op->level + 1);
            *chain = added;
            chain = &added->next;
        } else {
            added->b = read_operation(p, op->level + 1);
            n = added;
        }
    }
    ps_jinja_ascend(p->c);
    return n;
}

node *ps_jinja_read_condition(parser *p)
{
    return read_operation(p, OR);
}

node *ps_jinja_read_expression(parser *p)
{
    ps_jinja_descend(p->c);
    node *n = ps_jinja_read_condition(p);
    while (ps_jinja_accept(p, "if")) {
        node *choice = ps_jinja_node(p, NODE_CHOICE, ps_jinja_read_condition(p));
        choice->b = n;
        choice->c = ps_jinja_accept(p, "else") ? ps_jinja_read_expression(p) : NULL;
        n = choice;
    }
    ps_jinja_ascend(p->c);
    return n;
}

node *ps_jinja_read_tuple(parser *p, node *(*read_item)(parser *p))
{
    node *last = read_item(p);
    if (!ps_jinja_sees(p, ","))
        return last;
    node *tuple = ps_jinja_node(p, NODE_TUPLE, last);
    while (ps_jinja_accept(p, ",") &&
           !(p->at->kind == TOKEN_SYMBOL && ps_py_has_word(") }} %}", p->at->content)))
        last = last->next = read_item(p);
    return tuple;
}
