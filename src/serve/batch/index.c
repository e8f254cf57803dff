#include "serve/batch/index.h"

#include <stdlib.h>

#include "base/size.h"

/* The slot that has this id, or the free one where it belongs. */
static uint32_t *slot_of(const ps_index *index, uint64_t id)
{
    const size_t mask = 2 * index->capacity - 1;
    size_t at = id & mask;
    while (index->slots[at] && index->entries[index->slots[at] - 1].id != id)
        at = (at + 1) & mask;
    return &index->slots[at];
}

static void enter(ps_index *index, size_t place)
{
    const uint64_t id = index->entries[place].id;
    uint32_t *slot = slot_of(index, id);
    if (id && !*slot)
        *slot = (uint32_t)place + 1;
}

static ps_status grow(ps_index *index, ps_error *err)
{
    const size_t capacity = PS_MAX(2 * index->capacity, 64);
    uint32_t *slots = calloc(2 * capacity, sizeof *slots);
    ps_entry *entries = slots ? reallocarray(index->entries, capacity, sizeof *entries) : NULL;
    if (!entries) {
        free(slots);
        return ps_fail_memory(err, "the index of requests");
    }
    free(index->slots);
    *index = (ps_index){entries, index->count, capacity, slots};
    for (size_t place = 0; place < index->count; place++)
        enter(index, place);
    return PS_OK;
}

ps_status ps_index_add(ps_index *index, ps_entry entry, ps_error *err)
{
    if (index->count == index->capacity)
        PS_TRY(grow(index, err));
    index->entries[index->count] = entry;
    enter(index, index->count++);
    return PS_OK;
}

void ps_index_free(ps_index *index)
{
    free(index->entries);
    free(index->slots);
    *index = (ps_index){0};
}

ps_entry *ps_index_find(const ps_index *index, uint64_t id)
{
    const uint32_t found = index->count ? *slot_of(index, id) : 0;
    return found ? &index->entries[found - 1] : NULL;
}

static int compare_line(const void *key, const void *entry)
{
    const uint32_t wanted = *(const uint32_t *)key;
    const uint32_t line = ((const ps_entry *)entry)->line;
    return (wanted > line) - (wanted < line);
}

ps_entry *ps_index_at_line(const ps_index *index, uint32_t line)
{
    return index->count
               ? bsearch(&line, index->entries, index->count, sizeof(ps_entry), compare_line)
               : NULL;
}

size_t ps_index_memory_bytes(const ps_index *index)
{
    return index->count * sizeof(ps_entry) + 2 * index->capacity * sizeof *index->slots;
}
