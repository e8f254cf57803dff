/* Numbered points in a queue's work, for any number of waiters, on a few events.
 *
 * A queue runs in order, so waiting for a later point serves for an earlier one. That is what
 * happens to a point whose event has been used again. Point 0 is before all work. */
#pragma once

#include "base/device.h"

enum { PS_MILESTONE_EVENTS = 128 };

/* Starts zeroed. */
typedef struct {
    const ps_device_api *api;
    ps_queue *queue; /* borrowed */
    ps_event *events[PS_MILESTONE_EVENTS];
    uint64_t latest;
    uint64_t awaited; /* by the one other queue that waits for them */
    uint64_t passed;  /* as far as the host knows */
} ps_milestones;

ps_status ps_milestones_open(ps_milestones *m, ps_device *device, ps_queue *queue, ps_error *err);
void ps_milestones_close(ps_milestones *m);

/* Makes the queue's work so far the point m->latest. */
ps_status ps_milestones_mark(ps_milestones *m, ps_error *err);
/* The later work of `other`, which is always the same queue, waits for the point. */
ps_status ps_milestones_await(ps_milestones *m, ps_queue *other, uint64_t point, ps_error *err);
/* The calling thread does. */
ps_status ps_milestones_sync(ps_milestones *m, uint64_t point, ps_error *err);
