/* The second stage of streaming: fills a ring in VRAM over the link, on a queue of its own.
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
#include "prefetch/stream/stage_thread.h"

typedef struct ps_upload_stage ps_upload_stage;

/* `staging` is the disk stage's ring, of this shape: transfers that are not pinned come from it. */
ps_status ps_upload_stage_create(ps_upload_stage **out, const ps_stage_config *config,
                                 ps_device *device, ps_ring *staging,
                                 const ps_ring_shape *staging_shape, ps_trace *trace,
                                 ps_error *err);
/* Stop the disk stage before this, or the upload stage may be waiting for it. */
void ps_upload_stage_destroy(ps_upload_stage *stage);

ps_stage_thread *ps_upload_stage_thread(ps_upload_stage *stage);

/* These bracket the work on `queue` that reads a slot: after acquiring it, before releasing it. */
ps_status ps_upload_stage_begin_use(ps_upload_stage *stage, const ps_slot *slot, ps_queue *queue,
                                    ps_error *err);
ps_status ps_upload_stage_end_use(ps_upload_stage *stage, const ps_slot *slot, ps_queue *queue,
                                  ps_error *err);

/* With no slot in use: waits for `queue`, and makes the copies of later transfers follow its work
 * so far, whatever memory that used. */
ps_status ps_upload_stage_fence(ps_upload_stage *stage, ps_queue *queue, ps_error *err);
