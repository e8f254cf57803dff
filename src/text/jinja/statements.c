/* Parses tags. Each reader starts after the tag's name, and stops before the last "%}". */
#include "text/jinja/syntax.h"

static node *read_statements(parser *p);

/* From the end of a tag to just inside the next one that is no statement of its own. */
static node *read_body(parser *p)
{
    ps_jinja_accept(p, ":");
    ps_jinja_expect(p, "%}");
    node *body = read_statements(p);
    ps_jinja_accept(p, "{%");
    return body;
}

static node *read_scoped_body(parser *p, bool is_in_loop)
{
    const bool was_in_loop = p->is_in_loop;
    p->is_in_loop = is_in_loop;
    p->n_scopes++;
    node *body = read_body(p);
    p->n_scopes--;
    p->is_in_loop = was_in_loop;
    return body;
}

static node *read_variable(parser *p)
{
    const value name = ps_jinja_read_name(p);
    if (ps_py_has_word("true True false False none None", name))
        ps_jinja_fail(p->c, "cannot assign to '%.*s'", PY_SHOW(name));
    return ps_jinja_variable(p, name);
}

static node *read_target(parser *p)
{
    if (!ps_jinja_accept(p, "("))
        return read_variable(p);
    ps_jinja_descend(p->c);
    node *n = ps_jinja_read_tuple(p, read_target);
    ps_jinja_ascend(p->c);
    ps_jinja_expect(p, ")");
    return n;
}

static node *read_set_target(parser *p)
{
    node *n = read_target(p);
    if (n->kind != NODE_VARIABLE || !ps_jinja_accept(p, "."))
        return n;
    ps_jinja_mention(p, n->content, false);
    n = ps_jinja_node(p, NODE_ATTRIBUTE, n);
    n->content = ps_jinja_read_name(p);
    return n;
}

static void mention_target(parser *p, const node *target)
{
    if (target->kind == NODE_VARIABLE)
        ps_jinja_mention(p, target->content, true);
    for (const node *n = target->kind == NODE_TUPLE ? target->a : NULL; n; n = n->next)
        mention_target(p, n);
}

static void read_if(parser *p, node *n)
{
    node **tail = &n->a;
    p->n_branches++;
    do {
        node *branch = ps_jinja_node(p, NODE_IF, ps_jinja_read_tuple(p, ps_jinja_read_condition));
        branch->b = read_body(p);
        *tail = branch;
        tail = &branch->next;
    } while (ps_jinja_accept(p, "elif"));
    if (ps_jinja_accept(p, "else")) {
        *tail = ps_jinja_node(p, NODE_IF, NULL);
        (*tail)->b = read_body(p);
    }
    p->n_branches--;
}

static void read_for(parser *p, node *n)
{
    n->id = ps_jinja_variable(p, ps_py_text("loop"))->id;
    n->a = ps_jinja_read_tuple(p, read_target);
    ps_jinja_expect(p, "in");
    n->b = ps_jinja_read_tuple(p, ps_jinja_read_condition);
    p->n_scopes++;
    n->c = ps_jinja_accept(p, "if") ? ps_jinja_read_expression(p) : NULL;
    p->n_scopes--;
    if (ps_jinja_accept(p, "recursive"))
        ps_jinja_lack(p->c, "a recursive loop");
    n->d = read_scoped_body(p, true);
    n->e = ps_jinja_accept(p, "else") ? read_scoped_body(p, p->is_in_loop) : NULL;
}

/* A body as an expression, under any filters that come before it. */
static node *read_capture(parser *p, bool has_filter)
{
    node *capture = ps_jinja_node(p, NODE_CAPTURE, NULL), *n = capture;
    for (; has_filter; has_filter = ps_jinja_accept(p, "|"))
        n = ps_jinja_read_filter(p, n);
    capture->a = read_scoped_body(p, p->is_in_loop);
    return n;
}

static void read_set(parser *p, node *n)
{
    n->a = ps_jinja_read_tuple(p, read_set_target);
    if (ps_jinja_accept(p, "=")) {
        n->b = ps_jinja_read_tuple(p, ps_jinja_read_expression);
    } else {
        n->b = read_capture(p, ps_jinja_accept(p, "|"));
        ps_jinja_expect(p, "endset");
    }
    mention_target(p, n->a);
}

static void read_filter_block(parser *p, node *n)
{
    n->a = read_capture(p, true);
}

