/* JSON files as transformers writes them. Every number is held as a real, because
 * model_max_length is often a 31-digit integer. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* An object or array that is handed over member by member and never built. As a tree, Llama 3's
 * vocabulary and merges would take about 100 MB. A list of sinks ends with an empty one. */
typedef struct ps_json_sink {
    const char *key;
    /* `key` is a string, or NULL in an array. Both values are borrowed for the call. */
    ps_status (*take)(void *context, const json_t *key, const json_t *value, ps_error *err);
    const struct ps_json_sink *inner; /* in place of `take`: sinks among this object's members */
} ps_json_sink;

/* The file must hold an object. The caller releases *out. */
ps_status ps_json_load(json_t **out, const char *path, const ps_json_sink *sinks, void *context,
                       ps_error *err);
/* Likewise, from the file's text, which has a NUL after it and may be changed. */
ps_status ps_json_parse(json_t **out, char *text, size_t length, const char *path,
                        const ps_json_sink *sinks, void *context, ps_error *err);
/* *out is NULL, in which jansson finds no key, if there is no such file. */
ps_status ps_json_load_optional(json_t **out, const char *folder, const char *name, ps_error *err);

/* NULL if absent or null. */
json_t *ps_json_get(const json_t *object, const char *key);
/* True if the value is just that string. */
bool ps_json_is(const json_t *value, const char *text);
/* `fallback` unless the member is a string. */
const char *ps_json_text(const json_t *object, const char *key, const char *fallback);
/* False unless the value is a whole number in [0, limit). */
bool ps_json_index(const json_t *value, uint64_t limit, uint64_t *out);

/* For building. Each consumes its last argument and returns its first, or on failure releases that
 * and returns NULL. So one check of the finished tree finds any failed allocation. */
json_t *ps_json_with(json_t *object, const char *key, json_t *value);
json_t *ps_json_merge(json_t *object, json_t *more);
json_t *ps_json_append(json_t *array, json_t *value);
/* Its text, with 15 digits in each real if all read back the same, or else 17. The caller frees it.
 */
char *ps_json_dump_exactly(const json_t *value);
/* One string from an array of them, which it consumes. NULL on failure. */
json_t *ps_json_join(json_t *strings, const char *between);
