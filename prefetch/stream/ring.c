#include "prefetch/stream/ring.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/size.h"

typedef enum { FREE, FILLING, READY, IN_USE } slot_state;

typedef struct cell {
    ps_slot slot;
    slot_state state;
    struct cell *next; /* the one claimed after it */
} cell;

struct ps_ring {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    ps_status status;
    ps_error cause;
    struct {
        uint32_t first, n_slots, turn;
    } lanes[PS_MAX_LANES];
    uint32_t n_lanes;
    cell *oldest, *newest; /* claimed and not yet acquired */
    cell cells[];
};

size_t ps_ring_shape_bytes(const ps_ring_shape *shape)
{
    size_t bytes = 0;
    for (uint32_t lane = 0; lane < shape->n_lanes; lane++)
        bytes += shape->lanes[lane].n_slots * shape->lanes[lane].slot_bytes;
    return bytes;
}

uint32_t ps_ring_shape_slots(const ps_ring_shape *shape)
{
    uint32_t n_slots = 0;
    for (uint32_t lane = 0; lane < shape->n_lanes; lane++)
        n_slots += shape->lanes[lane].n_slots;
    return n_slots;
}

ps_status ps_ring_create(ps_ring **out, const ps_ring_shape *shape, void *memory, ps_error *err)
{
    ps_ring *ring = *out = calloc(1, sizeof *ring + ps_ring_shape_slots(shape) * sizeof(cell));
    if (!ring)
        return ps_fail_memory(err, "a ring");
    ring->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    ring->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    ring->n_lanes = shape->n_lanes;

    uint8_t *next = memory;
    uint32_t index = 0;
    for (uint32_t lane = 0; lane < shape->n_lanes; lane++) {
        ring->lanes[lane].first = index;
        ring->lanes[lane].n_slots = shape->lanes[lane].n_slots;
        for (uint32_t i = 0; i < shape->lanes[lane].n_slots; i++, index++) {
            ring->cells[index].slot = (ps_slot){.memory = next, .index = index};
            next += shape->lanes[lane].slot_bytes;
        }
    }
    return PS_OK;
}

void ps_ring_destroy(ps_ring *ring)
{
    if (!ring)
        return;
    pthread_cond_destroy(&ring->changed);
    pthread_mutex_destroy(&ring->lock);
    free(ring);
}

/* Unlocks, and passes on the reason for a stop to a caller that got no slot. */
static ps_status leave(ps_ring *ring, const ps_slot *slot, ps_error *err)
{
    const ps_status status = slot ? PS_OK : ring->status;
    if (status != PS_OK)
        *err = ring->cause;
    pthread_mutex_unlock(&ring->lock);
    return status;
}

ps_status ps_ring_claim(ps_ring *ring, uint32_t lane, bool wait, ps_slot **slot, ps_error *err)
{
    lane = PS_MIN(lane, ring->n_lanes - 1);
    pthread_mutex_lock(&ring->lock);
    cell *due = &ring->cells[ring->lanes[lane].first + ring->lanes[lane].turn];
    while (wait && due->state != FREE && ring->status == PS_OK)
        pthread_cond_wait(&ring->changed, &ring->lock);

    *slot = NULL;
    if (due->state == FREE && ring->status == PS_OK) {
        ring->lanes[lane].turn = (ring->lanes[lane].turn + 1) % ring->lanes[lane].n_slots;
        due->state = FILLING;
        due->next = NULL;
        due->slot.traffic = (ps_traffic){0};
        *(ring->oldest ? &ring->newest->next : &ring->oldest) = due;
        ring->newest = due;
        *slot = &due->slot;
    }
    return leave(ring, *slot, err);
}

static bool is_ready(const ps_ring *ring)
{
    return ring->oldest && ring->oldest->state == READY;
}

ps_status ps_ring_acquire(ps_ring *ring, bool wait, ps_slot **slot, ps_error *err)
{
    pthread_mutex_lock(&ring->lock);
    while (wait && !is_ready(ring) && ring->status == PS_OK)
        pthread_cond_wait(&ring->changed, &ring->lock);

    *slot = NULL;
    if (is_ready(ring)) {
        ring->oldest->state = IN_USE;
        *slot = &ring->oldest->slot;
        ring->oldest = ring->oldest->next;
    }
    return leave(ring, *slot, err);
}

static void advance(ps_ring *ring, const ps_slot *slot, slot_state from, slot_state to)
{
    pthread_mutex_lock(&ring->lock);
    assert(ring->cells[slot->index].state == from);
    ring->cells[slot->index].state = to;
    pthread_mutex_unlock(&ring->lock);
    pthread_cond_broadcast(&ring->changed);
}

void ps_ring_publish(ps_ring *ring, ps_slot *slot)
{
    advance(ring, slot, FILLING, READY);
}

void ps_ring_release(ps_ring *ring, ps_slot *slot)
{
    advance(ring, slot, IN_USE, FREE);
}

void ps_ring_stop(ps_ring *ring, ps_status status, const ps_error *cause)
{
    if (!ring)
        return;
    pthread_mutex_lock(&ring->lock);
    if (ring->status == PS_OK) {
        ring->status = status;
        ring->cause = *cause;
    }
    pthread_mutex_unlock(&ring->lock);
    pthread_cond_broadcast(&ring->changed);
}
