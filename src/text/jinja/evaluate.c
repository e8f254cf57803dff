/* The value of each kind of expression. */
#include "text/jinja/render.h"

/* Evaluates an operand of `n`, which may be absent, and leaves n's line for any message. */
static value operand(frame *f, const node *n, const node *child)
{
    const value v = child ? ps_jinja_evaluate(f, child) : PY(MISSING);
    f->c->line = n->line;
    return v;
}

static value literal(frame *f, const node *n)
{
    (void)f;
    return n->content;
}

static value array(frame *f, const node *n)
{
    value items = n->kind == NODE_LIST ? PY_NO_ITEMS : PY_ARRAY(TUPLE, NULL, 0);
    for (const node *item = n->a; item; item = item->next)
        ps_py_push(f->c, &items, operand(f, n, item));
    return items;
}

static value dict(frame *f, const node *n)
{
    value entries = PY(DICT);
    for (const node *entry = n->a; entry; entry = entry->next->next) {
        const value key = operand(f, n, entry);
        ps_py_put(f->c, &entries, key, operand(f, n, entry->next));
    }
    return entries;
}

static value attribute(frame *f, const node *n)
{
    return ps_py_attribute(f->c, operand(f, n, n->a), n->content);
}

static value item(frame *f, const node *n)
{
    const value v = operand(f, n, n->a);
    return ps_py_item(f->c, v, operand(f, n, n->b));
}

static value slice(frame *f, const node *n)
{
    const value v = operand(f, n, n->a), start = operand(f, n, n->b), stop = operand(f, n, n->c);
    return ps_py_slice(f->c, v, start, stop, operand(f, n, n->d));
}

static value call_macro(frame *f, const struct closure *closure, value positional, value keywords)
{
    frame inner = ps_jinja_enter(f, closure->scope);
    size_t i = 0, n_taken = 0;
    for (const node *p = closure->macro->b; p; p = p->next, i++) {
        const value given =
            i < positional.length ? ps_py_at(positional, i) : ps_py_get(f->c, keywords, p->content);
        n_taken += given.kind != PY_MISSING;
        ps_jinja_bind(
            &inner, p->id,
            ps_jinja_or(given, PY(UNDEFINED, .bytes = p->content.bytes, .size = p->content.size)));
    }
    if (n_taken < (size_t)positional.length + keywords.length)
        ps_jinja_fail(f->c, "the macro '%.*s' was given an argument that it does not take",
                      PY_SHOW(closure->name));
    /* A default sees all the parameters. */
    i = 0;
    for (const node *p = closure->macro->b; p; p = p->next, i++)
        if (p->a && i >= positional.length && !ps_py_contains(f->c, keywords, p->content))
            ps_jinja_bind(&inner, p->id, ps_jinja_evaluate(&inner, p->a));
    return ps_jinja_capture(&inner, closure->macro->c);
}

/* A call, a filter or a test. */
static value apply(frame *f, const node *n)
{
    value v = operand(f, n, n->a), positional = PY_ARRAY(TUPLE, NULL, 0), keywords = PY(DICT);
    for (const node *argument = n->b; argument; argument = argument->next) {
        if (argument->kind == NODE_KEYWORD)
            ps_py_put(f->c, &keywords, argument->content, operand(f, n, argument->a));
        else
            ps_py_push(f->c, &positional, operand(f, n, argument));
    }
    if (n->kind != NODE_CALL) {
        if (!n->row)
            ps_jinja_lack(f->c, "the %s '%.*s'", n->kind == NODE_TEST ? "test" : "filter",
                          PY_SHOW(n->content));
        return ps_jinja_call(f->c, n->row, v, positional, keywords);
    }
    const struct closure *closure =
        ps_py_expect(f->c, v, KIND(MACRO) | KIND(FUNCTION), "called").closure;
    if (v.kind == PY_MACRO)
        return call_macro(f, closure, positional, keywords);
    if (!closure->row || !closure->row->run)
        ps_jinja_lack(f->c, "the %s '%.*s'", closure->self.kind ? "method" : "function",
                      PY_SHOW(closure->name));
    return ps_jinja_call(f->c, closure->row, closure->self, positional, keywords);
}

static value negation(frame *f, const node *n)
{
    return PY_TRUTH(!ps_py_truth(operand(f, n, n->a)));
}

static value sign(frame *f, const node *n)
{
    return ps_py_signed(f->c, operand(f, n, n->a), ps_py_spells(n->content, "-"));
}

static value binary(frame *f, const node *n)
{
    const value left = operand(f, n, n->a);
    if (!n->op->apply)
        return ps_py_truth(left) == n->op->variant ? left : operand(f, n, n->b);
    return n->op->apply(f->c, left, operand(f, n, n->b), n->op);
}

static value chain(frame *f, const node *n)
{
    value left = operand(f, n, n->a);
    for (const node *link = n->b; link; link = link->next) {
        const value right = operand(f, link, link->a);
        if (!link->op->apply(f->c, left, right, link->op).integer)
            return PY_TRUTH(false);
        left = right;
    }
    return PY_TRUTH(true);
}

static value choice(frame *f, const node *n)
{
    return ps_jinja_or(operand(f, n, ps_py_truth(operand(f, n, n->a)) ? n->b : n->c),
                       PY(UNDEFINED));
}

static value capture(frame *f, const node *n)
{
    frame inner = ps_jinja_enter(f, f->scope);
    const value text = ps_jinja_capture(&inner, n->a);
    f->flow = inner.flow;
    return text;
}

static value (*const evaluators[])(frame *f, const node *n) = {
    [NODE_LITERAL] = literal, [NODE_VARIABLE] = ps_jinja_look_up,
    [NODE_LIST] = array,      [NODE_TUPLE] = array,
    [NODE_DICT] = dict,       [NODE_ATTRIBUTE] = attribute,
    [NODE_ITEM] = item,       [NODE_SLICE] = slice,
    [NODE_CALL] = apply,      [NODE_FILTER] = apply,
    [NODE_TEST] = apply,      [NODE_NOT] = negation,
    [NODE_SIGN] = sign,       [NODE_BINARY] = binary,
    [NODE_CHAIN] = chain,     [NODE_CHOICE] = choice,
    [NODE_CAPTURE] = capture,
};

value ps_jinja_evaluate(frame *f, const node *n)
{
    f->c->line = n->line;
    ps_jinja_descend(f->c);
    const value v = evaluators[n->kind](f, n);
    ps_jinja_ascend(f->c);
    return v;
}
