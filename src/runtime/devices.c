#include "runtime/devices.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "kernels/cpu/cpu.h"
#include "plan/host.h"

/* `places` are the build's and the installation's, so neither depends on where the whole is. Leaves
 * `path` empty if none has the file. */
static void find_part(char *path, size_t capacity, const char *folder, const char *places)
{
    for (const char *place = places; *place; place += *place == ':') {
        const int length = (int)strcspn(place, ":");
        snprintf(path, capacity, "%s/%.*s", folder, length, place);
        if (access(path, F_OK) == 0)
            return;
        place += length;
    }
    *path = '\0';
}

static ps_status find_parts(ps_checker *parts, ps_error *err)
{
    Dl_info info;
    const struct link_map *holder = NULL; /* the shared library, or with no name the program */
    dladdr1(&ps_linked_parts, &info, (void **)&holder, RTLD_DL_LINKMAP);
    char path[PATH_MAX];
    if (!realpath(holder && *holder->l_name ? holder->l_name : "/proc/self/exe", path))
        return ps_fail(err, PS_DEVICE, "cannot find penstock's folder: %s", strerror(errno));
    const char *folder = dirname(path);
    find_part(parts->module, sizeof parts->module, folder, ps_linked_parts.cuda_module);
    find_part(parts->program, sizeof parts->program, folder, ps_linked_parts.checker);
    if (*parts->module)
        return PS_OK;
    return ps_fail(
        err, PS_DEVICE,
        "there is no CUDA module for the penstock in %s: it is built only where nvcc is, and "
        "`meson install` keeps the two together",
        folder);
}

static ps_status open_cuda(ps_devices *devices, ps_error *err)
{
    PS_TRY(find_parts(&devices->trust.checker, err));

    /* The module brings cuBLAS, whose 200 MiB of RAM would be wasted without a driver. */
    if (!ps_linked_parts.is_simulated && !dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL))
        return ps_fail(err, PS_DEVICE, "no NVIDIA driver was found (CUDA: %s)", dlerror());

    /* Never closed: the CUDA runtime leaves threads behind. */
    void *module = dlopen(devices->trust.checker.module, RTLD_NOW | RTLD_LOCAL);
    ps_cuda_open_fn *open = module ? (ps_cuda_open_fn *)dlsym(module, PS_CUDA_ENTRY) : NULL;
    if (!open)
        return ps_fail(err, PS_DEVICE, "the CUDA module does not load: %s", dlerror());
    return open(&devices->gpu, err);
}

/* The parameter by which the user asked for a GPU, or NULL. */
static const char *gpu_request(const penstock_params *params)
{
    if (params->device == PENSTOCK_DEVICE_CUDA)
        return "params.device = CUDA";
    return params->gpu_layers > 0 ? "params.gpu_layers" : NULL;
}

/* Leaves devices->gpu NULL where the CPU is to run. */
static ps_status try_gpu(ps_devices *devices, const penstock_params *params,
                         const ps_monitor *monitor, ps_error *err)
{
    if (params->device == PENSTOCK_DEVICE_CPU)
        return PS_OK;
    const ps_status status = open_cuda(devices, err);
    if (status != PS_OK && devices->is_selftest)
        return ps_fail(err, status, "selftest needs a GPU, but %s", err->message);
    if (status != PS_OK && gpu_request(params))
        return ps_fail(err, status,
                       "%s asks for a GPU, but %s; give params.device = CPU to run on the CPU",
                       gpu_request(params), err->message);
    if (status != PS_OK) {
        ps_monitor_notice(monitor, "using the CPU, because %s", err->message);
        return PS_OK;
    }
    devices->trust.checker.monitor = monitor;
    return ps_trust_settle(&devices->trust, devices->gpu, devices->is_selftest, err);
}

ps_status ps_devices_set_threads(ps_devices *devices, uint32_t n_threads, const ps_monitor *monitor,
                                 ps_error *err)
{
    if (n_threads != devices->n_threads) {
        ps_device *cpu;
        PS_TRY(ps_cpu_open(&cpu, n_threads, NULL, err));
        if (devices->cpu)
            devices->cpu->api->close(devices->cpu);
        devices->cpu = cpu;
        devices->n_threads = n_threads;
    }
    if (devices->is_spread) {
        pthread_t workers[PS_CPU_MAX_THREADS];
        ps_cpu_list_workers(devices->cpu, workers);
        ps_topology_spread_threads(devices->topology, workers, n_threads - 1, monitor);
    }
    return PS_OK;
}

static ps_status start_threads(ps_devices *devices, const penstock_params *params, uint32_t n_cores,
                               const ps_monitor *monitor, ps_error *err)
{
    ps_host_limits host;
    PS_TRY(ps_host_limits_read(&host, "", err));
    const uint32_t n_threads = params->threads ? params->threads : PS_MIN(n_cores, host.n_cpus);
    return ps_devices_set_threads(devices, n_threads, monitor, err);
}

ps_status ps_devices_spread(ps_devices *devices, const penstock_params *params,
                            const ps_monitor *monitor, ps_error *err)
{
    devices->is_spread = true;
    return start_threads(devices, params, ps_topology_spread_cores(devices->topology), monitor,
                         err);
}

ps_status ps_devices_open(ps_devices *devices, const penstock_params *params,
                          const ps_monitor *monitor, ps_error *err)
{
    if (params->threads > PS_CPU_MAX_THREADS)
        return ps_fail(err, PS_USAGE, "params.threads takes at most %d", PS_CPU_MAX_THREADS);
    PS_TRY(try_gpu(devices, params, monitor, err));
    PS_TRY(ps_topology_open(&devices->topology, devices->gpu ? devices->gpu->bus_id : "", monitor,
                            err));
    if (!devices->gpu && (params->gpu_layers > 0 || params->vram_budget != PS_UNSET))
        ps_monitor_notice(
            monitor, "params.gpu_layers and params.vram_budget have no effect on the CPU, where "
                     "params.ram_budget decides what stays resident");
    return start_threads(devices, params, ps_topology_cores(devices->topology), monitor, err);
}

void ps_devices_close(ps_devices *devices)
{
    if (devices->gpu)
        devices->gpu->api->close(devices->gpu);
    if (devices->cpu)
        devices->cpu->api->close(devices->cpu);
    ps_topology_close(devices->topology);
}
