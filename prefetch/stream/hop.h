/* One hop on the way of the data: a thread that serves a queue of requests into a ring. */
#pragma once

#include <pthread.h>

#include "prefetch/image.h"
#include "prefetch/stream/ring.h"

/* One unit's journey. */
typedef struct {
    const ps_image *image;
    const char *label;
    uint32_t lane;
    const uint8_t *from; /* its image in RAM; NULL for the disk */
    bool is_pinned;      /* `from` can be uploaded as it is */
    uint8_t *to;         /* a home to fill; NULL for a slot of the last ring */
    bool to_host;        /* the journey ends in RAM */
    uint8_t *stopover;   /* a home in RAM to fill on the way from the disk to a GPU, or NULL */
} ps_request;

/* Starts zeroed. */
typedef struct {
    ps_ring *ring; /* what the hop fills; its failure arrives through this too */

    ps_ring *queue; /* each slot holds a request */
    ps_request *requests;
    ps_status (*serve)(void *context, ps_error *err);
    void *context;
    pthread_t thread;
    bool is_running;
} ps_hop;

typedef struct {
    ps_ring_shape shape;
    void *memory;
    uint32_t max_requests; /* pushed and not yet taken from the ring */
} ps_hop_config;

/* Runs serve(context) on a new thread. It loops until a call fails, as all do after a stop. */
ps_status ps_hop_start(ps_hop *hop, const ps_hop_config *config,
                       ps_status (*serve)(void *context, ps_error *err), void *context,
                       ps_error *err);
/* Makes the thread's next call on the queue or the ring fail. */
void ps_hop_stop(ps_hop *hop);
/* Stops, waits for the thread, and frees. */
void ps_hop_finish(ps_hop *hop);

ps_status ps_hop_push(ps_hop *hop, const ps_request *request, ps_error *err);
/* For the hop's own thread. Without `wait`, request->image is NULL if there is none yet. */
ps_status ps_hop_pop(ps_hop *hop, bool wait, ps_request *request, ps_error *err);
