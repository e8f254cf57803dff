/* What the program says of itself, all from the tables of commands and options. */
#pragma once

#include <stdio.h>

#include "cli/options.h"

#define PS_PURPOSE "runs language models that are larger than VRAM, by streaming their weights"

/* An option that takes the place of a command, and prints to standard output. */
typedef struct {
    const char *names, *purpose;
    void (*print)(void);
} ps_text;

extern const ps_text ps_texts[]; /* until one with no names */

void ps_help_print_commands(FILE *out);
void ps_help_print_command(ps_command command);
void ps_help_print_manual(void);
void ps_help_print_completion(void);
