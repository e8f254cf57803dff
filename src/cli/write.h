/* Writes a result that is already whole. */
#pragma once

#include <jansson.h>

#include "cli/console.h"

/* As a line of text to `path`, or to standard output if that is NULL. Consumes `value`, which may
 * be the NULL of a failed allocation. */
ps_status ps_write_json(ps_console *console, const char *path, json_t *value, size_t flags,
                        ps_error *err);

ps_status ps_write_file(const char *path, const void *bytes, size_t length, ps_error *err);
