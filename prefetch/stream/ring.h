/* A first-in, first-out buffer between one thread that fills it and one that uses it.
 *
 *     free --claim--> filling --publish--> ready --acquire--> in use --release--> free
 *
 * Slots come in lanes of one size each, so that small units neither waste a large slot nor keep
 * the next large unit waiting for one. They are acquired in the order claimed, across all lanes.
 * The ring orders host threads only; work on a device's queues is ordered by events. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { PS_MAX_LANES = 2 };

typedef struct {
    struct {
        size_t slot_bytes;
        uint32_t n_slots;
    } lanes[PS_MAX_LANES];
    uint32_t n_lanes;
} ps_ring_shape;

/* Bytes of weights moved, counted where each read or copy is issued. */
typedef struct {
    uint64_t disk_bytes, link_bytes;
} ps_traffic;

static inline void ps_traffic_add(ps_traffic *sum, ps_traffic more)
{
    sum->disk_bytes += more.disk_bytes;
    sum->link_bytes += more.link_bytes;
}

typedef struct {
    uint8_t *memory;
    uint32_t index;     /* among all the ring's slots */
    ps_traffic traffic; /* what filling it took; zero when claimed */
} ps_slot;

typedef struct ps_ring ps_ring;

size_t ps_ring_shape_bytes(const ps_ring_shape *shape);
uint32_t ps_ring_shape_slots(const ps_ring_shape *shape);

/* Borrows ps_ring_shape_bytes of `memory`, which it never touches. */
ps_status ps_ring_create(ps_ring **out, const ps_ring_shape *shape, void *memory, ps_error *err);
void ps_ring_destroy(ps_ring *ring);

/* Without `wait`, *slot is NULL if there is none yet. Lanes beyond the last mean the last. */
ps_status ps_ring_claim(ps_ring *ring, uint32_t lane, bool wait, ps_slot **slot, ps_error *err);
void ps_ring_publish(ps_ring *ring, ps_slot *slot);
ps_status ps_ring_acquire(ps_ring *ring, bool wait, ps_slot **slot, ps_error *err);
void ps_ring_release(ps_ring *ring, ps_slot *slot);

/* From now on claims fail with this cause, and so do acquires once they reach a slot that is not
 * ready. The first cause stays. Accepts NULL. */
void ps_ring_stop(ps_ring *ring, ps_status status, const ps_error *cause);
