/* The module's entry point: the shipped one, with an audit when the last device closes. */
#include <atomic>

#include "gpu.h"

extern "C" {
#include "base/device.h"

ps_cuda_open_fn ps_shipped_cuda_open; /* the build renames it */
__attribute__((visibility("default"))) ps_cuda_open_fn ps_cuda_open;
}

namespace
{

std::atomic<int> n_open;
void (*shipped_close)(ps_device *device);

void release()
{
    if (--n_open == 0)
        ps_emu::audit();
}

void close_audited(ps_device *device)
{
    if (!device)
        return;
    shipped_close(device);
    release();
}

ps_device_api audited(ps_device_api api)
{
    shipped_close = api.close;
    api.close = close_audited;
    return api;
}

} // namespace

ps_status ps_cuda_open(ps_device **out, ps_error *err)
{
    n_open++;
    const ps_status status = ps_shipped_cuda_open(out, err);
    if (status != PS_OK) {
        release();
        return status;
    }
    static const ps_device_api api = audited(*(*out)->api);
    (*out)->api = &api;
    return PS_OK;
}
