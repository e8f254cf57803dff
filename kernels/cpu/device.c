/* Memory, queues and events on the host. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/size.h"
#include "kernels/cpu/cpu.h"
#include "kernels/ref/ref.h"

struct ps_queue {
    void *workspace;
};

struct ps_event {
    double seconds;
};

static void close_device(ps_device *device)
{
    free(device);
}

static ps_status free_bytes(ps_device *device, size_t *bytes, ps_error *err)
{
    *bytes = 0;
    return ps_fail(err, PS_UNSUPPORTED, "%s has no memory of its own", device->name);
}

static ps_status memory_alloc(ps_device *device, void **out, size_t bytes, ps_error *err)
{
    *out = NULL;
    if (posix_memalign(out, 256, bytes) != 0)
        return ps_fail(err, PS_NO_MEMORY, "out of memory: %s could not get %s of RAM", device->name,
                       ps_size_format(bytes).text);
    return PS_OK;
}

static void memory_free(ps_device *device, void *memory)
{
    (void)device;
    free(memory);
}

static ps_status pin(ps_device *device, void *host, size_t bytes, ps_error *err)
{
    (void)device, (void)host, (void)bytes, (void)err;
    return PS_OK;
}

static void unpin(ps_device *device, void *host)
{
    (void)device, (void)host;
}

static size_t workspace_bytes(const ps_device *device, const ps_op_limits *limits)
{
    (void)device, (void)limits;
    return 256;
}

static ps_status queue_create(ps_device *device, ps_queue **out, const ps_op_limits *limits,
                              void *workspace, ps_error *err)
{
    (void)device, (void)limits;
    *out = calloc(1, sizeof **out);
    if (!*out)
        return ps_fail_memory(err, "a queue");
    (*out)->workspace = workspace;
    return PS_OK;
}

static void queue_destroy(ps_queue *queue)
{
    free(queue);
}

static ps_status run(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)err;
    ps_ref_run(op);
    return PS_OK;
}

static ps_status copy(ps_queue *queue, ps_copy_kind kind, void *to, const void *from, size_t bytes,
                      ps_error *err)
{
    (void)queue, (void)kind, (void)err;
    memcpy(to, from, bytes);
    return PS_OK;
}

static ps_status event_create(ps_device *device, ps_event **out, bool timed, ps_error *err)
{
    (void)device, (void)timed;
    *out = calloc(1, sizeof **out);
    return *out ? PS_OK : ps_fail_memory(err, "an event");
}

static void event_destroy(ps_event *event)
{
    free(event);
}

static ps_status record(ps_queue *queue, ps_event *event, ps_error *err)
{
    (void)queue, (void)err;
    event->seconds = ps_clock_seconds();
    return PS_OK;
}

/* Work is over before it can be recorded, so there is never anything to wait for. */
static ps_status event_sync(ps_event *event, ps_error *err)
{
    (void)event, (void)err;
    return PS_OK;
}

static ps_status queue_wait(ps_queue *queue, ps_event *event, ps_error *err)
{
    (void)queue;
    return event_sync(event, err);
}

static ps_status event_seconds(ps_event *from, ps_event *to, double *seconds, ps_error *err)
{
    (void)err;
    *seconds = to->seconds - from->seconds;
    return PS_OK;
}

static const ps_device_api api = {
    .close = close_device,
    .free_bytes = free_bytes,
    .memory_alloc = memory_alloc,
    .memory_free = memory_free,
    .pin = pin,
    .unpin = unpin,
    .workspace_bytes = workspace_bytes,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .run = run,
    .copy = copy,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .record = record,
    .wait = queue_wait,
    .event_sync = event_sync,
    .event_seconds = event_seconds,
};

ps_status ps_cpu_open(ps_device **out, uint32_t n_threads, const char *isa, ps_error *err)
{
    (void)n_threads, (void)isa;
    *out = calloc(1, sizeof **out);
    if (!*out)
        return ps_fail_memory(err, "the CPU device");
    **out = (ps_device){.api = &api,
                        .name = "CPU (reference, 1 thread)",
                        .is_host = true,
                        .tile_rows = 128,
                        .weight_alignment = 4};
    return PS_OK;
}
