/* What the disk stage and the upload stage share: a thread that takes transfers from a queue, and
 * fills a ring with them. */
#pragma once

#include <pthread.h>

#include "prefetch/image.h"
#include "prefetch/stream/ring.h"

/* One unit's way from where it is to where it is wanted. */
typedef struct {
    const ps_image *image;
    const char *label;
    uint32_t lane;
    const uint8_t *from;   /* its image in RAM; NULL for the disk */
    bool is_pinned;        /* `from` can be uploaded as it is */
    uint8_t *to;           /* a home to fill; NULL for a slot of the last ring */
    bool to_host;          /* it ends in RAM */
    uint8_t *home_to_fill; /* a home in RAM to fill on the way from the disk to a GPU, or NULL */
} ps_transfer;

/* Starts zeroed. */
typedef struct {
    ps_ring *ring; /* what the thread fills; its failure arrives through this too */

    ps_ring *queue; /* each slot holds a transfer */
    ps_transfer *transfers;
    ps_status (*serve)(void *context, ps_error *err);
    void *context;
    pthread_t thread;
    bool is_running;
} ps_stage_thread;

typedef struct {
    ps_ring_shape shape;
    void *memory;
    uint32_t max_requests; /* pushed and not yet taken from the ring */
} ps_stage_config;

/* Runs serve(context) on a new thread. It loops until a call fails, as all do after a stop. */
ps_status ps_stage_start(ps_stage_thread *stage, const ps_stage_config *config,
                         ps_status (*serve)(void *context, ps_error *err), void *context,
                         ps_error *err);
/* Makes the thread's next call on the queue or the ring fail. */
void ps_stage_stop(ps_stage_thread *stage);
/* Stops, waits for the thread, and frees. */
void ps_stage_finish(ps_stage_thread *stage);

ps_status ps_stage_push(ps_stage_thread *stage, const ps_transfer *transfer, ps_error *err);
/* For the thread itself. Without `wait`, transfer->image is NULL if there is none yet. */
ps_status ps_stage_pop(ps_stage_thread *stage, bool wait, ps_transfer *transfer, ps_error *err);
