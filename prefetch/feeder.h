/* The second hop: fills a ring in VRAM over the link, on a queue of its own.
 *
 * The host only issues work, so the ring's states run ahead of the GPU. Two events a slot keep
 * the GPU itself in order:
 *
 *     copy queue      wait(freed)  copies  record(filled)
 *     compute queue                        wait(filled)  kernels  record(freed)
 */
#pragma once

#include "base/device.h"
#include "base/trace.h"
#include "prefetch/hop.h"

typedef struct ps_feeder ps_feeder;

/* `staging` is the first hop's ring, of this shape: requests that are not pinned come from it. */
ps_status ps_feeder_create(ps_feeder **out, const ps_hop_config *config, ps_device *device,
                           ps_ring *staging, const ps_ring_shape *staging_shape, ps_trace *trace,
                           ps_error *err);
/* Stop the first hop before this, or the feeder may be waiting for it. */
void ps_feeder_destroy(ps_feeder *feeder);

ps_hop *ps_feeder_hop(ps_feeder *feeder);

/* These bracket the work on `queue` that reads a slot: after acquiring it, before releasing it. */
ps_status ps_feeder_begin_use(ps_feeder *feeder, const ps_slot *slot, ps_queue *queue,
                              ps_error *err);
ps_status ps_feeder_end_use(ps_feeder *feeder, const ps_slot *slot, ps_queue *queue, ps_error *err);

/* With no slot in use: waits for `queue`, and makes the copies of later requests follow its work so
 * far, whatever memory that used. */
ps_status ps_feeder_fence(ps_feeder *feeder, ps_queue *queue, ps_error *err);
