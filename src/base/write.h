/* Writes a result whole. It is gathered in memory first, so a failure there writes nothing. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"

/* Where a result goes: a file, or the caller's standard output. */
typedef struct {
    ps_status (*write)(void *context, const char *text, size_t length, ps_error *err);
    void *context;
} ps_writer;

/* ps_save_file, with a message. */
ps_status ps_write_file(const char *path, const void *bytes, size_t length, ps_error *err);
/* Each write replaces the file. Borrows `path`. */
ps_writer ps_file_writer(const char *path);

/* All that `print` makes of `what`. */
ps_status ps_write_text(ps_writer to, void (*print)(FILE *out, const void *what), const void *what,
                        ps_error *err);
/* With a line break at its end. Consumes `value`, which may be the NULL of a failed allocation. */
ps_status ps_write_json(ps_writer to, json_t *value, size_t flags, ps_error *err);
