#include "base/trace.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/save.h"

static const char *const track_names[PS_TRACKS] = {"disk", "link", "compute", "offloaded"};

struct ps_trace {
    FILE *file;
    const char *path;
    pthread_mutex_t lock;
    double origin;
    double last_end[PS_TRACKS];
};

static ps_status fail_write(const char *path, ps_error *err)
{
    return ps_fail(err, PS_IO, "cannot write the trace %s: %s", path, strerror(errno));
}

ps_status ps_trace_open(ps_trace **out, const char *path, const char *device_name, ps_error *err)
{
    *out = NULL;
    ps_trace *trace = malloc(sizeof *trace);
    if (!trace)
        return ps_fail_memory(err, "the trace");
    *trace =
        (ps_trace){ps_save_open(path), path, PTHREAD_MUTEX_INITIALIZER, ps_clock_seconds(), {0}};
    if (!trace->file) {
        const ps_status status = fail_write(path, err);
        free(trace);
        return status;
    }
    fprintf(trace->file,
            "{\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\","
            "\"args\":{\"name\":\"penstock on %s\"}}",
            device_name);
    for (int track = 0; track < PS_TRACKS; track++)
        fprintf(trace->file,
                ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\","
                "\"args\":{\"name\":\"%s\"}}",
                track + 1, track_names[track]);
    *out = trace;
    return PS_OK;
}

ps_status ps_trace_close(ps_trace *trace, ps_error *err)
{
    if (!trace)
        return PS_OK;
    fputs("\n]}\n", trace->file);
    const bool failed = ferror(trace->file);
    const bool is_lost = ps_save_descriptor(trace->path) < 0 &&
                         !ps_path_leads_to_fd(trace->path, fileno(trace->file));
    ps_status status = fclose(trace->file) || failed ? fail_write(trace->path, err) : PS_OK;
    if (status == PS_OK && is_lost)
        status = ps_fail(err, PS_IO, "the trace %s was replaced, moved or deleted during the run",
                         trace->path);
    free(trace);
    return status;
}

void ps_trace_add(ps_trace *trace, ps_track track, const char *label, double begin, double end)
{
    if (!trace)
        return;
    pthread_mutex_lock(&trace->lock);
    /* Whole nanoseconds, so that rounding cannot make neighbours overlap. */
    const double begin_ns = fmax(round((begin - trace->origin) * 1e9), trace->last_end[track]);
    const double end_ns = fmax(round((end - trace->origin) * 1e9), begin_ns);
    trace->last_end[track] = end_ns;
    fprintf(trace->file,
            ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"cat\":\"%s\",\"name\":\"%s\","
            "\"ts\":%.3f,\"dur\":%.3f}",
            track + 1, track_names[track], label, begin_ns / 1e3, (end_ns - begin_ns) / 1e3);
    pthread_mutex_unlock(&trace->lock);
}
