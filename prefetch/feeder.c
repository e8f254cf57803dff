#include "prefetch/feeder.h"

#include <stdlib.h>

#include "base/size.h"
#include "base/stopwatch.h"

/* At most 128 MiB is queued on the link: 2 ms of PCIe 5.0, ample for this thread to wake and top
 * it up, yet little for anything urgent to wait behind. */
enum { PIECE_BYTES = 16 << 20, MAX_PIECES = 8 };

/* A stretch of an image on its way over the link. */
typedef struct {
    ps_event *landed;
    ps_slot *chunk; /* the staging slot that it borrows, if any */
} piece;

struct ps_feeder {
    ps_hop hop;
    const ps_device_api *api;
    ps_queue *queue;
    ps_stopwatch *watch;
    ps_ring *staging;
    size_t chunk_bytes;

    piece pieces[MAX_PIECES];
    uint32_t max_staged; /* pieces in flight while staging, so that the disk keeps the other half */
    uint64_t n_sent, n_landed;

    uint32_t n_slots;
    struct {
        ps_event *filled, *freed;
    } slots[];
};

static ps_status land_oldest(ps_feeder *feeder, ps_error *err)
{
    const piece *oldest = &feeder->pieces[feeder->n_landed++ % MAX_PIECES];
    PS_TRY(feeder->api->event_sync(oldest->landed, err));
    if (oldest->chunk)
        ps_ring_release(feeder->staging, oldest->chunk);
    return PS_OK;
}

/* While the next chunk is not ready, gives back those that the link has finished with. */
static ps_status next_chunk(ps_feeder *feeder, ps_slot **chunk, ps_error *err)
{
    for (;;) {
        PS_TRY(ps_ring_acquire(feeder->staging, feeder->n_landed == feeder->n_sent, chunk, err));
        if (*chunk)
            return PS_OK;
        PS_TRY(land_oldest(feeder, err));
    }
}

static ps_status send_piece(ps_feeder *feeder, const ps_request *request, ps_slot *slot,
                            size_t begin, size_t end, ps_error *err)
{
    const uint32_t limit = request->is_pinned ? MAX_PIECES : feeder->max_staged;
    while (feeder->n_sent - feeder->n_landed >= limit)
        PS_TRY(land_oldest(feeder, err));

    ps_slot *chunk = NULL;
    if (!request->is_pinned) {
        PS_TRY(next_chunk(feeder, &chunk, err));
        slot->traffic.disk_bytes += chunk->traffic.disk_bytes;
    }
    if (begin == 0)
        PS_TRY(ps_stopwatch_start(feeder->watch, err));

    const uint8_t *from = chunk ? chunk->memory : request->from + begin;
    uint8_t *to = request->to ? request->to : slot->memory;
    for (uint32_t i = 0; i < request->image->n_extents; i++) {
        ps_extent part;
        if (!ps_extent_clip(&request->image->extents[i], begin, end, &part))
            continue;
        PS_TRY(feeder->api->copy(feeder->queue, PS_UPLOAD, to + part.at, from + (part.at - begin),
                                 part.bytes, err));
        slot->traffic.link_bytes += part.bytes;
    }
    piece *sent = &feeder->pieces[feeder->n_sent++ % MAX_PIECES];
    sent->chunk = chunk;
    return feeder->api->record(feeder->queue, sent->landed, err);
}

static ps_status upload(ps_feeder *feeder, const ps_request *request, ps_slot *slot, ps_error *err)
{
    /* Kernels may still be reading the slot's last unit. */
    PS_TRY(feeder->api->wait(feeder->queue, feeder->slots[slot->index].freed, err));
    const size_t step = request->is_pinned ? PIECE_BYTES : feeder->chunk_bytes;
    for (size_t at = 0; at < request->image->span; at += step)
        PS_TRY(send_piece(feeder, request, slot, at, at + step, err));
    PS_TRY(ps_stopwatch_stop(feeder->watch, request->label, err));
    return feeder->api->record(feeder->queue, feeder->slots[slot->index].filled, err);
}

