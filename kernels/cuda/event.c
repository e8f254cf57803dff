/* Events, and waiting for them on the host. */
#include <stdlib.h>

#include "base/clock.h"
#include "kernels/cuda/backend.h"

/* A thread that sleeps wakes some tens of microseconds late, and an MoE model waits once in every
 * layer. After this long, that delay is under 1% of the wait. */
static const double polling_seconds = 5e-3;

ps_status ps_cuda_event_create(ps_device *device, ps_event **out, bool timed, ps_error *err)
{
    *out = NULL;
    PS_TRY(ps_cuda_select(device, err));
    ps_event *event = calloc(1, sizeof *event);
    if (!event)
        return ps_fail_memory(err, "a GPU event");
    event->device = device;

    /* Without cudaEventBlockingSync a waiting thread spins on a core that the CPU's work needs. */
    const unsigned flags = cudaEventBlockingSync | (timed ? 0 : cudaEventDisableTiming);
    const ps_status status =
        ps_cuda_check(cudaEventCreateWithFlags(&event->event, flags), "creating an event", err);
    if (status == PS_OK)
        *out = event;
    else
        free(event);
    return status;
}

void ps_cuda_event_destroy(ps_event *event)
{
    ps_error ignored;
    if (!event)
        return;
    (void)ps_cuda_select(event->device, &ignored);
    (void)ps_cuda_check(cudaEventDestroy(event->event), "destroying an event", &ignored);
    free(event);
}

ps_status ps_cuda_event_sync(ps_event *event, ps_error *err)
{
    PS_TRY(ps_cuda_select(event->device, err));
    /* A thread that only feeds the link has more copies queued, so it may wake late. */
    cudaError_t code = cudaErrorNotReady;
    const double deadline = ps_clock_seconds() + polling_seconds;
    while (event->is_polled && code == cudaErrorNotReady && ps_clock_seconds() < deadline)
        code = cudaEventQuery(event->event);
    if (code == cudaErrorNotReady)
        code = cudaEventSynchronize(event->event);
    return ps_cuda_check(code, "running its work", err);
}

ps_status ps_cuda_event_seconds(ps_event *from, ps_event *to, double *seconds, ps_error *err)
{
    float milliseconds = 0;
    PS_TRY(ps_cuda_select(from->device, err));
    PS_TRY(ps_cuda_check(cudaEventElapsedTime(&milliseconds, from->event, to->event),
                         "timing its work", err));
    *seconds = milliseconds / 1e3;
    return PS_OK;
}
