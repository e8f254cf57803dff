/* From source to tokens to a tree. Nothing in the tree changes after the parse. */
#pragma once

#include "text/jinja/builtin.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT, /* between tags, with the whitespace rules applied */
    TOKEN_NAME,
    TOKEN_SYMBOL,  /* an operator, a bracket, or one of {{ }} {% %} */
    TOKEN_LITERAL, /* a string or a number */
} token_kind;

typedef struct token {
    token_kind kind;
    unsigned line;
    value content;
    struct token *next; /* the end is followed by itself */
} token;

const token *ps_jinja_lex(context *c, const char *source, size_t length);

/* Beside each kind are the fields that it uses. "list" stands for a chain of `next`. */
typedef enum {
    NODE_LITERAL,   /* content */
    NODE_VARIABLE,  /* content, its name; id */
    NODE_LIST,      /* a: list of items */
    NODE_TUPLE,     /* the same */
    NODE_DICT,      /* a: list of keys and values in turn */
    NODE_ATTRIBUTE, /* a.content */
    NODE_ITEM,      /* a[b] */
    NODE_SLICE,     /* a[b:c:d]; a bound may be NULL */
    NODE_CALL,      /* a(list b) */
    NODE_KEYWORD,   /* content=a, in a list of arguments */
    NODE_FILTER,    /* a | content(list b), by `row` if there is one */
    NODE_TEST,      /* a is content(list b), likewise */
    NODE_NOT,       /* a */
    NODE_SIGN,      /* content a */
    NODE_BINARY,    /* a op b */
    NODE_CHAIN,     /* a, then list b of comparisons: op a */
    NODE_CHOICE,    /* b if a else c; c may be NULL */
    NODE_CAPTURE,   /* what list a of statements prints */
    /* Statements */
    NODE_PRINT, /* a */
    NODE_IF,    /* list a of branches: if a, or if it is NULL, then list b */
    NODE_FOR,   /* for a in b if c: list d; else list e. id is that of `loop` */
    NODE_SET,   /* a = b */
    NODE_WITH,  /* list a of NODE_SET; list b */
    NODE_MACRO, /* a(list b of variables, each with its default in a): list c */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

typedef struct node node;
struct node {
    node_kind kind;
    unsigned line;
    size_t id; /* a variable's index among the template's names */
    value content;
    const py_operator *op;
    const builtin *row;
    node *a, *b, *c, *d, *e, *next;
};

typedef struct {
    node *body;
    value ids; /* a dict from the name of each variable to its id */
    /* A dict from each name that the outermost scope mentions, to whether it first does so in a
     * `set` that is sure to run. Jinja2 then hides the caller's variable from the start. */
    value hidden;
} tree;

tree ps_jinja_parse(context *c, const token *tokens);

/* Shared by expressions.c and statements.c */

typedef struct {
    context *c;
    const token *at;
    tree *tree;
    unsigned n_scopes, n_branches; /* around this place */
    bool is_in_loop, is_in_macro;
} parser;

bool ps_jinja_sees(const parser *p, const char *spelling); /* a name or a symbol */
bool ps_jinja_accept(parser *p, const char *spelling);
void ps_jinja_expect(parser *p, const char *spelling);
_Noreturn void ps_jinja_unexpected(parser *p, const char *wanted);
value ps_jinja_read_name(parser *p);
node *ps_jinja_node(parser *p, node_kind kind, node *a) __attribute__((returns_nonnull));
node *ps_jinja_variable(parser *p, value name);
void ps_jinja_mention(parser *p, value name, bool is_set);

node *ps_jinja_read_expression(parser *p);
node *ps_jinja_read_condition(parser *p); /* an expression that stops at `if` */
node *ps_jinja_read_tuple(parser *p, node *(*read_item)(parser *p)); /* or one item, if no comma */
node *ps_jinja_read_filter(parser *p, node *operand);
