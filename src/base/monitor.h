/* Callbacks by which long work reports notices and progress. Only the command line prints. */
#pragma once

#include "base/error.h"

typedef penstock_progress ps_progress;
/* Called only on the thread that was handed the monitor. A NULL monitor is silent. */
typedef penstock_monitor ps_monitor;

/* One line that the user should see: a choice made for them, or a fallback. */
void ps_monitor_notice(const ps_monitor *monitor, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Cheap enough to call often. PS_INTERRUPTED once the user has asked to stop. */
ps_status ps_monitor_progress(const ps_monitor *monitor, ps_progress progress, ps_error *err);
