/* All that is remembered of a job's requests: a few words each, in the order of their lines. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef enum {
    PS_ENTRY_TO_DO,
    PS_ENTRY_ELSEWHERE,
    PS_ENTRY_ANSWERED,
    PS_ENTRY_REFUSED
} ps_entry_state;

typedef struct {
    uint64_t id;      /* the digest of its custom_id; 0 if it has none */
    uint64_t content; /* of all that decides its answer */
    uint32_t line;
    uint32_t state : 2;
    uint32_t error : 30; /* ps_entry_error of the output's error record for this line, or 0 */
} ps_entry;

static inline uint32_t ps_entry_error(uint64_t mark)
{
    return (uint32_t)(mark >> 34) | 1;
}

/* Starts zeroed. */
typedef struct {
    ps_entry *entries;
    size_t count, capacity;
    uint32_t *slots; /* [2 * capacity]: 1 + the place of an entry, or 0 */
} ps_index;

/* Lines must rise. Pointers to entries last until the next one is added. */
ps_status ps_index_add(ps_index *index, ps_entry entry, ps_error *err);
void ps_index_free(ps_index *index);

/* The first with this id, and the one on this line; or NULL. */
ps_entry *ps_index_find(const ps_index *index, uint64_t id);
ps_entry *ps_index_at_line(const ps_index *index, uint32_t line);

size_t ps_index_memory_bytes(const ps_index *index);
