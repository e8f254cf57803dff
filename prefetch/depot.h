/* Keeps the most used of many small items in VRAM and RAM, and brings the others when they are
 * called for: a model's experts.
 *
 *     disk --io_uring--> a slot in RAM --copy queue--> a slot in VRAM --> compute queue
 *
 * An item that is used more than the least used one in a tier takes that one's slot. Any other
 * passes through a transit slot. There is no thread: what is called for is wanted at once, so the
 * caller issues the reads and copies itself, and computes while they are under way.
 *
 * Work goes in turns, from group to group. A turn claims its items, says which it will want from
 * the disk, and then acquires and releases each of them. */
#pragma once

#include "base/size.h"
#include "prefetch/roster.h"
#include "prefetch/streamer.h"

/* A tier's memory, in this order. All sizes are whole pages. */
typedef struct {
    size_t staging_bytes; /* in RAM beside a GPU, for what could not be pinned: ps_depot_staging */
    size_t transit_slot_bytes;
    uint32_t n_transit; /* at least 1 if any item must pass through the tier */
    /* and then the slots that the groups bring */
} ps_depot_room;

static inline size_t ps_depot_staging(size_t largest_span)
{
    return 2 * PS_MIN(largest_span, 2 * PS_MIB);
}

/* A group's items cross the link in about so many batches, if there are slots for two. */
enum { PS_DEPOT_BATCHES = 16 };

/* All borrowed for the depot's life, except the groups and the heat, which are copied. */
typedef struct {
    ps_device *gpu;  /* or NULL */
    ps_queue *queue; /* the GPU's, where acquired items are used */
    ps_file *files;

    uint32_t n_groups, group_items;
    const ps_roster_group *groups[PS_DISK];
    ps_image (*image)(const void *context, uint32_t item);
    const char *(*label)(const void *context, uint32_t item);
    const void *context;
    const float *heat; /* as ps_depot_heat gave it, or NULL */

    ps_depot_room rooms[PS_DISK];
    uint8_t *memory[PS_DISK];
    bool pins_cache; /* only beside a GPU */
    ps_trace *trace;
    const ps_monitor *monitor;
} ps_depot_config;

typedef struct ps_depot ps_depot;

/* Pins only the staging buffer, which it cannot do without. */
ps_status ps_depot_create(ps_depot **out, const ps_depot_config *config, ps_error *err);
/* Once, before any other use: pins all that it still can, and loads the hottest items. */
ps_status ps_depot_fill(ps_depot *depot, ps_error *err);
/* After the work on config.queue has finished. */
void ps_depot_destroy(ps_depot *depot);

/* A bound on the RAM that its tables take. */
size_t ps_depot_table_bytes(uint64_t n_items);

/* Before any turn. Leaves *rate alone if no item ever crosses the link. */
ps_status ps_depot_time_link(ps_depot *depot, size_t bytes, double *rate, ps_error *err);

/* By item: its uses, each worth less as it ages. */
const float *ps_depot_heat(const ps_depot *depot);
void ps_depot_cool(ps_depot *depot, float factor);

void ps_depot_begin_turn(ps_depot *depot);
/* Adds to its heat, and keeps it where it is for this turn. Returns the nearest tier that had it,
 * apart from any guess. */
ps_tier ps_depot_claim(ps_depot *depot, uint32_t item, float heat);
/* After the claims: gives up the guesses that were wrong. */
void ps_depot_drop_guesses(ps_depot *depot);

/* Whether it can be acquired there without a read or a copy being waited for or issued. */
bool ps_depot_has(const ps_depot *depot, uint32_t item, ps_tier tier);
/* Whether that tier's cache has a slot for it, apart from any transit. */
bool ps_depot_keeps(const ps_depot *depot, uint32_t item, ps_tier tier);
/* Whether the link can take it from RAM at full speed. */
bool ps_depot_is_pinned(const ps_depot *depot, uint32_t item);

/* Has it read, unless RAM has it. Such items are acquired in this order. */
ps_status ps_depot_expect(ps_depot *depot, uint32_t item, ps_error *err);
/* For an item that RAM has or expects: if a slot is free, waits for any read and starts its copy.
 * It is then acquired before any that has not been sent. */
ps_status ps_depot_send(ps_depot *depot, uint32_t item, bool *is_sent, ps_error *err);

/* How many items to send and then use together. It leaves slots for the next batch to cross
 * meanwhile, and the last of a group has little work left when the link is done. */
uint32_t ps_depot_batch_items(const ps_depot *depot);

/* Gives its image in that tier. In VRAM it is good for work put on the queue before the release. */
ps_status ps_depot_acquire(ps_depot *depot, uint32_t item, ps_tier tier, const uint8_t **image,
                           ps_error *err);
ps_status ps_depot_release(ps_depot *depot, const uint32_t *items, uint32_t n_items, ps_tier tier,
                           ps_error *err);

/* For an item acquired in RAM: sends it to stay in VRAM if it is clearly hotter than one there. */
ps_status ps_depot_promote(ps_depot *depot, uint32_t item, bool *is_sent, ps_error *err);

/* At the end of a turn, for the next: moves the item one tier towards `tier`, if it is not there.
 * It does nothing unless the move can start now and leaves that tier a transit slot. */
ps_status ps_depot_guess(ps_depot *depot, uint32_t item, ps_tier tier, ps_error *err);

/* Adds what has moved since the last call, and the part of it that was guessed wrongly. */
void ps_depot_collect(ps_depot *depot, ps_traffic *traffic, uint64_t *wasted_bytes);
