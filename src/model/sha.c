#include "model/sha.h"

#include <string.h>

void ps_sha_add(ps_sha *sha, const void *bytes, size_t length)
{
    if (!sha->context && !sha->has_failed) {
        sha->context = EVP_MD_CTX_new();
        sha->has_failed = !sha->context || !EVP_DigestInit_ex(sha->context, EVP_sha256(), NULL);
    }
    sha->has_failed = sha->has_failed || !EVP_DigestUpdate(sha->context, bytes, length);
}

void ps_sha_add_part(ps_sha *sha, const void *bytes, size_t length)
{
    ps_sha_add(sha, &(uint64_t){length}, sizeof(uint64_t));
    ps_sha_add(sha, bytes, length);
}

ps_status ps_sha_finish(ps_sha *sha, uint64_t *value, ps_error *err)
{
    unsigned char whole[EVP_MAX_MD_SIZE];
    ps_sha_add(sha, "", 0);
    const bool is_done = !sha->has_failed && EVP_DigestFinal_ex(sha->context, whole, NULL);
    ps_sha_free(sha);
    if (!is_done)
        return ps_fail_memory(err, "OpenSSL's SHA-256");
    memcpy(value, whole, sizeof *value);
    return PS_OK;
}

void ps_sha_free(ps_sha *sha)
{
    EVP_MD_CTX_free(sha->context);
    *sha = (ps_sha){0};
}
