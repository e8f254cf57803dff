#include "prefetch/stream/upload_stage.h"

#include <stdlib.h>

#include "base/size.h"
#include "base/stopwatch.h"

/* At most 128 MiB is queued on the link: 2 ms of PCIe 5.0, ample for this thread to wake and top
 * it up, yet little for anything urgent to wait behind. */
enum { PIECE_BYTES = 16 << 20, MAX_PIECES = 8 };

/* A part of an image that is being uploaded. */
typedef struct {
    ps_event *landed;
    ps_slot *chunk; /* the staging slot that it borrows, if any */
} piece;

struct ps_upload_stage {
    ps_stage_thread thread;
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

static ps_status land_oldest(ps_upload_stage *stage, ps_error *err)
{
    const piece *oldest = &stage->pieces[stage->n_landed++ % MAX_PIECES];
    PS_TRY(stage->api->event_sync(oldest->landed, err));
    if (oldest->chunk)
        ps_ring_release(stage->staging, oldest->chunk);
    return PS_OK;
}

/* While the next chunk is not ready, gives back those that the link has finished with. */
static ps_status next_chunk(ps_upload_stage *stage, ps_slot **chunk, ps_error *err)
{
    for (;;) {
        PS_TRY(ps_ring_acquire(stage->staging, stage->n_landed == stage->n_sent, chunk, err));
        if (*chunk)
            return PS_OK;
        PS_TRY(land_oldest(stage, err));
    }
}

static ps_status send_piece(ps_upload_stage *stage, const ps_transfer *transfer, ps_slot *slot,
                            size_t begin, size_t end, ps_error *err)
{
    const uint32_t limit = transfer->is_pinned ? MAX_PIECES : stage->max_staged;
    while (stage->n_sent - stage->n_landed >= limit)
        PS_TRY(land_oldest(stage, err));

    ps_slot *chunk = NULL;
    if (!transfer->is_pinned) {
        PS_TRY(next_chunk(stage, &chunk, err));
        slot->traffic.disk_bytes += chunk->traffic.disk_bytes;
    }
    if (begin == 0)
        PS_TRY(ps_stopwatch_start(stage->watch, err));

    const uint8_t *from = chunk ? chunk->memory : transfer->from + begin;
    uint8_t *to = transfer->to ? transfer->to : slot->memory;
    for (uint32_t i = 0; i < transfer->image->n_extents; i++) {
        ps_extent part;
        if (!ps_extent_clip(&transfer->image->extents[i], begin, end, &part))
            continue;
        PS_TRY(stage->api->copy(stage->queue, PS_UPLOAD, to + part.at, from + (part.at - begin),
                                part.bytes, err));
        slot->traffic.link_bytes += part.bytes;
    }
    piece *sent = &stage->pieces[stage->n_sent++ % MAX_PIECES];
    sent->chunk = chunk;
    return stage->api->record(stage->queue, sent->landed, err);
}

static ps_status upload(ps_upload_stage *stage, const ps_transfer *transfer, ps_slot *slot,
                        ps_error *err)
{
    /* Kernels may still be reading the slot's last unit. */
    PS_TRY(stage->api->wait(stage->queue, stage->slots[slot->index].freed, err));
    const size_t step = transfer->is_pinned ? PIECE_BYTES : stage->chunk_bytes;
    for (size_t at = 0; at < transfer->image->span; at += step)
        PS_TRY(send_piece(stage, transfer, slot, at, at + step, err));
    PS_TRY(ps_stopwatch_stop(stage->watch, transfer->label, err));
    return stage->api->record(stage->queue, stage->slots[slot->index].filled, err);
}

/* A home in RAM has been filled by the disk stage: this stage only passes that on. */
static ps_status relay(ps_upload_stage *stage, ps_slot *slot, ps_error *err)
{
    ps_slot *filled;
    PS_TRY(next_chunk(stage, &filled, err));
    slot->traffic = filled->traffic;
    ps_ring_release(stage->staging, filled);
    return PS_OK;
}

static ps_status serve(void *context, ps_error *err)
{
    ps_upload_stage *stage = context;
    for (;;) {
        ps_transfer transfer;
        ps_slot *slot;
        PS_TRY(ps_stage_pop(&stage->thread, true, &transfer, err));
        PS_TRY(ps_ring_claim(stage->thread.ring, transfer.lane, true, &slot, err));
        PS_TRY(transfer.to_host ? relay(stage, slot, err) : upload(stage, &transfer, slot, err));
        ps_ring_publish(stage->thread.ring, slot);
    }
}

static ps_status set_up(ps_upload_stage *stage, const ps_stage_config *config, ps_device *device,
                        ps_trace *trace, ps_error *err)
{
    const ps_device_api *api = stage->api;
    PS_TRY(api->queue_create(device, &stage->queue, NULL, NULL, err));
    PS_TRY(ps_stopwatch_create(&stage->watch, device, stage->queue, trace, PS_TRACK_LINK, err));
    for (uint32_t i = 0; i < MAX_PIECES; i++)
        PS_TRY(api->event_create(device, &stage->pieces[i].landed, false, err));
    for (uint32_t i = 0; i < stage->n_slots; i++) {
        PS_TRY(api->event_create(device, &stage->slots[i].filled, false, err));
        PS_TRY(api->event_create(device, &stage->slots[i].freed, false, err));
    }
    return ps_stage_start(&stage->thread, config, serve, stage, err);
}

ps_status ps_upload_stage_create(ps_upload_stage **out, const ps_stage_config *config,
                                 ps_device *device, ps_ring *staging,
                                 const ps_ring_shape *staging_shape, ps_trace *trace, ps_error *err)
{
    *out = NULL;
    const uint32_t n_slots = ps_ring_shape_slots(&config->shape);
    ps_upload_stage *stage = calloc(1, sizeof *stage + n_slots * sizeof *stage->slots);
    if (!stage)
        return ps_fail_memory(err, "the copy engine");
    stage->api = device->api;
    stage->staging = staging;
    stage->chunk_bytes = staging_shape->lanes[0].slot_bytes;
    stage->max_staged = PS_MIN(MAX_PIECES, (staging_shape->lanes[0].n_slots + 1) / 2);
    stage->n_slots = n_slots;

    const ps_status status = set_up(stage, config, device, trace, err);
    if (status == PS_OK)
        *out = stage;
    else
        ps_upload_stage_destroy(stage);
    return status;
}

void ps_upload_stage_destroy(ps_upload_stage *stage)
{
    if (!stage)
        return;
    ps_stage_finish(&stage->thread);
    ps_stopwatch_destroy(stage->watch);
    stage->api->queue_destroy(stage->queue);
    for (uint32_t i = 0; i < MAX_PIECES; i++)
        stage->api->event_destroy(stage->pieces[i].landed);
    for (uint32_t i = 0; i < stage->n_slots; i++) {
        stage->api->event_destroy(stage->slots[i].filled);
        stage->api->event_destroy(stage->slots[i].freed);
    }
    free(stage);
}

ps_stage_thread *ps_upload_stage_thread(ps_upload_stage *stage)
{
    return &stage->thread;
}

ps_status ps_upload_stage_begin_use(ps_upload_stage *stage, const ps_slot *slot, ps_queue *queue,
                                    ps_error *err)
{
    return stage->api->wait(queue, stage->slots[slot->index].filled, err);
}

ps_status ps_upload_stage_end_use(ps_upload_stage *stage, const ps_slot *slot, ps_queue *queue,
                                  ps_error *err)
{
    return stage->api->record(queue, stage->slots[slot->index].freed, err);
}

ps_status ps_upload_stage_fence(ps_upload_stage *stage, ps_queue *queue, ps_error *err)
{
    for (uint32_t i = 0; i < stage->n_slots; i++)
        PS_TRY(stage->api->record(queue, stage->slots[i].freed, err));
    return stage->api->event_sync(stage->slots[0].freed, err);
}
