#include "prefetch/roster.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct {
    size_t slot_bytes;
    uint32_t first_slot, n_slots;
    float floor; /* none of its items is worth less */
} pool;

struct ps_roster {
    ps_roster_config config;
    pool *pools; /* at most one a group */
    uint32_t n_pools, n_slots;
    uint32_t *pool_of; /* by group */
    uint32_t *slot_of; /* by item */
    uint32_t *item_in; /* by slot */
    size_t *offsets;   /* likewise, and one more */
};

static void form_pools(ps_roster *roster)
{
    for (uint32_t i = 0; i < roster->config.n_groups; i++) {
        const ps_roster_group *group = &roster->config.groups[i];
        roster->pool_of[i] = PS_NOWHERE;
        if (!group->n_slots)
            continue;
        uint32_t p = 0;
        while (p < roster->n_pools && roster->pools[p].slot_bytes != group->slot_bytes)
            p++;
        roster->n_pools += p == roster->n_pools;
        roster->pools[p].slot_bytes = group->slot_bytes;
        roster->pools[p].n_slots += group->n_slots;
        roster->pool_of[i] = p;
    }
    for (pool *p = roster->pools; p < roster->pools + roster->n_pools; p++) {
        p->first_slot = roster->n_slots;
        for (; roster->n_slots < p->first_slot + p->n_slots; roster->n_slots++)
            roster->offsets[roster->n_slots + 1] = roster->offsets[roster->n_slots] + p->slot_bytes;
    }
}

static int by_worth(const void *a, const void *b, void *context)
{
    const ps_roster_config *config = context;
    const uint32_t i = *(const uint32_t *)a, j = *(const uint32_t *)b;
    const float x = config->worth(config->context, i), y = config->worth(config->context, j);
    if (x != y)
        return x > y ? -1 : 1;
    const uint32_t n = config->group_items;
    return (i % n != j % n ? i % n < j % n : i < j) ? -1 : 1;
}

/* Slots are dealt in the items' order, so that filling them runs through memory. `ranking` is
 * scratch for all items, and `n_taken` for all pools. */
static void stock(ps_roster *roster, uint32_t *ranking, uint32_t *n_taken)
{
    const uint32_t group_items = roster->config.group_items;
    const uint32_t n_items = roster->config.n_groups * group_items;
    for (uint32_t item = 0; item < n_items; item++)
        ranking[item] = item;
    qsort_r(ranking, n_items, sizeof *ranking, by_worth, &roster->config);
    for (uint32_t i = 0; i < n_items; i++) {
        const uint32_t p = roster->pool_of[ranking[i] / group_items];
        const bool is_kept = p != PS_NOWHERE && n_taken[p] < roster->pools[p].n_slots;
        roster->slot_of[ranking[i]] = is_kept ? n_taken[p]++ : PS_NOWHERE;
    }
    for (uint32_t item = n_items; item--;) {
        if (roster->slot_of[item] == PS_NOWHERE)
            continue;
        const uint32_t p = roster->pool_of[item / group_items];
        roster->slot_of[item] = roster->pools[p].first_slot + --n_taken[p];
        roster->item_in[roster->slot_of[item]] = item;
    }
}

ps_status ps_roster_create(ps_roster **out, const ps_roster_config *config, ps_error *err)
{
    const size_t n_items = (size_t)config->n_groups * config->group_items;
    ps_roster *roster = *out = calloc(1, sizeof *roster);
    uint32_t *scratch = calloc(n_items + config->n_groups, sizeof *scratch);
    if (roster)
        *roster = (ps_roster){
            .config = *config,
            .pools = calloc(config->n_groups, sizeof *roster->pools),
            .pool_of = calloc(config->n_groups, sizeof *roster->pool_of),
            .slot_of = calloc(n_items, sizeof *roster->slot_of),
            .item_in = calloc(n_items, sizeof *roster->item_in),
            .offsets = calloc(n_items + 1, sizeof *roster->offsets),
        };
    if (!roster || !scratch || !roster->pools || !roster->pool_of || !roster->slot_of ||
        !roster->item_in || !roster->offsets) {
        free(scratch);
        ps_roster_destroy(roster);
        *out = NULL;
        return ps_fail_memory(err, "the cache's tables");
    }
    form_pools(roster);
    stock(roster, scratch, scratch + n_items);
    ps_roster_reappraise(roster);
    roster->config.groups = NULL;
    free(scratch);
    return PS_OK;
}

void ps_roster_destroy(ps_roster *roster)
{
    if (!roster)
        return;
    free(roster->pools);
    free(roster->pool_of);
    free(roster->slot_of);
    free(roster->item_in);
    free(roster->offsets);
    free(roster);
}

uint32_t ps_roster_slots(const ps_roster *roster)
{
    return roster->n_slots;
}

size_t ps_roster_offset(const ps_roster *roster, uint32_t slot)
{
    return roster->offsets[slot];
}

uint32_t ps_roster_find(const ps_roster *roster, uint32_t item)
{
    return roster->slot_of[item];
}

uint32_t ps_roster_admit(ps_roster *roster, uint32_t item, float bid)
{
    const uint32_t index = roster->pool_of[item / roster->config.group_items];
    if (index == PS_NOWHERE || bid <= roster->pools[index].floor)
        return PS_NOWHERE;
    pool *p = &roster->pools[index];
    uint32_t least = PS_NOWHERE;
    p->floor = INFINITY;
    for (uint32_t slot = p->first_slot; slot < p->first_slot + p->n_slots; slot++) {
        const float worth = roster->config.worth(roster->config.context, roster->item_in[slot]);
        if (worth < p->floor) {
            p->floor = worth;
            least = slot;
        }
    }
    if (bid <= p->floor)
        return PS_NOWHERE;
    roster->slot_of[roster->item_in[least]] = PS_NOWHERE;
    roster->slot_of[item] = least;
    roster->item_in[least] = item;
    return least;
}

void ps_roster_reappraise(ps_roster *roster)
{
    for (pool *p = roster->pools; p < roster->pools + roster->n_pools; p++)
        p->floor = -INFINITY;
}
