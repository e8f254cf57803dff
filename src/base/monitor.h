/* Callbacks by which long work reports notices and progress. Only the command line prints. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    const char *what; /* such as "loading" or a file's name */
    uint64_t done;
    uint64_t total; /* done == total ends the task */
    bool in_bytes;
} ps_progress;

/* Called only on the thread that was handed the monitor. A NULL monitor is silent. */
typedef struct {
    void (*notice)(void *context, const char *text);
    bool (*progress)(void *context, const ps_progress *progress); /* false: stop the work */
    void *context;
} ps_monitor;

/* One line that the user should see: a choice made for them, or a fallback. */
void ps_monitor_notice(const ps_monitor *monitor, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Cheap enough to call often. PS_INTERRUPTED once the user has asked to stop. */
ps_status ps_monitor_progress(const ps_monitor *monitor, ps_progress progress, ps_error *err);
