/* Memory, queues and events on the host. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/size.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"

typedef struct {
    ps_device base;
    const ps_cpu_kernels *kernels;
    ps_pool *pool;
    uint32_t n_threads;
} cpu_device;

struct ps_queue {
    const ps_cpu_kernels *kernels;
    ps_cpu_context context;
};

struct ps_event {
    double seconds;
};

static void close_device(ps_device *device)
{
    if (device)
        ps_pool_destroy(((cpu_device *)device)->pool);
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
    const size_t huge_page = 2 * PS_MIB;
    const bool is_large = bytes >= huge_page;
    if (posix_memalign(out, is_large ? huge_page : 256, bytes) != 0)
        return ps_fail(err, PS_NO_MEMORY, "out of memory: %s could not get %s of RAM", device->name,
                       ps_size_format(bytes).text);
    /* Only advice: weights read faster from huge pages. */
    if (is_large)
        madvise(*out, bytes, MADV_HUGEPAGE);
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
    const cpu_device *cpu = (const cpu_device *)device;
    return cpu->kernels->workspace_bytes(limits, cpu->n_threads);
}

static ps_status queue_create(ps_device *device, ps_queue **out, const ps_op_limits *limits,
                              void *workspace, ps_error *err)
{
    (void)limits;
    const cpu_device *cpu = (const cpu_device *)device;
    *out = calloc(1, sizeof **out);
    if (!*out)
        return ps_fail_memory(err, "a queue");
    **out = (ps_queue){cpu->kernels, {cpu->pool, cpu->n_threads, workspace}};
    return PS_OK;
}

static void queue_destroy(ps_queue *queue)
{
    free(queue);
}

static ps_status run(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)err;
    queue->kernels->run[op->kind](&queue->context, op);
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

ps_status ps_cpu_open_kernels(ps_device **out, uint32_t n_threads, const ps_cpu_kernels *kernels,
                              ps_error *err)
{
    *out = NULL;
    if (n_threads < 1 || n_threads > PS_CPU_MAX_THREADS)
        return ps_fail(err, PS_USAGE, "cannot use %u threads: ask for 1 to %d", n_threads,
                       PS_CPU_MAX_THREADS);
    cpu_device *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return ps_fail_memory(err, "the CPU device");
    *cpu = (cpu_device){
        .base = {.api = &api,
                 .is_host = true,
                 .ubatch_rows = PS_CPU_USUAL_ROWS,
                 .weight_alignment = 4},
        .kernels = kernels,
        .n_threads = n_threads,
    };
    snprintf(cpu->base.name, sizeof cpu->base.name, "CPU (%s, %u thread%s)", kernels->name,
             n_threads, n_threads == 1 ? "" : "s");

    const ps_status status = ps_pool_create(&cpu->pool, n_threads, err);
    if (status == PS_OK)
        *out = &cpu->base;
    else
        close_device(&cpu->base);
    return status;
}

void ps_cpu_list_workers(const ps_device *cpu, pthread_t *workers)
{
    ps_pool_list_workers(((const cpu_device *)cpu)->pool, workers);
}

bool ps_cpu_has_fma(const ps_device *cpu)
{
    return ((const cpu_device *)cpu)->kernels->has_fma;
}
