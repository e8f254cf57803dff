/* The CUDA runtime's streams and events, and the mutations that drop waits. */
#include <cinttypes>
#include <cstdio>
#include <unistd.h>
#include <utility>

#include "fault.h"
#include "gpu.h"

using namespace ps_emu;

struct CUevent_st {
    bool timed = false;
    bool recorded = false;
    bool polled = false; /* since the latest record */
    Moment moment;       /* of the latest record; before any, one that has always come */
};

namespace
{

CUevent_st &live(const LockedGpu &gpu, cudaEvent_t event, const char *call)
{
    if (!gpu->events.count(event))
        fault("%s on an event that does not exist", call);
    return *event;
}

bool drops_wait(const LockedGpu &gpu, const Stream &stream)
{
    if (stream.role != settings().drop_wait)
        return false;
    if (settings().dropped_wait == 0)
        return true;
    if (++gpu->n_droppable_waits != settings().dropped_wait)
        return false;
    fprintf(stderr, "emulator: PENSTOCK_EMU_DROP_WAIT fired at wait %" PRIu64 "\n",
            gpu->n_droppable_waits);
    return true;
}

bool drops_sync()
{
    return settings().drop_sync != Caller::none &&
           settings().drop_sync == (gettid() == getpid() ? Caller::main : Caller::other);
}

} // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned /* no default stream */)
{
    const LockedGpu gpu;
    if (gpu->fails(__func__))
        return raise(cudaErrorMemoryAllocation);
    *pStream = reinterpret_cast<cudaStream_t>(gpu->schedule.create_stream());
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    const LockedGpu gpu;
    gpu->schedule.destroy_stream(&gpu->stream(stream, __func__));
    return cudaSuccess;
}

/* Never made to fail: destructors call it, and they have nobody to tell. */
cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    const LockedGpu gpu;
    gpu->schedule.synchronize(gpu->stream(stream, __func__).end);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /* no graphs */)
{
    const LockedGpu gpu;
    Stream &waiter = gpu->stream(stream, __func__);
    const Moment &moment = live(gpu, event, __func__).moment;
    if (gpu->fails(__func__))
        return raise(cudaErrorUnknown);
    if (!drops_wait(gpu, waiter))
        gpu->schedule.wait(waiter, moment);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    const LockedGpu gpu;
    if (gpu->fails(__func__))
        return raise(cudaErrorMemoryAllocation);
    *event = new CUevent_st;
    (*event)->timed = !(flags & cudaEventDisableTiming);
    gpu->events.insert(*event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    const LockedGpu gpu;
    live(gpu, event, __func__);
    gpu->events.erase(event);
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    const LockedGpu gpu;
    Stream &on = gpu->stream(stream, __func__);
    CUevent_st &mark = live(gpu, event, __func__);
    if (gpu->fails(__func__))
        return raise(cudaErrorUnknown);
    mark.moment = gpu->schedule.record(on);
    mark.recorded = true;
    mark.polled = false;
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    const LockedGpu gpu;
    const Moment &moment = live(gpu, event, __func__).moment;
    if (!drops_sync())
        gpu->schedule.synchronize(moment);
    /* A real one reports a failure of the work, which has then stopped using its memory. */
    return gpu->fails(__func__) ? raise(cudaErrorUnknown) : cudaSuccess;
}

/* Says "not ready" once, so that both answers get exercised and a polling loop ends. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    const LockedGpu gpu;
    CUevent_st &mark = live(gpu, event, __func__);
    if (gpu->fails(__func__))
        return raise(cudaErrorUnknown);
    if (!gpu->schedule.was_awaited(mark.moment) && !std::exchange(mark.polled, true))
        return cudaErrorNotReady;
    gpu->schedule.synchronize(mark.moment);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    const LockedGpu gpu;
    for (cudaEvent_t event : {start, end}) {
        if (!live(gpu, event, __func__).timed || !event->recorded)
            fault("cudaEventElapsedTime on an event that is untimed or was never recorded");
        if (!gpu->schedule.was_awaited(event->moment))
            return raise(cudaErrorNotReady);
    }
    if (gpu->fails(__func__))
        return raise(cudaErrorUnknown);
    *ms = static_cast<float>((end->moment.seconds - start->moment.seconds) * 1e3);
    return cudaSuccess;
}
