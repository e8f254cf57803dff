#include "gpu.h"

#include <cinttypes>
#include <cstdio>
#include <jansson.h>

#include "fault.h"

namespace ps_emu
{
namespace
{

/* Never destroyed: a thread may still be calling when the process exits. */
Gpu &the_gpu()
{
    static Gpu *const gpu = new Gpu;
    return *gpu;
}

void write_report(const LockedGpu &gpu, const char *path)
{
    const std::pair<const char *, uint64_t> counts[] = {
        {"launches", gpu->n_launches},
        {"uploaded_bytes", gpu->uploaded_bytes},
        {"downloaded_bytes", gpu->downloaded_bytes},
        {"peak_device_bytes", gpu->memory.device.peak_bytes},
        {"peak_pinned_bytes", gpu->memory.pinned.peak_bytes},
        {"device_allocations", gpu->memory.device.n_added},
        {"fallible_calls", gpu->n_fallible_calls},
    };
    json_t *report = json_pack("{s:f}", "virtual_seconds", gpu->schedule.latest_seconds);
    for (const auto &[key, count] : counts)
        json_object_set_new(report, key, json_integer(static_cast<json_int_t>(count)));
    if (json_dump_file(report, path, JSON_INDENT(2)) != 0)
        fault("cannot write the report to %s", path);
    json_decref(report);
}

} // namespace

LockedGpu::LockedGpu() : gpu(the_gpu()), lock(gpu.mutex)
{
}

bool Gpu::fails(const char *call)
{
    if (++n_fallible_calls != settings().failing_call)
        return false;
    fprintf(stderr, "emulator: PENSTOCK_EMU_FAIL fired at call %" PRIu64 ", %s\n", n_fallible_calls,
            call);
    return true;
}

Stream &Gpu::stream(cudaStream_t handle, const char *call)
{
    if (!handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread)
        fault("%s on the default stream", call);
    for (auto &entry : schedule.streams)
        if (static_cast<void *>(&entry.second) == handle)
            return entry.second;
    fault("%s on a stream that does not exist", call);
}

void Gpu::launch(Stream &on, const char *name, std::vector<Access> accesses,
                 std::function<void()> run)
{
    on.role = Role::compute;
    n_launches++;
    schedule.issue(on, {name, Engine::compute, settings().kernel_seconds, std::move(accesses),
                        std::move(run)});
}

void audit()
{
    const LockedGpu gpu;
    if (settings().report_path)
        write_report(gpu, settings().report_path);

    const std::pair<const char *, size_t> left[] = {
        {"device allocations", gpu->memory.device.members.size()},
        {"pinned ranges", gpu->memory.pinned.members.size()},
        {"streams", gpu->schedule.streams.size()},
        {"events", gpu->events.size()},
        {"cuBLAS handles", gpu->blas_handles.size()},
    };
    for (const auto &[what, count] : left)
        if (count)
            fault("leak: %s left when the device was closed: %zu", what, count);
}

} // namespace ps_emu
