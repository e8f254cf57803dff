#include "runtime/rates.h"

#include "tools/probe/cache.h"
#include "tools/probe/disk.h"

static ps_profile find_probed(const ps_devices *devices, const ps_type_mix *mix, const char *path,
                              const ps_monitor *monitor)
{
    char cache[PATH_MAX];
    ps_error ignored;
    if (ps_store_path(cache, PS_PROFILE_NAME, &ignored) !=
        PS_OK) /* then no probe has left anything */
        return (ps_profile){0};

    const ps_topology_facts facts = ps_topology_describe(devices->topology);
    const ps_machine_key machine = ps_machine_key_of(devices->cpu, facts.cpu_model, devices->gpu);
    ps_disk_key disk;
    const bool has_disk = path && ps_disk_identify(&disk, path, &ignored) == PS_OK;
    ps_figures figures;
    ps_probe_cache_find(&figures, cache, &machine, has_disk ? &disk : NULL, monitor);
    if (path && !has_disk)
        figures.disk_rate = 0;
    return ps_figures_blend(&figures, mix);
}

ps_profile ps_rates_find(const ps_devices *devices, const ps_type_mix *mix, const char *path,
                         const ps_monitor *monitor)
{
    ps_profile profile = find_probed(devices, mix, path, monitor);
    if (devices->gpu)
        profile.processors[PS_GPU].curve =
            ps_verdict_curve(&devices->trust.verdict, &devices->gpu->paths, mix);
    return profile;
}