/* A home in RAM has been filled by the first hop: there is only the news to pass on. */
static ps_status relay(ps_feeder *feeder, ps_slot *slot, ps_error *err)
{
    ps_slot *filled;
    PS_TRY(next_chunk(feeder, &filled, err));
    slot->traffic = filled->traffic;
    ps_ring_release(feeder->staging, filled);
    return PS_OK;
}

static ps_status serve(void *context, ps_error *err)
{
    ps_feeder *feeder = context;
    for (;;) {
        ps_request request;
        ps_slot *slot;
        PS_TRY(ps_hop_pop(&feeder->hop, true, &request, err));
        PS_TRY(ps_ring_claim(feeder->hop.ring, request.lane, true, &slot, err));
        PS_TRY(request.to_host ? relay(feeder, slot, err) : upload(feeder, &request, slot, err));
        ps_ring_publish(feeder->hop.ring, slot);
    }
}

static ps_status set_up(ps_feeder *feeder, const ps_hop_config *config, ps_device *device,
                        ps_trace *trace, ps_error *err)
{
    const ps_device_api *api = feeder->api;
    PS_TRY(api->queue_create(device, &feeder->queue, NULL, NULL, err));
    PS_TRY(ps_stopwatch_create(&feeder->watch, device, feeder->queue, trace, PS_TRACK_LINK, err));
    for (uint32_t i = 0; i < MAX_PIECES; i++)
        PS_TRY(api->event_create(device, &feeder->pieces[i].landed, false, err));
    for (uint32_t i = 0; i < feeder->n_slots; i++) {
        PS_TRY(api->event_create(device, &feeder->slots[i].filled, false, err));
        PS_TRY(api->event_create(device, &feeder->slots[i].freed, false, err));
    }
    return ps_hop_start(&feeder->hop, config, serve, feeder, err);
}

ps_status ps_feeder_create(ps_feeder **out, const ps_hop_config *config, ps_device *device,
                           ps_ring *staging, const ps_ring_shape *staging_shape, ps_trace *trace,
                           ps_error *err)
{
    *out = NULL;
    const uint32_t n_slots = ps_ring_shape_slots(&config->shape);
    ps_feeder *feeder = calloc(1, sizeof *feeder + n_slots * sizeof *feeder->slots);
    if (!feeder)
        return ps_fail_memory(err, "the copy engine");
    feeder->api = device->api;
    feeder->staging = staging;
    feeder->chunk_bytes = staging_shape->lanes[0].slot_bytes;
    feeder->max_staged = PS_MIN(MAX_PIECES, (staging_shape->lanes[0].n_slots + 1) / 2);
    feeder->n_slots = n_slots;

    const ps_status status = set_up(feeder, config, device, trace, err);
    if (status == PS_OK)
        *out = feeder;
    else
        ps_feeder_destroy(feeder);
    return status;
}

void ps_feeder_destroy(ps_feeder *feeder)
{
    if (!feeder)
        return;
    ps_hop_finish(&feeder->hop);
    ps_stopwatch_destroy(feeder->watch);
    feeder->api->queue_destroy(feeder->queue);
    for (uint32_t i = 0; i < MAX_PIECES; i++)
        feeder->api->event_destroy(feeder->pieces[i].landed);
    for (uint32_t i = 0; i < feeder->n_slots; i++) {
        feeder->api->event_destroy(feeder->slots[i].filled);
        feeder->api->event_destroy(feeder->slots[i].freed);
    }
    free(feeder);
}

ps_hop *ps_feeder_hop(ps_feeder *feeder)
{
    return &feeder->hop;
}

ps_status ps_feeder_begin_use(ps_feeder *feeder, const ps_slot *slot, ps_queue *queue,
                              ps_error *err)
{
    return feeder->api->wait(queue, feeder->slots[slot->index].filled, err);
}

ps_status ps_feeder_end_use(ps_feeder *feeder, const ps_slot *slot, ps_queue *queue, ps_error *err)
{
    return feeder->api->record(queue, feeder->slots[slot->index].freed, err);
}

ps_status ps_feeder_fence(ps_feeder *feeder, ps_queue *queue, ps_error *err)
{
    for (uint32_t i = 0; i < feeder->n_slots; i++)
        PS_TRY(feeder->api->record(queue, feeder->slots[i].freed, err));
    return feeder->api->event_sync(feeder->slots[0].freed, err);
}
