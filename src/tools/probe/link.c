#include "tools/probe/link.h"

#include <math.h>

#include "base/median.h"
#include "base/size.h"

enum { SAMPLE_PIECES = 16, MAX_SHARED_PIECES = 256, N_HANDOVERS = 16 };

void ps_link_pin(ps_link_timings *link, ps_device *gpu)
{
    const ps_microbench *cpu = link->cpu;
    const size_t step = cpu->scale->piece_bytes;
    ps_error refusal;
    while (link->pinned_bytes + step <= cpu->pool_bytes &&
           gpu->api->pin(gpu, cpu->pool + link->pinned_bytes, step, &refusal) == PS_OK)
        link->pinned_bytes += step;
}

void ps_link_close(ps_link_timings *link, ps_device *gpu)
{
    ps_staging_close(&link->staging);
    for (size_t i = 0; i < PS_LINK_CHUNKS; i++)
        gpu->api->event_destroy(link->landed[i]);
    for (size_t at = 0; at < link->pinned_bytes; at += link->cpu->scale->piece_bytes)
        gpu->api->unpin(gpu, link->cpu->pool + at);
}

/* Queues timed copies of the pinned pieces in turn. Both pools hold the same kind of values, so
 * nothing is spoilt. */
static ps_status start_copies(ps_link_timings *link, size_t n_pieces, ps_error *err)
{
    ps_microbench *gpu = link->gpu;
    const size_t step = gpu->scale->piece_bytes;
    PS_TRY(ps_microbench_start(gpu, err));
    for (size_t i = 0; i < n_pieces; i++) {
        PS_TRY(gpu->device->api->copy(gpu->queue, PS_UPLOAD, gpu->pool,
                                      link->cpu->pool + link->next, step, err));
        link->next = (link->next + step) % link->pinned_bytes;
    }
    return ps_microbench_stop(gpu, err);
}

/* An idle link sleeps at its lowest speed. So the first turn only wakes it, and the slot is read
 * with copies under way. */
static ps_status time_pinned(ps_link_timings *link, double *rate, ps_error *err)
{
    double seconds;
    for (int turn = 0; turn < 2; turn++) {
        PS_TRY(start_copies(link, SAMPLE_PIECES, err));
        if (link->root)
            ps_pcie_slot_watch(&link->slot, link->root, link->gpu->device->bus_id);
        PS_TRY(ps_microbench_wait(link->gpu, &seconds, err));
    }
    *rate = SAMPLE_PIECES * (double)link->gpu->scale->piece_bytes / seconds;
    return PS_OK;
}

/* As the streamer sends a home that is not pinned: each chunk is copied to pinned memory
 * while the chunks before it go up. */
static ps_status time_staged(ps_link_timings *link, double *rate, ps_error *err)
{
    ps_microbench *gpu = link->gpu;
    const ps_device_api *api = gpu->device->api;
    const size_t piece_bytes = gpu->scale->piece_bytes, step = piece_bytes / PS_LINK_CHUNKS;
    const size_t n_chunks = (size_t)SAMPLE_PIECES * PS_LINK_CHUNKS;
    const size_t n_sources = (link->cpu->pool_bytes - piece_bytes) / step;
    for (size_t i = 0; i < PS_LINK_CHUNKS; i++)
        if (!link->landed[i])
            PS_TRY(api->event_create(gpu->device, &link->landed[i], false, err));

    PS_TRY(ps_microbench_start(gpu, err));
    for (size_t i = 0; i < n_chunks; i++) {
        uint8_t *chunk = link->cpu->pool + i % PS_LINK_CHUNKS * step;
        ps_event *landed = link->landed[i % PS_LINK_CHUNKS];
        if (i >= PS_LINK_CHUNKS)
            PS_TRY(api->event_sync(landed, err));
        ps_staging_copy(&link->staging, chunk,
                        link->cpu->pool + piece_bytes + (link->next / step + i) % n_sources * step,
                        step);
        PS_TRY(api->copy(gpu->queue, PS_UPLOAD, gpu->pool, chunk, step, err));
        PS_TRY(api->record(gpu->queue, landed, err));
    }
    double seconds;
    PS_TRY(ps_microbench_stop(gpu, err));
    PS_TRY(ps_microbench_wait(gpu, &seconds, err));
    *rate = (double)(n_chunks * step) / seconds;
    return PS_OK;
}

/* The link gets as much as it carries, alone, in the time that the CPU takes alone. */
static ps_status time_shared(ps_link_timings *link, ps_ffn_sample reading, double link_rate,
                             double *rate, ps_error *err)
{
    const double piece_bytes = (double)link->gpu->scale->piece_bytes;
    const double cpu_bytes =
        reading.n_units *
        (double)ps_microbench_ffn_size(link->cpu, reading.type, reading.n_parts).bytes;
    double computing, copying;
    PS_TRY(ps_microbench_time_ffns(link->cpu, reading, &computing, err));
    const double n_pieces = fmin(ceil(computing * link_rate / piece_bytes), MAX_SHARED_PIECES);

    /* Half the pool away from the CPU, or one would find in the cache what the other had read. */
    link->next = (link->cpu->next + link->cpu->pool_bytes / 2) / (size_t)piece_bytes *
                 (size_t)piece_bytes % link->pinned_bytes;
    PS_TRY(start_copies(link, (size_t)n_pieces, err));
    PS_TRY(ps_microbench_time_ffns(link->cpu, reading, &computing, err));
    PS_TRY(ps_microbench_wait(link->gpu, &copying, err));
    *rate = (cpu_bytes + n_pieces * piece_bytes) / fmax(computing, copying);
    return PS_OK;
}

/* A few values go up and come back, and the host sleeps until they have. */
static ps_status time_handover(ps_link_timings *link, double *seconds, ps_error *err)
{
    ps_microbench *gpu = link->gpu;
    const ps_device_api *api = gpu->device->api;
    const size_t bytes = PS_WIDTH_STEP * sizeof(float);
    PS_TRY(ps_microbench_start(gpu, err));
    for (int i = 0; i < N_HANDOVERS; i++) {
        PS_TRY(api->copy(gpu->queue, PS_UPLOAD_URGENT, gpu->pool, link->cpu->pool, bytes, err));
        PS_TRY(api->copy(gpu->queue, PS_DOWNLOAD, link->cpu->pool, gpu->pool, bytes, err));
        PS_TRY(api->record(gpu->queue, link->landed[0], err));
        PS_TRY(api->event_sync(link->landed[0], err));
    }
    PS_TRY(ps_microbench_stop(gpu, err));
    PS_TRY(ps_microbench_wait(gpu, seconds, err));
    *seconds /= N_HANDOVERS;
    return PS_OK;
}

ps_status ps_link_time(ps_link_timings *link, ps_ffn_sample reading, uint32_t round, ps_error *err)
{
    PS_TRY(time_pinned(link, &link->pinned[round], err));
    PS_TRY(time_staged(link, &link->staged[round], err));
    PS_TRY(time_shared(link, reading, link->pinned[round], &link->shared[round], err));
    return time_handover(link, &link->handover[round], err);
}

ps_link_rates ps_link_fit(ps_link_timings *link)
{
    const uint32_t n_rounds = link->gpu->scale->n_rounds;
    return (ps_link_rates){
        .link_rate = ps_median(link->pinned, n_rounds),
        .staging_rate = ps_median(link->staged, n_rounds),
        .shared_rate = ps_median(link->shared, n_rounds),
        .handover_seconds = ps_median(link->handover, n_rounds),
    };
}
