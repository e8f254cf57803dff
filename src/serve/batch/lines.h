/* Reads a file's lines that are not blank, without any BOM or surrounding white space. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* Starts zeroed but for the first three. */
typedef struct {
    FILE *file;       /* owned */
    const char *name; /* for messages */
    size_t limit;     /* on a line's bytes */

    const char *text; /* of the line just read, not terminated; NULL at the end of the file */
    size_t length;
    uint32_t number;     /* from 1, counting blank lines too */
    uint64_t begin, end; /* in the file, with the newline */
    bool is_too_long;    /* the text is only its start */
    bool has_newline;

    char *buffer;
    size_t capacity;
} ps_lines;

ps_status ps_lines_next(ps_lines *lines, ps_error *err);
ps_status ps_lines_rewind(ps_lines *lines, ps_error *err);
void ps_lines_close(ps_lines *lines);
