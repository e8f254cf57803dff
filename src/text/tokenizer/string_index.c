/* An open-addressed hash table. A slot is 0, or holds a place and some bits of its string's hash,
 * which spare most probes the two cache misses of comparing strings:
 *
 *     bits 31-23  hash     bits 22-0  place + 1 */
#include "text/tokenizer/string_index.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

enum { PLACE_MASK = (1 << 23) - 1 };
static_assert((int)PS_GGUF_MAX_ELEMENTS < PLACE_MASK, "a place must fit its slot");

/* FNV-1a, whose high bits are then mixed into the low ones that choose the slot. */
static uint64_t hash_bytes(const char *bytes, size_t length)
{
    uint64_t hash = 0xCBF29CE484222325U;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (uint8_t)bytes[i]) * 0x100000001B3U;
    hash *= 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 32);
}

/* The slot that holds the string, or else the empty one where it belongs. */
static uint32_t *probe(const ps_string_index *index, const char *bytes, size_t length,
                       uint32_t *tag)
{
    const uint64_t hash = hash_bytes(bytes, length);
    *tag = (uint32_t)(hash >> 32) & ~(uint32_t)PLACE_MASK;
    for (uint64_t i = hash;; i++) {
        uint32_t *slot = &index->slots[i & (index->n_slots - 1)];
        if (*slot == 0)
            return slot;
        if ((*slot & ~(uint32_t)PLACE_MASK) != *tag)
            continue;
        const ps_gguf_string *held = &index->strings[(*slot & PLACE_MASK) - 1];
        if (held->length == length && memcmp(held->bytes, bytes, length) == 0)
            return slot;
    }
}

ps_status ps_string_index_init(ps_string_index *index, const ps_gguf_string *strings, size_t count,
                               ps_error *err)
{
    *index = (ps_string_index){.strings = strings, .n_slots = 2};
    while (index->n_slots < 2 * count)
        index->n_slots *= 2;
    index->slots = calloc(index->n_slots, sizeof *index->slots);
    if (!index->slots)
        return ps_fail_memory(err, "the vocabulary");
    for (size_t i = 0; i < count; i++) {
        uint32_t tag;
        uint32_t *slot = probe(index, strings[i].bytes, strings[i].length, &tag);
        if (*slot == 0)
            *slot = tag | (uint32_t)(i + 1);
        index->max_length = PS_MAX(index->max_length, strings[i].length);
    }
    return PS_OK;
}

void ps_string_index_free(ps_string_index *index)
{
    free(index->slots);
}

int32_t ps_string_index_find(const ps_string_index *index, const char *bytes, size_t length)
{
    if (length > index->max_length)
        return -1;
    uint32_t tag;
    return (int32_t)(*probe(index, bytes, length, &tag) & PLACE_MASK) - 1;
}
