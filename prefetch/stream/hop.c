#include "prefetch/stream/hop.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static void *run_thread(void *argument)
{
    ps_hop *hop = argument;
    ps_error err;
    const ps_status status = hop->serve(hop->context, &err);
    ps_ring_stop(hop->ring, status, &err);
    return NULL;
}

ps_status ps_hop_start(ps_hop *hop, const ps_hop_config *config,
                       ps_status (*serve)(void *context, ps_error *err), void *context,
                       ps_error *err)
{
    hop->requests = calloc(config->max_requests, sizeof *hop->requests);
    if (!hop->requests)
        return ps_fail_memory(err, "the queue of requests");
    const ps_ring_shape queue = {{{sizeof *hop->requests, config->max_requests}}, 1};
    PS_TRY(ps_ring_create(&hop->queue, &queue, hop->requests, err));
    PS_TRY(ps_ring_create(&hop->ring, &config->shape, config->memory, err));

    hop->serve = serve;
    hop->context = context;
    const int error = pthread_create(&hop->thread, NULL, run_thread, hop);
    if (error)
        return ps_fail(err, PS_NO_MEMORY, "cannot start a prefetch thread: %s", strerror(error));
    hop->is_running = true;
    return PS_OK;
}

void ps_hop_stop(ps_hop *hop)
{
    static const ps_error cause = {"prefetching was stopped"};
    ps_ring_stop(hop->ring, PS_INTERRUPTED, &cause);
    ps_ring_stop(hop->queue, PS_INTERRUPTED, &cause);
}

void ps_hop_finish(ps_hop *hop)
{
    ps_hop_stop(hop);
    if (hop->is_running)
        pthread_join(hop->thread, NULL);
    ps_ring_destroy(hop->ring);
    ps_ring_destroy(hop->queue);
    free(hop->requests);
}

ps_status ps_hop_push(ps_hop *hop, const ps_request *request, ps_error *err)
{
    ps_slot *slot;
    PS_TRY(ps_ring_claim(hop->queue, 0, false, &slot, err));
    assert(slot); /* the caller keeps to max_requests */
    hop->requests[slot->index] = *request;
    ps_ring_publish(hop->queue, slot);
    return PS_OK;
}

ps_status ps_hop_pop(ps_hop *hop, bool wait, ps_request *request, ps_error *err)
{
    ps_slot *slot;
    PS_TRY(ps_ring_acquire(hop->queue, wait, &slot, err));
    *request = slot ? hop->requests[slot->index] : (ps_request){0};
    if (slot)
        ps_ring_release(hop->queue, slot);
    return PS_OK;
}
