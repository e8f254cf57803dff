#include "tools/probe/link.h"

#include <math.h>

#include "base/median.h"

enum { SAMPLE_PIECES = 16, MAX_SHARED_PIECES = 256, N_HANDOVERS = 16 };

void ps_link_timings_pin(ps_link_timings *t, ps_device *gpu)
{
    const ps_microbench *cpu = t->cpu;
    const size_t step = cpu->scale->piece_bytes;
    ps_error refusal;
    while (t->pinned_bytes + step <= cpu->pool_bytes &&
           gpu->api->pin(gpu, cpu->pool + t->pinned_bytes, step, &refusal) == PS_OK)
        t->pinned_bytes += step;
}

ps_status ps_link_timings_open(ps_link_timings *t, ps_error *err)
{
    PS_TRY(ps_link_open(&t->link, t->gpu->device, t->gpu->queue, err));
    t->chunks = (ps_link_chunks){t->cpu->pool, t->cpu->scale->piece_bytes / PS_MOST_CHUNKS,
                                 .n_chunks = PS_MOST_CHUNKS};
    return ps_link_chunks_open(&t->link, &t->chunks, err);
}

void ps_link_timings_close(ps_link_timings *t, ps_device *gpu)
{
    ps_link_chunks_close(&t->link, &t->chunks);
    ps_link_close(&t->link);
    for (size_t at = 0; at < t->pinned_bytes; at += t->cpu->scale->piece_bytes)
        gpu->api->unpin(gpu, t->cpu->pool + at);
}

/* Queues timed copies of the pinned pieces in turn. Both pools hold the same kind of values, so
 * nothing is spoilt. */
static ps_status start_copies(ps_link_timings *t, size_t n_pieces, ps_error *err)
{
    const size_t piece_bytes = t->gpu->scale->piece_bytes;
    const ps_link_sample sample = {
        .queue = t->gpu->queue,
        .to = t->gpu->pool,
        .from = t->cpu->pool,
        .piece_bytes = piece_bytes,
        .n_pieces = n_pieces,
        .n_sources = t->pinned_bytes / piece_bytes,
        .first_source = t->next_piece,
    };
    t->next_piece = (t->next_piece + n_pieces) % sample.n_sources;
    return ps_link_start_timing(&t->link, &sample, err);
}

/* An idle link sleeps at its lowest speed. So the first turn only wakes it, and the slot is read
 * with copies under way. */
static ps_status time_pinned(ps_link_timings *t, double *rate, ps_error *err)
{
    double seconds;
    for (int turn = 0; turn < 2; turn++) {
        PS_TRY(start_copies(t, SAMPLE_PIECES, err));
        if (t->root)
            ps_pcie_slot_watch(&t->slot, t->root, t->gpu->device->bus_id);
        PS_TRY(ps_link_finish_timing(&t->link, &seconds, err));
    }
    *rate = SAMPLE_PIECES * (double)t->gpu->scale->piece_bytes / seconds;
    return PS_OK;
}

/* As the streamer sends a home that is not pinned: each chunk is copied to pinned memory
 * while the chunks before it go up. */
static ps_status time_staged(ps_link_timings *t, double *rate, ps_error *err)
{
    const size_t piece_bytes = t->gpu->scale->piece_bytes;
    const ps_link_sample sample = {
        .queue = t->gpu->queue,
        .to = t->gpu->pool,
        .from = t->cpu->pool + piece_bytes,
        .piece_bytes = t->chunks.chunk_bytes,
        .n_pieces = (size_t)SAMPLE_PIECES * PS_MOST_CHUNKS,
        .n_sources = (t->cpu->pool_bytes - piece_bytes) / t->chunks.chunk_bytes,
        .first_source = t->next_piece * PS_MOST_CHUNKS,
        .chunks = &t->chunks,
    };
    return ps_link_time(&t->link, &sample, rate, err);
}

/* The link gets as much as it carries, alone, in the time that the CPU takes alone. */
static ps_status time_shared(ps_link_timings *t, ps_ffn_sample reading, double link_rate,
                             double *rate, ps_error *err)
{
    const double piece_bytes = (double)t->gpu->scale->piece_bytes;
    const double cpu_bytes =
        reading.n_units *
        (double)ps_microbench_ffn_size(t->cpu, reading.type, reading.n_parts).bytes;
    double computing, copying;
    PS_TRY(ps_microbench_time_ffns(t->cpu, reading, &computing, err));
    const double n_pieces = fmin(ceil(computing * link_rate / piece_bytes), MAX_SHARED_PIECES);

    /* Half the pool away from the CPU, or one would find in the cache what the other had read. */
    t->next_piece = (t->cpu->next + t->cpu->pool_bytes / 2) / (size_t)piece_bytes;
    PS_TRY(start_copies(t, (size_t)n_pieces, err));
    PS_TRY(ps_microbench_time_ffns(t->cpu, reading, &computing, err));
    PS_TRY(ps_link_finish_timing(&t->link, &copying, err));
    *rate = (cpu_bytes + n_pieces * piece_bytes) / fmax(computing, copying);
    return PS_OK;
}

/* A few values go up and come back, and the host sleeps until they have. */
static ps_status time_handover(ps_link_timings *t, double *seconds, ps_error *err)
{
    ps_microbench *gpu = t->gpu;
    const size_t bytes = PS_WIDTH_STEP * sizeof(float);
    PS_TRY(ps_timer_start(&gpu->timer, gpu->queue, err));
    for (int i = 0; i < N_HANDOVERS; i++) {
        PS_TRY(ps_link_copy(&t->link, PS_VRAM, t->cpu->pool, gpu->pool, bytes, err));
        PS_TRY(ps_link_copy(&t->link, PS_RAM, t->cpu->pool, gpu->pool, bytes, err));
        PS_TRY(ps_link_wait(&t->link, err));
    }
    PS_TRY(ps_timer_stop(&gpu->timer, gpu->queue, err));
    PS_TRY(ps_timer_wait(&gpu->timer, seconds, err));
    *seconds /= N_HANDOVERS;
    return PS_OK;
}

ps_status ps_link_timings_take(ps_link_timings *t, ps_ffn_sample reading, uint32_t round,
                               ps_error *err)
{
    PS_TRY(time_pinned(t, &t->pinned[round], err));
    PS_TRY(time_staged(t, &t->staged[round], err));
    PS_TRY(time_shared(t, reading, t->pinned[round], &t->shared[round], err));
    return time_handover(t, &t->handover[round], err);
}

ps_link_rates ps_link_timings_fit(ps_link_timings *t)
{
    const uint32_t n_rounds = t->gpu->scale->n_rounds;
    return (ps_link_rates){
        .link_rate = ps_median(t->pinned, n_rounds),
        .staging_rate = ps_median(t->staged, n_rounds),
        .shared_rate = ps_median(t->shared, n_rounds),
        .handover_seconds = ps_median(t->handover, n_rounds),
    };
}
