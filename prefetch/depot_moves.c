/* A depot's reads and copies. */
#include "base/clock.h"
#include "prefetch/depot_state.h"

void ps_depot_queue_read(ps_depot *depot, uint32_t item)
{
    depot->items[item].n_pending = 1;
    depot->unread[(depot->first_unread + depot->n_unread++) % depot->n_items] = item;
}

static void count_down(ps_depot *depot, ps_depot_item *it)
{
    if (--it->n_pending)
        return;
    const ps_depot_config *config = &depot->config;
    const uint32_t item = (uint32_t)(it - depot->items);
    if (config->trace)
        ps_trace_add(config->trace, PS_TRACK_DISK, config->label(config->context, item),
                     it->read_began, ps_clock_seconds());
    if (it->held_for < depot->turn) /* a wrong guess */
        ps_depot_unseat(depot, item, PS_RAM);
}

/* Until the reader is full. A read takes whole pages, which an extent has to itself. */
static ps_status issue_reads(ps_depot *depot, ps_depot_item *it, const ps_image *image,
                             uint8_t *memory, ps_error *err)
{
    for (const ps_extent *e = image->extents; e < image->extents + image->n_extents; e++) {
        const size_t end = e->at + e->bytes;
        depot->issued_to = PS_MAX(depot->issued_to, e->at - e->at % PS_PAGE_BYTES);
        for (size_t at; (at = depot->issued_to) < end;) {
            if (ps_reader_in_flight(depot->reader) == PS_READ_DEPTH)
                return PS_OK;
            const ps_read read = {&depot->config.files[e->file], e->offset + at - e->at,
                                  memory + at, PS_MIN(end - at, PS_READ_BYTES), it};
            PS_TRY(ps_reader_submit(depot->reader, &read, err));
            it->n_pending++;
            depot->issued_to += ps_round_up(read.bytes, PS_PAGE_BYTES);
        }
    }
    return PS_OK;
}

ps_status ps_depot_pump(ps_depot *depot, ps_error *err)
{
    while (depot->n_unread && ps_reader_in_flight(depot->reader) < PS_READ_DEPTH) {
        const uint32_t item = depot->unread[depot->first_unread];
        ps_depot_item *it = &depot->items[item];
        const ps_depot_slot *slot = ps_depot_seat(depot, item, PS_RAM);
        if (!slot)
            return PS_OK;
        const ps_image image = depot->config.image(depot->config.context, item);
        if (!depot->issued_to) {
            /* The link may still be reading the slot's last item. */
            PS_TRY(ps_milestones_sync(&depot->copies, slot->copied, err));
            it->read_began = ps_clock_seconds();
            depot->traffic.disk_bytes += image.bytes;
        }
        PS_TRY(issue_reads(depot, it, &image, slot->memory, err));
        if (depot->issued_to < image.span)
            return PS_OK;
        depot->issued_to = 0;
        depot->first_unread = (depot->first_unread + 1) % depot->n_items;
        depot->n_unread--;
        count_down(depot, it);
    }
    return PS_OK;
}

ps_status ps_depot_await_read(ps_depot *depot, uint32_t item, ps_error *err)
{
    PS_TRY(ps_depot_pump(depot, err));
    while (depot->items[item].n_pending) {
        void *done;
        PS_TRY(ps_reader_reap(depot->reader, &done, err));
        count_down(depot, done);
        PS_TRY(ps_depot_pump(depot, err));
    }
    return PS_OK;
}

