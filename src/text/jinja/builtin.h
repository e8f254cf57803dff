/* Filters, tests, methods and global functions: each is a row of a table. */
#pragma once

#include "text/jinja/value.h"

enum { MAX_PARAMETERS = 4, LOOKUP_STEPS = 8 /* for a search of a table */ };

typedef struct builtin builtin;

typedef struct {
    context *c;
    const builtin *row;
    value self;                 /* what is filtered or tested, or the method's owner */
    value a[MAX_PARAMETERS];    /* by the row's parameters; PY_MISSING where not given */
    value positional, keywords; /* a tuple and a dict, as they were given */
} call;

struct builtin {
    const char *names; /* with spaces between synonyms; NULL ends a table */
    value (*run)(const call *k);
    const char *parameters; /* their names, each optional one after a '?'; or "*" for any */
    unsigned variant;       /* for a `run` that serves several rows */
};

struct closure {
    const builtin *row; /* of a function; NULL for a method that this module lacks */
    value name, self;
    const struct node *macro;
    struct scope *scope; /* in which the macro was defined */
};

extern const builtin ps_jinja_filters[], ps_jinja_sequence_filters[], ps_jinja_tests[],
    ps_jinja_globals[], ps_jinja_string_methods[], ps_jinja_array_methods[],
    ps_jinja_list_methods[], ps_jinja_dict_methods[], ps_jinja_loop_methods[];

/* Each is NULL if there is none of that name. */
const builtin *ps_jinja_builtin(const builtin *table, value name);
const builtin *ps_jinja_filter(value name);
const builtin *ps_jinja_test(value name);

value ps_jinja_function(context *c, const builtin *row, value name, value self);
value ps_jinja_call(context *c, const builtin *row, value self, value positional, value keywords);

/* An optional argument, or `fallback`. */
value ps_jinja_or(value argument, value fallback);

/* filters.c. These are methods of strings too. */
value ps_jinja_strip(const call *k);
value ps_jinja_recase(const call *k);
/* loop.c. PY_MISSING if there is none of that name. */
value ps_jinja_loop_attribute(struct loop *loop, value name);
