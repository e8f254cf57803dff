/* libcrypto's SHA-256, cut to 64 bits. A failure is kept until the value is asked for. */
#pragma once

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Starts zeroed, as the hash of no bytes. */
typedef struct {
    EVP_MD_CTX *context;
    bool has_failed;
} ps_sha;

void ps_sha_add(ps_sha *sha, const void *bytes, size_t length);
/* With its length, so that no two lists of parts run together alike. */
void ps_sha_add_part(ps_sha *sha, const void *bytes, size_t length);

/* Gives the value and frees the rest, leaving `sha` zeroed. */
ps_status ps_sha_finish(ps_sha *sha, uint64_t *value, ps_error *err);
void ps_sha_free(ps_sha *sha);
