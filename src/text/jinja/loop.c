/* `for`, and its variable `loop`. A loop's `if` is tried on an item only when that item is needed,
 * as in Jinja2: it may read a namespace that the body changes. */
#include "text/jinja/render.h"

struct loop {
    const node *statement;
    frame tester;   /* in which the `if` is evaluated */
    value source;   /* of which the first n_tried have met the `if` */
    value kept;     /* those that passed it */
    value previous; /* the arguments of the last loop.changed() */
    size_t n_tried;
    int64_t index;
};

/* Whether the loop has an item at `index`. */
static bool reaches(struct loop *l, int64_t index)
{
    while (index >= l->kept.length && l->n_tried < l->source.length) {
        const value item = ps_py_at(l->source, l->n_tried++);
        ps_jinja_assign(&l->tester, l->statement->a, item);
        if (ps_py_truth(ps_jinja_evaluate(&l->tester, l->statement->c)))
            ps_py_push(l->tester.c, &l->kept, item);
    }
    return index >= 0 && index < l->kept.length;
}

void ps_jinja_run_loop(frame *f, const node *n)
{
    const value source = ps_py_iterate(f->c, ps_jinja_evaluate(f, n->b));
    struct loop *l = ps_jinja_alloc(f->c, sizeof *l);
    *l = (struct loop){.statement = n, .kept = n->c ? PY_NO_ITEMS : source};
    if (n->c) {
        l->source = source;
        l->tester = ps_jinja_enter(f, f->scope);
    }

    frame inner = ps_jinja_enter(f, f->scope);
    bool has_finished_a_turn = false; /* which is what Jinja2's `else` asks */
    for (int64_t i = 0; inner.flow != BREAKS && reaches(l, i); i++) {
        size_t n_cleared = 0;
        for (binding *b = inner.scope->bindings; b; b = b->next, n_cleared++)
            b->content.kind = PY_MISSING;
        ps_jinja_spend(f->c, n_cleared / 8);
        l->index = i;
        inner.flow = GOES_ON;
        f->c->line = n->line;
        ps_jinja_assign(&inner, n->a, ps_py_at(l->kept, i));
        ps_jinja_bind(&inner, n->id, PY(LOOP, .loop = l));
        ps_jinja_execute(&inner, n->d);
        has_finished_a_turn |= inner.flow == GOES_ON;
    }
    if (n->e && !has_finished_a_turn) {
        inner = ps_jinja_enter(f, f->scope);
        ps_jinja_execute(&inner, n->e);
        f->flow = inner.flow;
    }
}

static value number(struct loop *l, int offset)
{
    return PY(INT, .integer = l->index + offset);
}

static value remaining(struct loop *l, int offset)
{
    reaches(l, INT64_MAX);
    return PY(INT, .integer = l->kept.length - l->index + offset);
}

static value length(struct loop *l, int offset)
{
    return PY(INT, .integer = remaining(l, offset).integer + l->index);
}

static value is_end(struct loop *l, int offset)
{
    return PY_TRUTH(!reaches(l, l->index + offset));
}

static value neighbour(struct loop *l, int offset)
{
    return reaches(l, l->index + offset) ? ps_py_at(l->kept, l->index + offset) : PY(UNDEFINED);
}

static value depth(struct loop *l, int offset)
{
    (void)l;
    return PY(INT, .integer = offset);
}

static const struct {
    const char *name;
    value (*get)(struct loop *l, int offset);
    int offset;
} attributes[] = {
    {"index0", number, 0},        {"index", number, 1},        {"first", is_end, -1},
    {"last", is_end, 1},          {"length", length, 0},       {"revindex", remaining, 0},
    {"revindex0", remaining, -1}, {"previtem", neighbour, -1}, {"nextitem", neighbour, 1},
    {"depth", depth, 1},          {"depth0", depth, 0},
};

value ps_jinja_loop_attribute(struct loop *loop, value name)
{
    for (size_t i = 0; i < PS_COUNT(attributes); i++)
        if (ps_py_spells(name, attributes[i].name))
            return attributes[i].get(loop, attributes[i].offset);
    return PY(MISSING);
}

static value cycle(const call *k)
{
    if (!k->positional.length)
        ps_jinja_fail(k->c, "'cycle' needs something to cycle through");
    return ps_py_at(k->positional, k->self.loop->index % k->positional.length);
}

static value changed(const call *k)
{
    const bool is_same = ps_py_equal(k->c, k->self.loop->previous, k->positional);
    k->self.loop->previous = k->positional;
    return PY_TRUTH(!is_same);
}

const builtin ps_jinja_loop_methods[] = {
    {"cycle", cycle, "*", 0},
    {"changed", changed, "*", 0},
    {0},
};
