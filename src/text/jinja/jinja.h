/* Chat templates: the part of Jinja that they use, rendered byte for byte as transformers does.
 * docs/guide/templates.md gives the subset and the limits.
 *
 * PS_UNSUPPORTED means a construct that this module lacks. PS_BAD_INPUT means that Jinja2 would
 * fail too, or that a limit was passed. Messages begin with the template's line, except that of
 * raise_exception, which is the template's own. */
#pragma once

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct ps_jinja ps_jinja;

/* Keeps no pointer to `source`. */
ps_status ps_jinja_create(ps_jinja **out, const char *source, size_t length, ps_error *err);
void ps_jinja_destroy(ps_jinja *jinja);

typedef struct {
    char *text;          /* [length], then a NUL */
    uint8_t *is_foreign; /* [length]: 1 where the byte came from a string or key in `foreign` */
    size_t length;
} ps_jinja_text;

/* `own` and `foreign` are objects of variables, or NULL. A foreign variable replaces neither an own
 * one nor a function, such as raise_exception. Any number of threads may render one template at
 * once, each on a stack of 1 MiB. After a failure `out` is empty. */
ps_status ps_jinja_render(const ps_jinja *jinja, const json_t *own, const json_t *foreign,
                          ps_jinja_text *out, ps_error *err);
void ps_jinja_text_free(ps_jinja_text *text);