/* By halves of the staging buffer, so that one is filled while the other crosses. */
static ps_status stage(ps_depot *depot, uint8_t *to, const uint8_t *from, size_t bytes,
                       ps_error *err)
{
    const size_t step = depot->config.rooms[PS_RAM].staging_bytes / PS_COUNT(depot->staging);
    for (size_t at = 0; at < bytes; at += step) {
        ps_depot_slot *half = &depot->staging[depot->n_staged++ % PS_COUNT(depot->staging)];
        const size_t piece = PS_MIN(step, bytes - at);
        PS_TRY(ps_milestones_sync(&depot->copies, half->copied, err));
        ps_staging_copy(&depot->stager, half->memory, from + at, piece);
        PS_TRY(depot->copies.api->copy(depot->link, PS_UPLOAD, to + at, half->memory, piece, err));
        PS_TRY(ps_milestones_mark(&depot->copies, err));
        half->copied = depot->copies.latest;
    }
    return PS_OK;
}

ps_status ps_depot_upload(ps_depot *depot, uint32_t item, ps_error *err)
{
    const ps_depot_config *config = &depot->config;
    const ps_image image = config->image(config->context, item);
    ps_depot_slot *from = ps_depot_slot_of(depot, item, PS_RAM);
    ps_depot_slot *to = ps_depot_slot_of(depot, item, PS_VRAM);
    /* Kernels may still be reading the slot's last item. */
    PS_TRY(ps_milestones_await(&depot->uses, depot->link, to->used, err));
    PS_TRY(ps_stopwatch_start(depot->watch, err));
    for (const ps_extent *e = image.extents; e < image.extents + image.n_extents; e++)
        PS_TRY(from->is_pinned
                   ? config->gpu->api->copy(depot->link, PS_UPLOAD, to->memory + e->at,
                                            from->memory + e->at, e->bytes, err)
                   : stage(depot, to->memory + e->at, from->memory + e->at, e->bytes, err));
    PS_TRY(ps_stopwatch_stop(depot->watch,
                             config->trace ? config->label(config->context, item) : NULL, err));
    PS_TRY(ps_milestones_mark(&depot->copies, err));
    to->copied = from->copied = depot->copies.latest;
    depot->traffic.link_bytes += image.bytes;
    return PS_OK;
}

/* Between transit slots, which hold nothing between turns. */
static ps_status time_copies(ps_depot *depot, size_t bytes, ps_event *began, ps_event *ended,
                             double *rate, ps_error *err)
{
    const ps_device_api *api = depot->config.gpu->api;
    const ps_depot_room *room = &depot->config.rooms[PS_RAM];
    const ps_depot_slot *to = depot->tiers[PS_VRAM].slots + depot->tiers[PS_VRAM].n_cached;
    const ps_depot_slot *from = depot->tiers[PS_RAM].slots + depot->tiers[PS_RAM].n_cached;
    const size_t piece = from->is_pinned ? room->transit_slot_bytes : room->staging_bytes / 2;
    const size_t n_copies = ps_div_up(bytes, piece);
    from = from->is_pinned ? from : depot->staging;
    for (int round = 0; round < 2; round++) { /* an idle link sleeps at its lowest speed */
        PS_TRY(api->record(depot->link, began, err));
        for (size_t i = 0; i < n_copies; i++)
            PS_TRY(api->copy(depot->link, PS_UPLOAD, to->memory, from->memory, piece, err));
        PS_TRY(api->record(depot->link, ended, err));
        PS_TRY(api->event_sync(ended, err));
    }
    double seconds;
    PS_TRY(api->event_seconds(began, ended, &seconds, err));
    *rate = (double)(n_copies * piece) / seconds;
    return PS_OK;
}

ps_status ps_depot_time_link(ps_depot *depot, size_t bytes, double *rate, ps_error *err)
{
    ps_device *gpu = depot->config.gpu;
    if (!depot->config.rooms[PS_VRAM].n_transit)
        return PS_OK;
    ps_event *began = NULL, *ended = NULL;
    ps_status status = gpu->api->event_create(gpu, &began, true, err);
    if (status == PS_OK)
        status = gpu->api->event_create(gpu, &ended, true, err);
    if (status == PS_OK)
        status = time_copies(depot, bytes, began, ended, rate, err);
    gpu->api->event_destroy(began);
    gpu->api->event_destroy(ended);
    return status;
}
