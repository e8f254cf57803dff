/* Running a template's tree. */
#pragma once

#include "text/jinja/syntax.h"

typedef struct binding {
    size_t id;
    value content; /* PY_MISSING once its scope has been cleared */
    struct binding *next;
} binding;

/* The variables set in one turn of a loop, one call of a macro, or one block. */
typedef struct scope {
    struct scope *parent; /* NULL for the outermost, whose variables are the frame's `globals` */
    binding *bindings;
} scope;

typedef enum { GOES_ON, BREAKS, CONTINUES } flow;

typedef struct {
    context *c;
    value *globals; /* by id */
    scope *scope;
    value *out;
    flow flow;
} frame;

/* evaluate.c */
value ps_jinja_evaluate(frame *f, const node *n);

/* execute.c */
frame ps_jinja_enter(const frame *f, scope *parent); /* the same, in a new scope */
void ps_jinja_bind(frame *f, size_t id, value content);
value ps_jinja_look_up(frame *f, const node *variable);
void ps_jinja_assign(frame *f, const node *target, value content);
void ps_jinja_execute(frame *f, const node *statements);
value ps_jinja_capture(frame *f, const node *statements); /* what they print */

/* loop.c */
void ps_jinja_run_loop(frame *f, const node *n);
