#include "engine/ferry.h"

#include <assert.h>
#include <stdlib.h>

#include "plan/plan.h"

_Static_assert(PS_KV_BERTHS <= PS_TILE_BERTHS, "a ferry has too few berths");

enum { ARRIVED, USED, LEFT, EVENTS };

typedef struct {
    uint8_t *memory, *cargo;
    ps_event *events[EVENTS];
} berth;

struct ps_ferry {
    const ps_carrier *carrier;
    ps_queue *queues[PS_DISK]; /* by the tier that they copy to */
    berth berths[PS_TILE_BERTHS];
    uint32_t n_berths;
    uint64_t n_fetched, n_used, moved_bytes;
};

static ps_status set_up(ps_ferry *ferry, ps_device *device, ps_error *err)
{
    for (ps_tier to = 0; to < PS_DISK; to++)
        PS_TRY(device->api->queue_create(device, &ferry->queues[to], NULL, NULL, err));
    for (berth *b = ferry->berths; b < ferry->berths + PS_TILE_BERTHS; b++)
        for (int i = 0; i < EVENTS; i++)
            PS_TRY(device->api->event_create(device, &b->events[i], false, err));
    return PS_OK;
}

ps_status ps_ferry_create(ps_ferry **out, ps_device *device, const ps_carrier *carrier,
                          ps_error *err)
{
    *out = NULL;
    ps_ferry *ferry = calloc(1, sizeof *ferry);
    if (!ferry)
        return ps_fail_memory(err, "a ferry");
    ferry->carrier = carrier;
    const ps_status status = set_up(ferry, device, err);
    if (status == PS_OK)
        *out = ferry;
    else
        ps_ferry_destroy(ferry);
    return status;
}

void ps_ferry_destroy(ps_ferry *ferry)
{
    if (!ferry)
        return;
    const ps_device_api *api = ferry->carrier->api;
    for (ps_tier to = 0; to < PS_DISK; to++)
        api->queue_destroy(ferry->queues[to]);
    for (berth *b = ferry->berths; b < ferry->berths + PS_TILE_BERTHS; b++)
        for (int i = 0; i < EVENTS; i++)
            api->event_destroy(b->events[i]);
    free(ferry);
}

void ps_ferry_moor(ps_ferry *ferry, uint8_t *berths, size_t berth_bytes, uint32_t n_berths)
{
    assert(n_berths <= PS_TILE_BERTHS);
    ferry->n_berths = n_berths;
    ferry->n_fetched = ferry->n_used = 0;
    for (uint32_t i = 0; i < n_berths; i++) {
        ferry->berths[i].memory = berths + i * berth_bytes;
        ferry->berths[i].cargo = NULL;
    }
}

bool ps_ferry_has_room(const ps_ferry *ferry)
{
    return ferry->n_fetched - ferry->n_used < ferry->n_berths;
}

static ps_status move(ps_ferry *ferry, ps_tier to, const berth *b, ps_manifest manifest,
                      ps_error *err)
{
    const ps_carrier *carrier = ferry->carrier;
    for (const ps_stretch *s = manifest.stretches; s < manifest.stretches + manifest.count; s++) {
        uint8_t *host = b->cargo + s->at;
        uint8_t *device = b->memory + s->at;
        ferry->moved_bytes += s->bytes;
        if (carrier->bounce)
            PS_TRY(ps_carry(carrier, to, host, device, s->bytes, err));
        else if (to == PS_VRAM)
            PS_TRY(carrier->api->copy(ferry->queues[to], PS_UPLOAD, device, host, s->bytes, err));
        else
            PS_TRY(carrier->api->copy(ferry->queues[to], PS_DOWNLOAD, host, device, s->bytes, err));
    }
    return carrier->api->record(ferry->queues[to], b->events[to == PS_VRAM ? ARRIVED : LEFT], err);
}

/* The same cargo may still be on its way back from another berth. Any earlier trip of it left
 * before this berth's last cargo did. */
ps_status ps_ferry_fetch(ps_ferry *ferry, uint8_t *cargo, ps_manifest manifest, ps_error *err)
{
    assert(ps_ferry_has_room(ferry));
    berth *next = &ferry->berths[ferry->n_fetched++ % ferry->n_berths];
    for (const berth *b = ferry->berths; b < ferry->berths + ferry->n_berths; b++)
        if (b == next || b->cargo == cargo)
            PS_TRY(ferry->carrier->api->wait(ferry->queues[PS_VRAM], b->events[LEFT], err));
    next->cargo = cargo;
    return move(ferry, PS_VRAM, next, manifest, err);
}

ps_status ps_ferry_begin_use(ps_ferry *ferry, uint8_t **memory, ps_error *err)
{
    assert(ferry->n_used < ferry->n_fetched);
    const berth *b = &ferry->berths[ferry->n_used % ferry->n_berths];
    *memory = b->memory;
    return ferry->carrier->api->wait(ferry->carrier->queue, b->events[ARRIVED], err);
}

ps_status ps_ferry_end_use(ps_ferry *ferry, ps_manifest changed, ps_error *err)
{
    const ps_carrier *carrier = ferry->carrier;
    const berth *b = &ferry->berths[ferry->n_used++ % ferry->n_berths];
    PS_TRY(carrier->api->record(carrier->queue, b->events[USED], err));
    PS_TRY(carrier->api->wait(ferry->queues[PS_RAM], b->events[USED], err));
    return move(ferry, PS_RAM, b, changed, err);
}

ps_status ps_ferry_land(ps_ferry *ferry, uint64_t *bytes, ps_error *err)
{
    if (!ferry || !ferry->n_used)
        return PS_OK;
    *bytes += ferry->moved_bytes;
    ferry->moved_bytes = 0;
    const berth *last = &ferry->berths[(ferry->n_used - 1) % ferry->n_berths];
    return ferry->carrier->api->wait(ferry->carrier->queue, last->events[LEFT], err);
}
