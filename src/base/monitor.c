#include "base/monitor.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/spelling.h"

void ps_monitor_notice(const ps_monitor *monitor, const char *format, ...)
{
    if (!monitor || !monitor->notice)
        return;
    char text[1280];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    ps_spelling_apply(text, sizeof text);
    ps_text_defuse(text);
    monitor->notice(monitor->context, text);
}

ps_status ps_monitor_progress(const ps_monitor *monitor, ps_progress progress, ps_error *err)
{
    if (!monitor || !monitor->progress || monitor->progress(monitor->context, &progress))
        return PS_OK;
    return ps_fail(err, PS_INTERRUPTED, "interrupted");
}
