/* A set-associative cache with a count of uses for each row, and ghosts as in 2Q.
 *
 * A row that finds its set full only leaves a ghost, which is a hash of its number. If it comes
 * back while the ghost is there, it replaces a row whose count is 1. If the set has none, all its
 * counts go down by one instead. So only rows that recur wear the others out, and a scan does not.
 */
#include "prefetch/hot_rows.h"

#include <string.h>

#include "base/random.h"

enum { WAYS = 8, GHOSTS = 12, MOST_USES = 31 };

struct ps_row_set {
    uint32_t numbers[WAYS];
    uint8_t counts[WAYS];    /* 0 for an empty way */
    uint16_t ghosts[GHOSTS]; /* odd, or 0 for none */
};
_Static_assert(sizeof(struct ps_row_set) == 64, "a set is one cache line");

void ps_hot_rows_carve(ps_hot_rows *hot, ps_arena *arena, uint64_t n_rows, size_t row_bytes,
                       size_t n_kept)
{
    n_rows = PS_MIN(n_rows, (uint64_t)UINT32_MAX + 1); /* no number reaches the others */
    n_kept = PS_MIN(n_kept, n_rows);
    *hot = (ps_hot_rows){.row_bytes = row_bytes, .n_ways = (uint32_t)PS_MIN(n_kept, WAYS)};
    if (!n_kept)
        return;
    const size_t n_sets = n_kept / hot->n_ways, set_bytes = n_sets * sizeof *hot->sets;
    const size_t kept_bytes = n_sets * hot->n_ways * row_bytes, bit_bytes = ps_div_up(n_rows, 8);
    if (n_kept == n_rows || n_rows * row_bytes + bit_bytes <= kept_bytes + set_bytes) {
        hot->is_present = ps_arena_take(arena, bit_bytes);
        hot->rows = ps_arena_take(arena, n_rows * row_bytes);
        return;
    }
    hot->n_sets = (uint32_t)n_sets;
    hot->sets = ps_arena_take(arena, set_bytes);
    hot->rows = ps_arena_take(arena, kept_bytes);
}

/* The high half picks a set, and the low half makes the ghost. */
static uint64_t hash_of(uint32_t number)
{
    return ps_random_next(&(ps_random){number});
}

static struct ps_row_set *find_set(const ps_hot_rows *hot, uint64_t hash)
{
    return hot->sets + ((hash >> 32) * hot->n_sets >> 32);
}

static uint8_t *row_in(const ps_hot_rows *hot, const struct ps_row_set *set, size_t way)
{
    return hot->rows + ((size_t)(set - hot->sets) * hot->n_ways + way) * hot->row_bytes;
}

const uint8_t *ps_hot_rows_find(ps_hot_rows *hot, uint32_t number)
{
    if (hot->is_present && hot->is_present[number / 8] >> number % 8 & 1)
        return hot->rows + number * hot->row_bytes;
    if (!hot->sets)
        return NULL;
    struct ps_row_set *set = find_set(hot, hash_of(number));
    for (size_t way = 0; way < hot->n_ways; way++) {
        if (set->numbers[way] == number && set->counts[way]) {
            set->counts[way] += set->counts[way] < MOST_USES;
            return row_in(hot, set, way);
        }
    }
    return NULL;
}

void ps_hot_rows_offer(ps_hot_rows *hot, uint32_t number, const uint8_t *row)
{
    if (hot->is_present) {
        hot->is_present[number / 8] |= (uint8_t)(1U << number % 8);
        memcpy(hot->rows + number * hot->row_bytes, row, hot->row_bytes);
    }
    if (!hot->sets)
        return;
    const uint64_t hash = hash_of(number);
    struct ps_row_set *set = find_set(hot, hash);
    size_t least = 0;
    for (size_t way = 1; way < hot->n_ways; way++)
        least = set->counts[way] < set->counts[least] ? way : least;

    const bool is_full = set->counts[least];
    uint16_t *ghost = &set->ghosts[(uint16_t)(hash >> 16) % GHOSTS];
    if (is_full && *ghost != (uint16_t)(hash | 1)) {
        *ghost = (uint16_t)(hash | 1);
    } else if (set->counts[least] > 1) {
        for (size_t way = 0; way < hot->n_ways; way++)
            set->counts[way]--;
    } else {
        set->numbers[least] = number;
        set->counts[least] = 1 + is_full;
        *ghost = 0;
        memcpy(row_in(hot, set, least), row, hot->row_bytes);
    }
}
