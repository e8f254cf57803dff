/* The API keys that a server accepts. Only their digests are kept. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { PS_MAX_KEYS = 1024, PS_KEY_DIGEST_BYTES = 32 };

/* Starts zeroed, and then asks for no key. */
typedef struct {
    uint8_t digests[PS_MAX_KEYS][PS_KEY_DIGEST_BYTES];
    uint32_t count;
} ps_keys;

/* From a list with commas between, or from a file with one on each line. Either must give at least
 * one, so no mistake leaves a server open. `origin` is for messages, which never quote a key. */
ps_status ps_keys_add_list(ps_keys *keys, const char *list, const char *origin, ps_error *err);
ps_status ps_keys_add_file(ps_keys *keys, const char *path, ps_error *err);

/* Its time says nothing of the keys. `offered` may be NULL. Sets *place to the key's, if it is
 * one of them. */
bool ps_keys_admit(const ps_keys *keys, const char *offered, uint32_t *place);