static void read_with(parser *p, node *n)
{
    for (node **tail = &n->a; !ps_jinja_sees(p, "%}"); tail = &(*tail)->next) {
        if (tail != &n->a)
            ps_jinja_expect(p, ",");
        *tail = ps_jinja_node(p, NODE_SET, ps_jinja_read_tuple(p, read_target));
        ps_jinja_expect(p, "=");
        (*tail)->b = ps_jinja_read_expression(p);
    }
    n->b = read_scoped_body(p, p->is_in_loop);
}

/* It marks the assistant's text for training, and prints its body. */
static void read_generation(parser *p, node *n)
{
    n->b = read_scoped_body(p, false);
}

static void read_macro(parser *p, node *n)
{
    const bool was_in_macro = p->is_in_macro;
    bool has_default = false;
    n->a = read_variable(p);
    mention_target(p, n->a);
    ps_jinja_expect(p, "(");
    p->n_scopes++;
    for (node **tail = &n->b; !ps_jinja_accept(p, ")"); tail = &(*tail)->next) {
        if (tail != &n->b)
            ps_jinja_expect(p, ",");
        *tail = read_variable(p);
        has_default |= ps_jinja_sees(p, "=");
        if (has_default) {
            ps_jinja_expect(p, "=");
            (*tail)->a = ps_jinja_read_expression(p);
        }
    }
    p->n_scopes--;
    p->is_in_macro = true;
    n->c = read_scoped_body(p, false);
    p->is_in_macro = was_in_macro;
}

static void read_jump(parser *p, node *n)
{
    if (!p->is_in_loop)
        ps_jinja_fail(p->c, "'%s' is outside a loop", n->kind == NODE_BREAK ? "break" : "continue");
}

static const struct {
    const char *name;
    node_kind kind;
    void (*read)(parser *p, node *n);
    const char *end;
} tags[] = {
    {"if", NODE_IF, read_if, "endif"},
    {"for", NODE_FOR, read_for, "endfor"},
    {"set", NODE_SET, read_set, NULL},
    {"macro", NODE_MACRO, read_macro, "endmacro"},
    {"filter", NODE_PRINT, read_filter_block, "endfilter"},
    {"with", NODE_WITH, read_with, "endwith"},
    {"generation", NODE_WITH, read_generation, "endgeneration"},
    {"break", NODE_BREAK, read_jump, NULL},
    {"continue", NODE_CONTINUE, read_jump, NULL},
};

static node *read_tag(parser *p)
{
    const value name = ps_jinja_read_name(p);
    for (size_t i = 0; i < PS_COUNT(tags); i++) {
        if (!ps_py_spells(name, tags[i].name))
            continue;
        node *n = ps_jinja_node(p, tags[i].kind, NULL);
        tags[i].read(p, n);
        if (tags[i].end)
            ps_jinja_expect(p, tags[i].end);
        ps_jinja_expect(p, "%}");
        return n;
    }
    ps_jinja_lack(p->c, "the tag '%.*s'", PY_SHOW(name));
}

static bool ends_body(const parser *p)
{
    const token *name = p->at->next;
    return p->at->kind == TOKEN_END ||
           (ps_jinja_sees(p, "{%") && name->kind == TOKEN_NAME &&
            ps_py_has_word("elif else endif endfor endset endmacro endfilter endwith endgeneration",
                           name->content));
}

static node *read_statements(parser *p)
{
    node *first = NULL;
    ps_jinja_descend(p->c);
    for (node **tail = &first; !ends_body(p); tail = &(*tail)->next) {
        if (ps_jinja_accept(p, "{%")) {
            *tail = read_tag(p);
        } else if (ps_jinja_accept(p, "{{")) {
            *tail = ps_jinja_node(p, NODE_PRINT, NULL);
            (*tail)->a = ps_jinja_read_tuple(p, ps_jinja_read_expression);
            ps_jinja_expect(p, "}}");
        } else {
            *tail = ps_jinja_node(p, NODE_PRINT, ps_jinja_node(p, NODE_LITERAL, NULL));
            (*tail)->a->content = p->at->content;
            p->at = p->at->next;
        }
    }
    ps_jinja_ascend(p->c);
    return first;
}

tree ps_jinja_parse(context *c, const token *tokens)
{
    tree result = {.ids = PY(DICT), .hidden = PY(DICT)};
    parser p = {.c = c, .at = tokens, .tree = &result};
    result.body = read_statements(&p);
    if (ps_jinja_accept(&p, "{%"))
        ps_jinja_unexpected(&p, "a tag that begins something");
    return result;
}
