/* Walking sequences, hashing dicts and sorting. */
#include <string.h>

#include "text/jinja/value.h"

/* Open addressing, at most half full. A slot holds 0, or 1 + the index of an entry. */
struct table {
    size_t n_slots;
    uint32_t slots[];
};

value ps_py_view(value dict, py_kind kind)
{
    dict.kind = kind;
    return dict;
}

value ps_py_at(value sequence, size_t i)
{
    if (ps_py_is(sequence, ARRAYS))
        return sequence.items[(ptrdiff_t)i * sequence.stride];
    if (sequence.kind == PY_RANGE) /* unsigned, as only the sum is sure to fit */
        return PY(INT, .integer = (int64_t)(sequence.range->start + i * sequence.range->step));
    if (sequence.kind == PY_ITEMS)
        return PY_ARRAY(TUPLE, sequence.items + 2 * i, 2);
    return sequence.items[2 * i + (sequence.kind == PY_VALUES)];
}

value ps_py_iterate(context *c, value v)
{
    if (v.kind == PY_LOOP)
        ps_jinja_lack(c, "iterating over `loop`");
    ps_py_expect(c, v, ITERABLE, "iterated over");
    value items = PY_NO_ITEMS;
    if (v.kind == PY_GENERATOR) {
        items = *v.shared;
        *v.shared = PY_NO_ITEMS;
    } else if (v.kind == PY_STRING) {
        value *characters = ps_jinja_alloc(c, v.length * sizeof *characters);
        ps_jinja_spend(c, v.length);
        v.is_markup = false;
        for (size_t i = 0, at = 0; i < v.length; i++) {
            const size_t begin = at;
            ps_py_next(v, &at);
            characters[i] = ps_py_part(c, v, begin, at);
        }
        items = PY_ARRAY(LIST, characters, v.length);
    } else if (v.kind != PY_UNDEFINED) {
        items = v;
    }
    return items;
}

value ps_py_share(context *c, py_kind kind, value content)
{
    value *shared = ps_jinja_alloc(c, sizeof *shared);
    *shared = content;
    return (value){.kind = kind, .shared = shared};
}

bool ps_py_is_hashable(context *c, value v)
{
    bool is_hashable = !ps_py_is(v, KIND(LIST) | KIND(DICT) | KIND(KEYS) | KIND(ITEMS));
    ps_jinja_descend(c);
    for (size_t i = 0; v.kind == PY_TUPLE && is_hashable && i < v.length; i++)
        is_hashable = ps_py_is_hashable(c, ps_py_at(v, i));
    ps_jinja_ascend(c);
    return is_hashable;
}

/* FNV-1a. Keys that collide cost steps, so a choice of bad ones only meets the limit sooner. */
static uint64_t hash_of(context *c, value key)
{
    const uint64_t prime = 0x100000001b3;
    uint64_t hash = 0xcbf29ce484222325;
    if (key.kind == PY_STRING) {
        ps_jinja_spend(c, key.size / DECODED_BYTES_PER_STEP);
        for (size_t i = 0; i < key.size; i++)
            hash = (hash ^ (uint8_t)key.bytes[i]) * prime;
    } else if (!ps_py_is_hashable(c, key)) {
        ps_py_misuse(c, key, "a key");
    } else if (key.kind == PY_TUPLE) {
        for (size_t i = 0; i < key.length; i++)
            hash = (hash ^ hash_of(c, ps_py_at(key, i))) * prime;
    } else if (ps_py_is(key, NUMBERS)) {
        const long double number = ps_py_number(key);
        hash = number > -1e18 && number < 1e18 ? (uint64_t)(int64_t)number * prime : 0;
    }
    return hash ^ hash >> 32;
}

static uint32_t *slot_of(context *c, value dict, value key, uint64_t hash)
{
    for (;; hash++) {
        uint32_t *slot = &dict.table->slots[hash & (dict.table->n_slots - 1)];
        if (!*slot || ps_py_equal(c, dict.items[2 * (size_t)(*slot - 1)], key))
            return slot;
    }
}

value ps_py_get(context *c, value dict, value key)
{
    const uint64_t hash = hash_of(c, key);
    const size_t entry = dict.table ? *slot_of(c, dict, key, hash) : 0;
    return entry ? dict.items[2 * entry - 1] : PY(MISSING);
}

/* Into a dict that has room. */
static void insert(context *c, value *dict, value key, value item)
{
    value *entries = (value *)dict->items;
    uint32_t *slot = slot_of(c, *dict, key, hash_of(c, key));
    if (!*slot) {
        entries[2 * (size_t)dict->length] = key;
        *slot = ++dict->length;
    }
    entries[2 * (size_t)*slot - 1] = item;
}

void ps_py_put(context *c, value *dict, value key, value item)
{
    const value old = *dict;
    if (!old.table || old.length == old.table->n_slots / 2) {
        const size_t n_slots = old.table ? 2 * old.table->n_slots : 8;
        dict->length = 0;
        dict->items = ps_jinja_alloc(c, n_slots * sizeof(value));
        dict->table = ps_jinja_alloc(c, sizeof(struct table) + n_slots * sizeof(uint32_t));
        dict->table->n_slots = n_slots;
        memset(dict->table->slots, 0, n_slots * sizeof(uint32_t));
        for (size_t i = 0; i < old.length; i++)
            insert(c, dict, old.items[2 * i], old.items[2 * i + 1]);
    }
    insert(c, dict, key, item);
}

value ps_py_sort(context *c, value items, value keys, bool is_reversed)
{
    const size_t n = items.length;
    uint32_t *from = ps_jinja_alloc(c, 2 * n * sizeof *from), *to = from + n;
    for (size_t i = 0; i < n; i++)
        from[i] = i;
    for (size_t run = 1; run < n; run *= 2) {
        ps_jinja_spend(c, n);
        for (size_t at = 0; at < n;) {
            const size_t middle = PS_MIN(at + run, n), end = PS_MIN(middle + run, n);
            for (size_t left = at, right = middle; at < end; at++) {
                const bool takes_right =
                    left == middle || (right < end && ps_py_order(c, ps_py_at(keys, from[right]),
                                                                  ps_py_at(keys, from[left])) ==
                                                          (is_reversed ? PY_ABOVE : PY_BELOW));
                to[at] = from[takes_right ? right++ : left++];
            }
        }
        uint32_t *merged = to;
        to = from;
        from = merged;
    }
    value sorted = PY_NO_ITEMS;
    for (size_t i = 0; i < n; i++)
        ps_py_push(c, &sorted, ps_py_at(items, from[i]));
    return sorted;
}
