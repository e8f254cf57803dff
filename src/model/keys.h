/* The metadata that bear on a model's results. No such key is ignored: it is obeyed, known to
 * change nothing, or refused by name. */
#pragma once

#include "model/shape.h"

typedef enum {
    PS_KEY_OBEYED,  /* by shape.c or the tokenizer */
    PS_KEY_INERT,   /* no value changes the logits or tokens of a text */
    PS_KEY_NEUTRAL, /* only values that change nothing are accepted */
    PS_KEY_REFUSED, /* unless it is an empty array */
} ps_key_use;

typedef struct {
    /* For fnmatch. A leading dot stands for the architecture's name. */
    const char *pattern;
    ps_key_use use;
    const char *effect; /* what a file that is refused asks for */
    /* The neutral values: each element must be one of `numbers`, the model's `own` if there is
     * such a function, or match `texts`, which is a pattern with FNM_EXTMATCH. */
    double numbers[2];
    double (*own)(const ps_shape *shape);
    const char *texts;
} ps_key_rule;

/* The first rule that matches a key applies. A key that matches none describes the file. */
extern const ps_key_rule ps_key_rules[];
extern const size_t ps_key_rule_count;

/* Without a shape, only the tokenizer's keys are checked. */
ps_status ps_keys_check(const ps_gguf *gguf, const ps_shape *shape, ps_error *err);
