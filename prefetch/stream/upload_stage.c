#include "prefetch/stream/upload_stage.h"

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

struct ps_upload_stage {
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

static ps_status land_oldest(ps_upload_stage *upload_stage, ps_error *err)
{
    const piece *oldest = &upload_stage->pieces[upload_stage->n_landed++ % MAX_PIECES];
    PS_TRY(upload_stage->api->event_sync(oldest->landed, err));
    if (oldest->chunk)
        ps_ring_release(upload_stage->staging, oldest->chunk);
    return PS_OK;
}

/* While the next chunk is not ready, gives back those that the link has finished with. */
static ps_status next_chunk(ps_upload_stage *upload_stage, ps_slot **chunk, ps_error *err)
{
    for (;;) {
        PS_TRY(ps_ring_acquire(upload_stage->staging,
                               upload_stage->n_landed == upload_stage->n_sent, chunk, err));
        if (*chunk)
            return PS_OK;
        PS_TRY(land_oldest(upload_stage, err));
    }
}

static ps_status send_piece(ps_upload_stage *upload_stage, const ps_request *request, ps_slot *slot,
                            size_t begin, size_t end, ps_error *err)
{
    const uint32_t limit = request->is_pinned ? MAX_PIECES : upload_stage->max_staged;
    while (upload_stage->n_sent - upload_stage->n_landed >= limit)
        PS_TRY(land_oldest(upload_stage, err));

    ps_slot *chunk = NULL;
    if (!request->is_pinned) {
        PS_TRY(next_chunk(upload_stage, &chunk, err));
        slot->traffic.disk_bytes += chunk->traffic.disk_bytes;
    }
    if (begin == 0)
        PS_TRY(ps_stopwatch_start(upload_stage->watch, err));

    const uint8_t *from = chunk ? chunk->memory : request->from + begin;
    uint8_t *to = request->to ? request->to : slot->memory;
    for (uint32_t i = 0; i < request->image->n_extents; i++) {
        ps_extent part;
        if (!ps_extent_clip(&request->image->extents[i], begin, end, &part))
            continue;
        PS_TRY(upload_stage->api->copy(upload_stage->queue, PS_UPLOAD, to + part.at,
                                       from + (part.at - begin), part.bytes, err));
        slot->traffic.link_bytes += part.bytes;
    }
    piece *sent = &upload_stage->pieces[upload_stage->n_sent++ % MAX_PIECES];
    sent->chunk = chunk;
    return upload_stage->api->record(upload_stage->queue, sent->landed, err);
}

static ps_status upload(ps_upload_stage *upload_stage, const ps_request *request, ps_slot *slot,
                        ps_error *err)
{
    /* Kernels may still be reading the slot's last unit. */
    PS_TRY(
        upload_stage->api->wait(upload_stage->queue, upload_stage->slots[slot->index].freed, err));
    const size_t step = request->is_pinned ? PIECE_BYTES : upload_stage->chunk_bytes;
    for (size_t at = 0; at < request->image->span; at += step)
        PS_TRY(send_piece(upload_stage, request, slot, at, at + step, err));
    PS_TRY(ps_stopwatch_stop(upload_stage->watch, request->label, err));
    return upload_stage->api->record(upload_stage->queue, upload_stage->slots[slot->index].filled,
                                     err);
}

/* A home in RAM has been filled by the first hop: there is only the news to pass on. */
static ps_status relay(ps_upload_stage *upload_stage, ps_slot *slot, ps_error *err)
{
    ps_slot *filled;
    PS_TRY(next_chunk(upload_stage, &filled, err));
    slot->traffic = filled->traffic;
    ps_ring_release(upload_stage->staging, filled);
    return PS_OK;
}

static ps_status serve(void *context, ps_error *err)
{
    ps_upload_stage *upload_stage = context;
    for (;;) {
        ps_request request;
        ps_slot *slot;
        PS_TRY(ps_hop_pop(&upload_stage->hop, true, &request, err));
        PS_TRY(ps_ring_claim(upload_stage->hop.ring, request.lane, true, &slot, err));
        PS_TRY(request.to_host ? relay(upload_stage, slot, err)
                               : upload(upload_stage, &request, slot, err));
        ps_ring_publish(upload_stage->hop.ring, slot);
    }
}

static ps_status set_up(ps_upload_stage *upload_stage, const ps_hop_config *config,
                        ps_device *device, ps_trace *trace, ps_error *err)
{
    const ps_device_api *api = upload_stage->api;
    PS_TRY(api->queue_create(device, &upload_stage->queue, NULL, NULL, err));
    PS_TRY(ps_stopwatch_create(&upload_stage->watch, device, upload_stage->queue, trace,
                               PS_TRACK_LINK, err));
    for (uint32_t i = 0; i < MAX_PIECES; i++)
        PS_TRY(api->event_create(device, &upload_stage->pieces[i].landed, false, err));
    for (uint32_t i = 0; i < upload_stage->n_slots; i++) {
        PS_TRY(api->event_create(device, &upload_stage->slots[i].filled, false, err));
        PS_TRY(api->event_create(device, &upload_stage->slots[i].freed, false, err));
    }
    return ps_hop_start(&upload_stage->hop, config, serve, upload_stage, err);
}

ps_status ps_upload_stage_create(ps_upload_stage **out, const ps_hop_config *config,
                                 ps_device *device, ps_ring *staging,
                                 const ps_ring_shape *staging_shape, ps_trace *trace, ps_error *err)
{
    *out = NULL;
    const uint32_t n_slots = ps_ring_shape_slots(&config->shape);
    ps_upload_stage *upload_stage =
        calloc(1, sizeof *upload_stage + n_slots * sizeof *upload_stage->slots);
    if (!upload_stage)
        return ps_fail_memory(err, "the copy engine");
    upload_stage->api = device->api;
    upload_stage->staging = staging;
    upload_stage->chunk_bytes = staging_shape->lanes[0].slot_bytes;
    upload_stage->max_staged = PS_MIN(MAX_PIECES, (staging_shape->lanes[0].n_slots + 1) / 2);
    upload_stage->n_slots = n_slots;

    const ps_status status = set_up(upload_stage, config, device, trace, err);
    if (status == PS_OK)
        *out = upload_stage;
    else
        ps_upload_stage_destroy(upload_stage);
    return status;
}

void ps_upload_stage_destroy(ps_upload_stage *upload_stage)
{
    if (!upload_stage)
        return;
    ps_hop_finish(&upload_stage->hop);
    ps_stopwatch_destroy(upload_stage->watch);
    upload_stage->api->queue_destroy(upload_stage->queue);
    for (uint32_t i = 0; i < MAX_PIECES; i++)
        upload_stage->api->event_destroy(upload_stage->pieces[i].landed);
    for (uint32_t i = 0; i < upload_stage->n_slots; i++) {
        upload_stage->api->event_destroy(upload_stage->slots[i].filled);
        upload_stage->api->event_destroy(upload_stage->slots[i].freed);
    }
    free(upload_stage);
}

ps_hop *ps_upload_stage_hop(ps_upload_stage *upload_stage)
{
    return &upload_stage->hop;
}

ps_status ps_upload_stage_begin_use(ps_upload_stage *upload_stage, const ps_slot *slot,
                                    ps_queue *queue, ps_error *err)
{
    return upload_stage->api->wait(queue, upload_stage->slots[slot->index].filled, err);
}

ps_status ps_upload_stage_end_use(ps_upload_stage *upload_stage, const ps_slot *slot,
                                  ps_queue *queue, ps_error *err)
{
    return upload_stage->api->record(queue, upload_stage->slots[slot->index].freed, err);
}

ps_status ps_upload_stage_fence(ps_upload_stage *upload_stage, ps_queue *queue, ps_error *err)
{
    for (uint32_t i = 0; i < upload_stage->n_slots; i++)
        PS_TRY(upload_stage->api->record(queue, upload_stage->slots[i].freed, err));
    return upload_stage->api->event_sync(upload_stage->slots[0].freed, err);
}
