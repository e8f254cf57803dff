/* llama.cpp's options and variables that are not penstock's own, and what becomes of each. */
#pragma once

#include "cli/options.h"

/* A switch may be followed by a word such as on, off, 0 or 1. Alone, it is on. */
typedef enum { PS_SWITCH, PS_VALUED } ps_foreign_form;

typedef struct {
    const char *names;
    ps_foreign_form form;
    /* The values that change no result: a list, of which "*" is any and "" is none. */
    const char *harmless;
    const char *advice; /* what to use instead; may be NULL if every value is harmless */
    unsigned commands;
} ps_foreign;

extern const ps_foreign ps_foreign_table[];
extern const size_t ps_foreign_count;

/* NULL if it is none of llama.cpp's, for that command. */
const ps_foreign *ps_foreign_find(ps_command command, const char *name);
bool ps_foreign_is_harmless(const ps_foreign *foreign, const char *value);

/* "on", "off" or "auto", for any spelling of those; "on" for a mixed list of them; or NULL. */
const char *ps_foreign_switch(const char *text);

/* Where llama.cpp has another way to say what penstock can, changes both to penstock's. *value
 * becomes NULL if that is the default, or the option is a flag. */
void ps_foreign_translate(const char **name, const char **value);

/* The option that a variable of the environment sets, or false if it is not llama.cpp's. */
bool ps_foreign_variable(const char *variable, char *name, size_t capacity);
