/* A verdict as JSON, and the files that keep one for each card, driver and build. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "base/error.h"
#include "runtime/selftest/verdict.h"

enum { PS_VERDICT_VERSION = 1 };

/* Borrowed. */
typedef struct {
    const char *card, *bus_id, *driver, *build;
} ps_verdict_key;

/* Where its file belongs. Touches nothing. */
ps_status ps_verdict_path(char path[PATH_MAX], const ps_verdict_key *key, ps_error *err);

/* False if the file is missing or damaged, or is of another version or key. */
bool ps_verdict_load(ps_verdict *verdict, const char *path, const ps_verdict_key *key);
/* Writes it whole. False, with errno set, on failure. */
bool ps_verdict_store(const ps_verdict *verdict, const char *path, const ps_verdict_key *key);

/* As the file has it. NULL when out of memory. */
json_t *ps_verdict_json(const ps_verdict *verdict, const ps_verdict_key *key);
