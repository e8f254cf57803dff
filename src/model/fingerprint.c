#include "model/fingerprint.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "base/size.h"

uint64_t ps_digest_number(uint64_t digest, uint64_t number)
{
    ps_random mixer = {digest};
    mixer.state = ps_random_next(&mixer) ^ number;
    return ps_random_next(&mixer);
}

uint64_t ps_digest_bytes(uint64_t digest, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, PS_MIN(sizeof word, length - at));
        digest = ps_digest_number(digest, word);
    }
    return ps_digest_number(digest, length);
}

static uint64_t digest_real(uint64_t digest, double real)
{
    if (real == trunc(real) && fabs(real) < 0x1p63)
        return ps_digest_number(ps_digest_number(digest, 'i'), (uint64_t)(int64_t)real);
    return ps_digest_bytes(ps_digest_number(digest, 'r'), &real, sizeof real);
}

/* NOLINTNEXTLINE(misc-no-recursion): jansson's parser limits the depth */
uint64_t ps_digest_json(uint64_t digest, const json_t *value)
{
    if (json_is_string(value))
        return ps_digest_bytes(ps_digest_number(digest, 's'), json_string_value(value),
                               json_string_length(value));
    if (json_is_integer(value))
        return ps_digest_number(ps_digest_number(digest, 'i'), (uint64_t)json_integer_value(value));
    if (json_is_real(value))
        return digest_real(digest, json_real_value(value));
    if (json_is_array(value)) {
        digest = ps_digest_number(digest, '[');
        for (size_t i = 0; i < json_array_size(value); i++)
            digest = ps_digest_json(digest, json_array_get(value, i));
        return ps_digest_number(digest, ']');
    }
    if (!json_is_object(value))
        return ps_digest_number(digest, json_is_true(value) ? 't' : json_is_false(value) ? 'f' : 0);

    json_t *object = (json_t *)value; /* jansson has no iterator for a constant */
    uint64_t sum = 0;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *member = json_object_iter_value(at);
        if (!json_is_null(member))
            sum += ps_digest_json(ps_digest_bytes(0, key, strlen(key)), member);
    }
    return ps_digest_number(ps_digest_number(digest, '{'), sum);
}
