/* Puts a queue's work on a trace as the device timed it, without making the host wait for it.
 * With no trace the stopwatch is NULL, and every call does nothing. */
#pragma once

#include "base/device.h"
#include "base/trace.h"

typedef struct ps_stopwatch ps_stopwatch;

ps_status ps_stopwatch_create(ps_stopwatch **out, ps_device *device, ps_queue *queue,
                              ps_trace *trace, ps_track track, ps_error *err);
/* Waits for the laps still running and adds them to the trace. */
void ps_stopwatch_destroy(ps_stopwatch *watch);

ps_status ps_stopwatch_start(ps_stopwatch *watch, ps_error *err);
/* Borrows `label` for the stopwatch's life. */
ps_status ps_stopwatch_stop(ps_stopwatch *watch, const char *label, ps_error *err);
