#include "serve/http/keys.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bom.h"

#define BLANKS " \t\r\n"

enum { MAX_FILE_BYTES = 1 << 20 };

_Static_assert(PS_KEY_DIGEST_BYTES == SHA256_DIGEST_LENGTH, "keys are compared by their SHA-256");

/* Blanks around it are no part of it, and nothing else is no key. */
static ps_status add_key(ps_keys *keys, const char *key, size_t length, const char *origin,
                         ps_error *err)
{
    for (; length && strchr(BLANKS, *key); length--)
        key++;
    while (length && strchr(BLANKS, key[length - 1]))
        length--;
    for (size_t i = 0; i < length; i++)
        if (key[i] <= ' ' || key[i] > '~' || key[i] == '"')
            return ps_fail(
                err, PS_USAGE,
                "%s has a key with a space, a double quote or a character beyond ASCII in it; "
                "give the key alone",
                origin);
    if (length && keys->count == PS_MAX_KEYS)
        return ps_fail(err, PS_USAGE, "%s makes more than %d keys", origin, PS_MAX_KEYS);
    if (length && !SHA256((const uint8_t *)key, length, keys->digests[keys->count++]))
        return ps_fail_memory(err, "a key");
    return PS_OK;
}

static ps_status add_keys(ps_keys *keys, const char *text, bool is_file, const char *origin,
                          ps_error *err)
{
    const uint32_t n_before = keys->count;
    do {
        const size_t length = strcspn(text, is_file ? "\r\n" : ",");
        if (!is_file || text[strspn(text, " \t")] != '#')
            PS_TRY(add_key(keys, text, length, origin, err));
        text += length;
    } while (*text++);
    return keys->count > n_before ? PS_OK : ps_fail(err, PS_USAGE, "%s has no key in it", origin);
}

ps_status ps_keys_add_list(ps_keys *keys, const char *list, const char *origin, ps_error *err)
{
    return add_keys(keys, list, false, origin, err);
}

static ps_status read_keys(ps_keys *keys, FILE *file, char *text, const char *path, ps_error *err)
{
    const size_t length = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    if (!file || ferror(file))
        return ps_fail(err, PS_IO, "cannot read %s: %s", path, strerror(errno));
    if (length > MAX_FILE_BYTES || memchr(text, 0, length))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s is not a list of keys: it must be UTF-8, not UTF-16, and under 1 MiB",
                       path);
    return add_keys(keys, text + ps_bom_length(text, length), true, path, err);
}

ps_status ps_keys_add_file(ps_keys *keys, const char *path, ps_error *err)
{
    char *text = calloc(MAX_FILE_BYTES + 2, 1);
    if (!text)
        return ps_fail_memory(err, "the keys");
    FILE *file = fopen(path, "rbe");
    const ps_status status = read_keys(keys, file, text, path, err);
    if (file)
        fclose(file);
    free(text);
    return status;
}

bool ps_keys_admit(const ps_keys *keys, const char *offered, uint32_t *place)
{
    uint8_t digest[PS_KEY_DIGEST_BYTES];
    if (!keys->count || !offered || !SHA256((const uint8_t *)offered, strlen(offered), digest))
        return !keys->count;
    bool is_known = false;
    for (uint32_t i = 0; i < keys->count; i++) {
        const bool is_it = CRYPTO_memcmp(digest, keys->digests[i], sizeof digest) == 0;
        *place = is_it ? i : *place;
        is_known |= is_it;
    }
    return is_known;
}
