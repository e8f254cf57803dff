/* Decides where items stay. depot_moves.c moves them, and depot_load.c sets it all up. */
#include <assert.h>
#include <math.h>

#include "prefetch/depot_state.h"

/* A copy that nobody waits for is made only for an item this much hotter than the one that it puts
 * out, and by more than one use. Near equals would trade places for ever. */
static const float promotion_margin = 1.25F;

static bool must_stay(const ps_depot *depot, uint32_t item)
{
    return depot->items[item].held_for >= depot->turn || depot->items[item].n_pending;
}

/* The groups whose turn is still to come are credited with the heat that it may bring them. Without
 * that, a pass that wants nearly every item would put each out shortly before it is wanted. */
static float worth_in(const ps_depot *depot, uint32_t item, ps_tier tier)
{
    if (must_stay(depot, item))
        return INFINITY;
    return depot->heat[item] + (item >= depot->first_ahead ? depot->tiers[tier].credit : 0);
}

static float worth_in_vram(const void *context, uint32_t item)
{
    return worth_in(context, item, PS_VRAM);
}

bool ps_depot_keeps(const ps_depot *depot, uint32_t item, ps_tier tier)
{
    const ps_roster *cache = depot->tiers[tier].cache;
    return cache && ps_roster_find(cache, item) != PS_NOWHERE;
}

/* What VRAM has goes first, so that the two tiers together hold as many as can be. Among those, the
 * ones that VRAM will drop soonest stay longest. */
static float worth_in_ram(const void *context, uint32_t item)
{
    const ps_depot *depot = context;
    const bool is_spare = ps_depot_keeps(depot, item, PS_VRAM) && !must_stay(depot, item);
    return is_spare ? -1 - depot->heat[item] : worth_in(depot, item, PS_RAM);
}

ps_worth_fn *ps_depot_worth(ps_tier tier)
{
    return tier == PS_VRAM ? worth_in_vram : worth_in_ram;
}

ps_depot_slot *ps_depot_slot_of(const ps_depot *depot, uint32_t item, ps_tier tier)
{
    const ps_depot_tier *t = &depot->tiers[tier];
    uint32_t slot = t->cache ? ps_roster_find(t->cache, item) : PS_NOWHERE;
    slot = slot == PS_NOWHERE ? depot->items[item].transit[tier] : slot;
    return slot == PS_NOWHERE ? NULL : &t->slots[slot];
}

ps_depot_slot *ps_depot_seat(ps_depot *depot, uint32_t item, ps_tier tier)
{
    ps_depot_tier *t = &depot->tiers[tier];
    if (!ps_depot_slot_of(depot, item, tier) &&
        ps_roster_admit(t->cache, item, depot->heat[item]) == PS_NOWHERE && t->n_idle) {
        depot->items[item].transit[tier] = t->idle[t->first_idle];
        t->first_idle = (t->first_idle + 1) % depot->config.rooms[tier].n_transit;
        t->n_idle--;
    }
    return ps_depot_slot_of(depot, item, tier);
}

void ps_depot_unseat(ps_depot *depot, uint32_t item, ps_tier tier)
{
    ps_depot_tier *t = &depot->tiers[tier];
    uint32_t *slot = &depot->items[item].transit[tier];
    if (*slot != PS_NOWHERE)
        t->idle[(t->first_idle + t->n_idle++) % depot->config.rooms[tier].n_transit] = *slot;
    *slot = PS_NOWHERE;
}

const float *ps_depot_heat(const ps_depot *depot)
{
    return depot->heat;
}

void ps_depot_cool(ps_depot *depot, float factor)
{
    /* To zero well before denormal numbers, which are slow. */
    for (float *heat = depot->heat; heat < depot->heat + depot->n_items; heat++)
        *heat = *heat > 1e-20F ? *heat * factor : 0;
}

void ps_depot_begin_turn(ps_depot *depot)
{
    depot->turn++;
    depot->n_claimed = 0;
    for (ps_depot_tier *t = depot->tiers; t < depot->tiers + PS_DISK; t++) {
        t->top_miss = t->credit = 0;
        if (t->cache)
            ps_roster_reappraise(t->cache);
    }
}

static ps_tier nearest_tier(const ps_depot *depot, uint32_t item)
{
    ps_tier tier = PS_VRAM;
    while (tier < PS_DISK && !ps_depot_slot_of(depot, item, tier))
        tier++;
    return tier;
}

ps_tier ps_depot_claim(ps_depot *depot, uint32_t item, float heat)
{
    ps_depot_item *it = &depot->items[item];
    const ps_tier found = it->is_guess ? it->guessed_from : nearest_tier(depot, item);
    depot->heat[item] += heat;
    it->held_for = depot->turn;
    it->is_guess = false;

    const uint32_t group_items = depot->config.group_items;
    const float share = (float)++depot->n_claimed / (float)group_items;
    depot->first_ahead = item - item % group_items + group_items;
    for (ps_tier tier = 0; tier < PS_DISK; tier++) {
        ps_depot_tier *t = &depot->tiers[tier];
        t->top_miss = found > tier ? fmaxf(t->top_miss, heat) : t->top_miss;
        t->credit = share * t->top_miss;
    }
    return found;
}

