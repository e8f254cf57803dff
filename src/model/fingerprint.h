/* A 64-bit hash that stays only because stored files depend on its values: the ids in batch
 * outputs, by which a job resumes, and the names of the cached rates and expert counts. Never
 * change it, and use sha.h for anything new. It guards against accidents, not forgery. */
#pragma once

#include <jansson.h>
#include <stdint.h>

uint64_t ps_digest_number(uint64_t digest, uint64_t number);
uint64_t ps_digest_bytes(uint64_t digest, const void *bytes, size_t length);

/* Of the value and not its spelling: spaces, escapes, the order of keys, members that are null and
 * 1.0 for 1 make no difference. NULL is null. */
uint64_t ps_digest_json(uint64_t digest, const json_t *value);
