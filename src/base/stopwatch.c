#include "base/stopwatch.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/timer.h"

enum { N_LAPS = 256 }; /* far more than the host ever runs ahead of the device */

typedef struct {
    ps_timer timer;
    const char *label;
} lap;

struct ps_stopwatch {
    const ps_device_api *api;
    ps_queue *queue;
    ps_trace *trace;
    ps_track track;
    ps_event *origin;
    double origin_seconds; /* the host's time at `origin` */
    lap laps[N_LAPS];
    uint64_t n_stopped, n_reported;
};

static ps_status set_up(ps_stopwatch *watch, ps_device *device, ps_error *err)
{
    for (size_t i = 0; i < N_LAPS; i++)
        PS_TRY(ps_timer_open(&watch->laps[i].timer, device, err));
    PS_TRY(watch->api->event_create(device, &watch->origin, true, err));
    PS_TRY(watch->api->record(watch->queue, watch->origin, err));
    PS_TRY(watch->api->event_sync(watch->origin, err));
    watch->origin_seconds = ps_clock_seconds();
    return PS_OK;
}

ps_status ps_stopwatch_create(ps_stopwatch **out, ps_device *device, ps_queue *queue,
                              ps_trace *trace, ps_track track, ps_error *err)
{
    *out = NULL;
    if (!trace)
        return PS_OK;
    ps_stopwatch *watch = malloc(sizeof *watch);
    if (!watch)
        return ps_fail_memory(err, "the trace");
    *watch = (ps_stopwatch){.api = device->api, .queue = queue, .trace = trace, .track = track};
    const ps_status status = set_up(watch, device, err);
    if (status == PS_OK)
        *out = watch;
    else
        ps_stopwatch_destroy(watch);
    return status;
}

static ps_status report_oldest(ps_stopwatch *watch, ps_error *err)
{
    const lap *oldest = &watch->laps[watch->n_reported++ % N_LAPS];
    double begin;
    double length;
    PS_TRY(ps_timer_wait(&oldest->timer, &length, err));
    PS_TRY(watch->api->event_seconds(watch->origin, oldest->timer.began, &begin, err));
    begin += watch->origin_seconds;
    ps_trace_add(watch->trace, watch->track, oldest->label, begin, begin + length);
    return PS_OK;
}

void ps_stopwatch_destroy(ps_stopwatch *watch)
{
    if (!watch)
        return;
    ps_error ignored; /* a device that has failed has already said so to the pass */
    while (watch->n_reported < watch->n_stopped && report_oldest(watch, &ignored) == PS_OK)
        continue;
    for (size_t i = 0; i < N_LAPS; i++)
        ps_timer_close(&watch->laps[i].timer);
    watch->api->event_destroy(watch->origin);
    free(watch);
}

ps_status ps_stopwatch_start(ps_stopwatch *watch, ps_error *err)
{
    if (!watch)
        return PS_OK;
    if (watch->n_stopped - watch->n_reported == N_LAPS)
        PS_TRY(report_oldest(watch, err));
    return ps_timer_start(&watch->laps[watch->n_stopped % N_LAPS].timer, watch->queue, err);
}

ps_status ps_stopwatch_stop(ps_stopwatch *watch, const char *label, ps_error *err)
{
    if (!watch)
        return PS_OK;
    lap *current = &watch->laps[watch->n_stopped % N_LAPS];
    PS_TRY(ps_timer_stop(&current->timer, watch->queue, err));
    current->label = label;
    watch->n_stopped++;
    return PS_OK;
}
