/* Variables, and what each kind of statement does. */
#include "text/jinja/render.h"

frame ps_jinja_enter(const frame *f, scope *parent)
{
    frame inner = *f;
    inner.scope = ps_jinja_alloc(f->c, sizeof *inner.scope); /* a macro may outlive the frame */
    *inner.scope = (scope){.parent = parent};
    return inner;
}

static binding *binding_of(context *c, const scope *s, size_t id)
{
    size_t n_passed = 0;
    binding *b = s->bindings;
    for (; b && b->id != id; b = b->next)
        n_passed++;
    ps_jinja_spend(c, 1 + n_passed / 8);
    return b;
}

void ps_jinja_bind(frame *f, size_t id, value content)
{
    if (!f->scope->parent) {
        f->globals[id] = content;
        return;
    }
    binding *b = binding_of(f->c, f->scope, id);
    if (!b) {
        b = ps_jinja_alloc(f->c, sizeof *b);
        *b = (binding){.id = id, .next = f->scope->bindings};
        f->scope->bindings = b;
    }
    b->content = content;
}

value ps_jinja_look_up(frame *f, const node *variable)
{
    for (const scope *s = f->scope; s->parent; s = s->parent) {
        const binding *b = binding_of(f->c, s, variable->id);
        if (b && b->content.kind)
            return b->content;
    }
    return f->globals[variable->id];
}

void ps_jinja_assign(frame *f, const node *target, value content)
{
    if (target->kind == NODE_VARIABLE) {
        ps_jinja_bind(f, target->id, content);
    } else if (target->kind == NODE_ATTRIBUTE) {
        const value owner = ps_jinja_look_up(f, target->a);
        ps_py_expect(f->c, owner, KIND(NAMESPACE), "given an attribute");
        ps_py_put(f->c, owner.shared, target->content, content);
    } else {
        const value items = ps_py_iterate(f->c, content);
        size_t n_targets = 0;
        for (const node *n = target->a; n; n = n->next)
            n_targets++;
        if (n_targets != items.length)
            ps_jinja_fail(f->c, "expected %zu values to unpack, found %u", n_targets, items.length);
        size_t i = 0;
        ps_jinja_descend(f->c);
        for (const node *n = target->a; n; n = n->next)
            ps_jinja_assign(f, n, ps_py_at(items, i++));
        ps_jinja_ascend(f->c);
        ps_jinja_spend(f->c, n_targets);
    }
}

/* A block that `break` or `continue` leaves is neither printed nor assigned. */
static void print(frame *f, const node *n)
{
    const value v = ps_jinja_evaluate(f, n->a);
    if (f->flow == GOES_ON)
        ps_py_append(f->c, f->out, ps_py_str(f->c, v));
}

static void set(frame *f, const node *n)
{
    const value v = ps_jinja_evaluate(f, n->b);
    f->c->line = n->line;
    if (f->flow == GOES_ON)
        ps_jinja_assign(f, n->a, v);
}

static void branch(frame *f, const node *n)
{
    const node *taken = n->a;
    while (taken && taken->a && !ps_py_truth(ps_jinja_evaluate(f, taken->a)))
        taken = taken->next;
    if (taken)
        ps_jinja_execute(f, taken->b);
}

static void with(frame *f, const node *n)
{
    frame inner = ps_jinja_enter(f, f->scope);
    for (const node *pair = n->a; pair; pair = pair->next)
        ps_jinja_assign(&inner, pair->a, ps_jinja_evaluate(f, pair->b));
    ps_jinja_execute(&inner, n->b);
    f->flow = inner.flow;
}

static void define(frame *f, const node *n)
{
    struct closure *closure = ps_jinja_alloc(f->c, sizeof *closure);
    *closure = (struct closure){.name = n->a->content, .macro = n, .scope = f->scope};
    ps_jinja_bind(f, n->a->id, PY(MACRO, .closure = closure));
}

static void jump(frame *f, const node *n)
{
    f->flow = n->kind == NODE_BREAK ? BREAKS : CONTINUES;
}

static void (*const executors[])(frame *f, const node *n) = {
    [NODE_PRINT] = print, [NODE_IF] = branch,     [NODE_FOR] = ps_jinja_run_loop,
    [NODE_SET] = set,     [NODE_WITH] = with,     [NODE_MACRO] = define,
    [NODE_BREAK] = jump,  [NODE_CONTINUE] = jump,
};

void ps_jinja_execute(frame *f, const node *statements)
{
    ps_jinja_descend(f->c);
    for (const node *n = statements; n && f->flow == GOES_ON; n = n->next) {
        f->c->line = n->line;
        ps_jinja_spend(f->c, 1);
        executors[n->kind](f, n);
    }
    ps_jinja_ascend(f->c);
}

value ps_jinja_capture(frame *f, const node *statements)
{
    value text = PY_EMPTY, *outer = f->out;
    f->out = &text;
    ps_jinja_execute(f, statements);
    f->out = outer;
    return text;
}