void ps_depot_drop_guesses(ps_depot *depot)
{
    for (const uint32_t *item = depot->guesses; item < depot->guesses + depot->n_guesses; item++) {
        ps_depot_item *it = &depot->items[*item];
        if (!it->is_guess)
            continue;
        it->is_guess = false;
        it->held_for = 0;
        depot->wasted_bytes += depot->config.image(depot->config.context, *item).bytes;
        ps_depot_unseat(depot, *item, PS_VRAM);
        if (!it->n_pending) /* otherwise once it has arrived */
            ps_depot_unseat(depot, *item, PS_RAM);
    }
    depot->n_guesses = depot->tiers[PS_VRAM].n_guessed = depot->tiers[PS_RAM].n_guessed = 0;
}

bool ps_depot_has(const ps_depot *depot, uint32_t item, ps_tier tier)
{
    return ps_depot_slot_of(depot, item, tier) &&
           (tier == PS_VRAM || !depot->items[item].n_pending);
}

bool ps_depot_is_pinned(const ps_depot *depot, uint32_t item)
{
    const ps_depot_slot *slot = ps_depot_slot_of(depot, item, PS_RAM);
    return !slot || slot->is_pinned;
}

ps_status ps_depot_expect(ps_depot *depot, uint32_t item, ps_error *err)
{
    if (ps_depot_slot_of(depot, item, PS_RAM) || depot->items[item].n_pending)
        return PS_OK;
    ps_depot_queue_read(depot, item);
    return ps_depot_pump(depot, err);
}

ps_status ps_depot_send(ps_depot *depot, uint32_t item, bool *is_sent, ps_error *err)
{
    *is_sent = ps_depot_has(depot, item, PS_VRAM);
    if (*is_sent || !ps_depot_seat(depot, item, PS_VRAM))
        return PS_OK;
    *is_sent = true;
    if (depot->items[item].n_pending)
        PS_TRY(ps_depot_await_read(depot, item, err));
    PS_TRY(ps_depot_upload(depot, item, err));
    ps_depot_unseat(depot, item, PS_RAM);
    return PS_OK;
}

uint32_t ps_depot_batch_items(const ps_depot *depot)
{
    const uint32_t wanted = (uint32_t)ps_div_up(depot->config.group_items, PS_DEPOT_BATCHES);
    return PS_MAX(PS_MIN(wanted, depot->config.rooms[PS_VRAM].n_transit / 2), 1);
}

ps_status ps_depot_acquire(ps_depot *depot, uint32_t item, ps_tier tier, const uint8_t **image,
                           ps_error *err)
{
    bool is_there = ps_depot_has(depot, item, tier);
    if (!is_there)
        PS_TRY(ps_depot_await_read(depot, item, err));
    if (tier == PS_VRAM)
        PS_TRY(ps_depot_send(depot, item, &is_there, err));
    const ps_depot_slot *slot = ps_depot_slot_of(depot, item, tier);
    assert(slot); /* the caller keeps to the order, and guesses leave it a transit slot */
    *image = slot->memory;
    if (tier == PS_RAM)
        return PS_OK;
    return ps_milestones_await(&depot->copies, depot->config.queue, slot->copied, err);
}

ps_status ps_depot_release(ps_depot *depot, const uint32_t *items, uint32_t n_items, ps_tier tier,
                           ps_error *err)
{
    if (tier == PS_VRAM && n_items)
        PS_TRY(ps_milestones_mark(&depot->uses, err));
    for (const uint32_t *item = items; item < items + n_items; item++) {
        if (tier == PS_VRAM)
            ps_depot_slot_of(depot, *item, tier)->used = depot->uses.latest;
        ps_depot_unseat(depot, *item, tier);
    }
    return ps_depot_pump(depot, err);
}

ps_status ps_depot_promote(ps_depot *depot, uint32_t item, bool *is_sent, ps_error *err)
{
    const float bid = (depot->heat[item] - 1) / promotion_margin;
    *is_sent = ps_depot_is_pinned(depot, item) && !ps_depot_has(depot, item, PS_VRAM) &&
               ps_roster_admit(depot->tiers[PS_VRAM].cache, item, bid) != PS_NOWHERE;
    return *is_sent ? ps_depot_upload(depot, item, err) : PS_OK;
}

/* Nobody tends the reader between turns, and without io_uring it works only while it is waited for.
 * A guess that did not start at once would gain nothing, and go before the next turn's needs. */
static bool can_read_now(const ps_depot *depot)
{
    return !ps_reader_uring_error(depot->reader) &&
           ps_reader_in_flight(depot->reader) < PS_READ_DEPTH;
}

ps_status ps_depot_guess(ps_depot *depot, uint32_t item, ps_tier tier, ps_error *err)
{
    ps_depot_item *it = &depot->items[item];
    const ps_tier from = nearest_tier(depot, item);
    if (from <= tier || it->n_pending || (from == PS_DISK && !can_read_now(depot)))
        return PS_OK;
    ps_depot_tier *to = &depot->tiers[from - 1];
    if (to->n_idle <= 1 || to->n_guessed + 1 >= depot->config.rooms[from - 1].n_transit)
        return PS_OK;
    to->n_guessed++;
    depot->guesses[depot->n_guesses++] = item;
    it->held_for = depot->turn + 1;
    it->is_guess = true;
    it->guessed_from = from;
    if (from == PS_RAM)
        return ps_depot_send(depot, item, &(bool){false}, err);
    ps_depot_seat(depot, item, PS_RAM);
    ps_depot_queue_read(depot, item);
    return ps_depot_pump(depot, err);
}

void ps_depot_collect(ps_depot *depot, ps_traffic *traffic, uint64_t *wasted_bytes)
{
    ps_traffic_add(traffic, depot->traffic);
    *wasted_bytes += depot->wasted_bytes;
    depot->traffic = (ps_traffic){0};
    depot->wasted_bytes = 0;
}
