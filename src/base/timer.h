/* Times a stretch of a queue's work on the device's own clock. */
#pragma once

#include "base/device.h"

/* Starts zeroed, and can be closed whether or not it opened. */
typedef struct {
    const ps_device *device;
    ps_event *began, *ended;
} ps_timer;

static inline ps_status ps_timer_open(ps_timer *timer, ps_device *device, ps_error *err)
{
    timer->device = device;
    PS_TRY(device->api->event_create(device, &timer->began, true, err));
    return device->api->event_create(device, &timer->ended, true, err);
}

static inline void ps_timer_close(ps_timer *timer)
{
    if (!timer->device)
        return;
    timer->device->api->event_destroy(timer->began);
    timer->device->api->event_destroy(timer->ended);
}

static inline ps_status ps_timer_start(const ps_timer *timer, ps_queue *queue, ps_error *err)
{
    return timer->device->api->record(queue, timer->began, err);
}

static inline ps_status ps_timer_stop(const ps_timer *timer, ps_queue *queue, ps_error *err)
{
    return timer->device->api->record(queue, timer->ended, err);
}

/* Waits for the work before the stop. The time is never zero, so that a coarse clock cannot give an
 * infinite rate. */
static inline ps_status ps_timer_wait(const ps_timer *timer, double *seconds, ps_error *err)
{
    PS_TRY(timer->device->api->event_sync(timer->ended, err));
    PS_TRY(timer->device->api->event_seconds(timer->began, timer->ended, seconds, err));
    *seconds = *seconds > 0 ? *seconds : 1e-9;
    return PS_OK;
}
