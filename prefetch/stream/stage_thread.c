#include "prefetch/stream/stage_thread.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static void *run_thread(void *argument)
{
    ps_stage_thread *stage = argument;
    ps_error err;
    const ps_status status = stage->serve(stage->context, &err);
    ps_ring_stop(stage->ring, status, &err);
    return NULL;
}

ps_status ps_stage_start(ps_stage_thread *stage, const ps_stage_config *config,
                         ps_status (*serve)(void *context, ps_error *err), void *context,
                         ps_error *err)
{
    stage->transfers = calloc(config->max_requests, sizeof *stage->transfers);
    if (!stage->transfers)
        return ps_fail_memory(err, "the queue of requests");
    const ps_ring_shape queue = {{{sizeof *stage->transfers, config->max_requests}}, 1};
    PS_TRY(ps_ring_create(&stage->queue, &queue, stage->transfers, err));
    PS_TRY(ps_ring_create(&stage->ring, &config->shape, config->memory, err));

    stage->serve = serve;
    stage->context = context;
    const int error = pthread_create(&stage->thread, NULL, run_thread, stage);
    if (error)
        return ps_fail(err, PS_NO_MEMORY, "cannot start a prefetch thread: %s", strerror(error));
    stage->is_running = true;
    return PS_OK;
}

void ps_stage_stop(ps_stage_thread *stage)
{
    static const ps_error cause = {"prefetching was stopped"};
    ps_ring_stop(stage->ring, PS_INTERRUPTED, &cause);
    ps_ring_stop(stage->queue, PS_INTERRUPTED, &cause);
}

void ps_stage_finish(ps_stage_thread *stage)
{
    ps_stage_stop(stage);
    if (stage->is_running)
        pthread_join(stage->thread, NULL);
    ps_ring_destroy(stage->ring);
    ps_ring_destroy(stage->queue);
    free(stage->transfers);
}

ps_status ps_stage_push(ps_stage_thread *stage, const ps_transfer *transfer, ps_error *err)
{
    ps_slot *slot;
    PS_TRY(ps_ring_claim(stage->queue, 0, false, &slot, err));
    assert(slot); /* the caller keeps to max_requests */
    stage->transfers[slot->index] = *transfer;
    ps_ring_publish(stage->queue, slot);
    return PS_OK;
}

ps_status ps_stage_pop(ps_stage_thread *stage, bool wait, ps_transfer *transfer, ps_error *err)
{
    ps_slot *slot;
    PS_TRY(ps_ring_acquire(stage->queue, wait, &slot, err));
    *transfer = slot ? stage->transfers[slot->index] : (ps_transfer){0};
    if (slot)
        ps_ring_release(stage->queue, slot);
    return PS_OK;
}
