#include "tools/probe/probe.h"

#include "base/size.h"
#include "plan/host.h"
#include "tools/probe/disk.h"
#include "tools/probe/kernels.h"
#include "tools/probe/link.h"

/* A layer of Llama 3 8B. */
static const ps_probe_scale real_scale = {
    .layer = {4096, 14336, .n_heads = 32, .n_kv_heads = 8, .head_size = 128, .n_slots = 2048},
    .max_rows = 1024,
    .least_parts = 1,
    .n_rounds = PS_PROBE_MAX_ROUNDS,
    .sample_seconds = 0.02,
    .pool_bytes = {[PS_VRAM] = PS_GIB, [PS_RAM] = 512 * PS_MIB},
    .pinned_bytes = 2 * PS_GIB,
    .piece_bytes = 16 * PS_MIB,
    .file_bytes = 256 * PS_MIB,
};

/* The emulator is slow, and its clock repeats exactly. These rows are enough for cuBLAS. */
static const ps_probe_scale simulated_scale = {
    .layer = {256, 256, .n_heads = 4, .n_kv_heads = 2, .head_size = 64, .n_slots = 64},
    .max_rows = 33,
    .least_parts = PS_FFN_PARTS,
    .n_rounds = 1,
    .pool_bytes = {[PS_VRAM] = 2 * PS_MIB, [PS_RAM] = 32 * PS_MIB},
    .pinned_bytes = 32 * PS_MIB,
    .piece_bytes = 256 * PS_KIB,
    .file_bytes = 8 * PS_MIB,
};

enum {
    CACHE_MULTIPLE = 8,   /* the pool in RAM is this many last-level caches, where there is room */
    LEAST_POOL_SHARE = 8, /* and any pool at least one part in this many of its usual size */
};

typedef struct {
    const ps_probe_request *request;
    const ps_probe_scale *scale;
    ps_probe_result *result;
    uint8_t *pools[PS_MEMORY_TIERS];
    size_t host_bytes;
    ps_microbench benches[PS_EXECUTORS];
    ps_kernel_timings timings[PS_EXECUTORS];
    ps_link_timings link;
    ps_disk_sample disk;
} probe;

static ps_status open_cpu(probe *p, ps_error *err)
{
    const ps_probe_request *request = p->request;
    const ps_probe_scale *scale = p->scale;
    ps_host_limits host;
    PS_TRY(ps_host_limits_read(&host, "", err));
    p->result->ram_bytes = host.ram_bytes;

    const uint64_t cache_bytes = request->is_simulated ? 0 : p->result->topology.cache_bytes;
    const uint64_t usual = request->gpu ? scale->pinned_bytes : scale->pool_bytes[PS_RAM];
    const uint64_t least = scale->pool_bytes[PS_RAM] / LEAST_POOL_SHARE;
    const uint64_t room = host.ram_budget / 2;
    if (room < least)
        return ps_fail(err, PS_NO_MEMORY, "only %s of RAM is %s, too little to time it; free some",
                       ps_size_format(host.ram_bytes).text, host.ram_origin);
    p->host_bytes = PS_MIN(PS_MAX(usual, CACHE_MULTIPLE * cache_bytes), room) / scale->piece_bytes *
                    scale->piece_bytes;
    if (p->host_bytes < CACHE_MULTIPLE / 2 * cache_bytes)
        ps_warn(&p->result->warnings, PS_WARN_LITTLE_RAM,
                "only %s of RAM is %s, so the CPU's rates owe something to its %s of cache; free "
                "some and probe again",
                ps_size_format(host.ram_bytes).text, host.ram_origin,
                ps_size_format(cache_bytes).text);
    PS_TRY(ps_host_memory_alloc(request->topology, &p->pools[PS_RAM], p->host_bytes, request->gpu,
                                request->monitor, err));
    return ps_microbench_open(&p->benches[PS_CPU], request->cpu, scale, p->pools[PS_RAM],
                              p->host_bytes, NULL, err);
}

/* Nothing reaches a GPU but from pinned memory, so without any it is left out. */
static ps_status open_gpu(probe *p, ps_error *err)
{
    ps_device *gpu = p->request->gpu;
    const ps_probe_scale *scale = p->scale;
    p->link = (ps_link_timings){&p->benches[PS_CPU], &p->benches[PS_GPU],
                                .root = p->request->is_simulated ? NULL : ""};
    ps_link_timings_pin(&p->link, gpu);
    const size_t pinned = p->result->pinned_bytes = p->link.pinned_bytes;
    if (pinned < p->host_bytes)
        ps_warn(&p->result->warnings, PS_WARN_PINNING,
                "this host pins less than %s of RAM, so %s; raise the limit on locked memory, in "
                "the container or virtual machine too",
                ps_size_format(pinned + scale->piece_bytes).text,
                pinned ? "weights beyond that stream at the pageable rate"
                       : "the GPU was not timed");
    if (!pinned)
        return PS_OK;

    size_t free_bytes;
    PS_TRY(gpu->api->free_bytes(gpu, &free_bytes, err));
    const size_t scratch = ps_microbench_scratch_bytes(gpu, scale),
                 usual = scale->pool_bytes[PS_VRAM];
    const size_t least = scratch + usual / LEAST_POOL_SHARE;
    if (free_bytes < least)
        return ps_fail(err, PS_NO_MEMORY,
                       "the GPU has %s free, and timing it takes %s; close other programs that use "
                       "it, or give --device cpu",
                       ps_size_format(free_bytes).text, ps_size_format(least).text);
    const size_t bytes = PS_MIN(usual, free_bytes - scratch);
    void *pool;
    PS_TRY(gpu->api->memory_alloc(gpu, &pool, bytes, err));
    p->pools[PS_VRAM] = pool;
    PS_TRY(ps_microbench_open(&p->benches[PS_GPU], gpu, scale, pool, bytes, p->pools[PS_RAM], err));
    return ps_link_timings_open(&p->link, err);
}

static ps_status time_devices(probe *p, ps_error *err)
{
    const ps_monitor *monitor = p->request->monitor;
    const uint32_t n_rounds = p->scale->n_rounds;
    const ps_executor_id first = p->benches[PS_GPU].device ? PS_GPU : PS_CPU;
    for (ps_executor_id id = first; id < PS_EXECUTORS; id++)
        PS_TRY(ps_kernels_warm_up(&p->timings[id], &p->benches[id], monitor, err));
    const ps_ffn_sample reading = p->timings[PS_CPU].one_row[PS_BANDWIDTH_TYPE].sample;
    if (first == PS_GPU)
        PS_TRY(p->request->gpu->api->warm_up(p->request->gpu, err));
    for (uint32_t round = 0; round < n_rounds; round++) {
        if (first == PS_GPU) /* first, which also keeps the GPU's clocks up for its kernels */
            PS_TRY(ps_link_timings_take(&p->link, reading, round, err));
        for (ps_executor_id id = first; id < PS_EXECUTORS; id++)
            PS_TRY(ps_kernels_time(&p->timings[id], &p->benches[id], round, err));
        PS_TRY(ps_monitor_progress(monitor, (ps_progress){"probing", round + 1, n_rounds, false},
                                   err));
    }

    ps_figures *figures = &p->result->figures;
    for (ps_executor_id id = first; id < PS_EXECUTORS; id++)
        ps_kernels_fit(&figures->processors[id], &p->timings[id], &p->benches[id]);
    if (first == PS_GPU)
        figures->link = ps_link_timings_fit(&p->link);
    p->result->slot = p->link.slot;
    return PS_OK;
}

static ps_status measure(probe *p, ps_error *err)
{
    const ps_probe_request *request = p->request;
    ps_probe_result *result = p->result;
    /* First, so that a wrong path is known at once. */
    const ps_status disk =
        ps_disk_open(&p->disk, request->disk_path, p->scale, request->monitor, err);
    if (disk != PS_OK && (disk == PS_INTERRUPTED || !request->is_disk_optional))
        return disk;
    if (disk != PS_OK)
        ps_monitor_notice(request->monitor, "the disk is left out: %s", err->message);

    ps_warn_of_nodes(&result->warnings, &result->topology, ""); /* before the pool takes its RAM */
    PS_TRY(open_cpu(p, err));
    if (request->gpu)
        PS_TRY(open_gpu(p, err));
    PS_TRY(time_devices(p, err));
    ps_warn_of_slot(&result->warnings, &result->slot);
    if (disk != PS_OK)
        return PS_OK;

    PS_TRY(ps_disk_time(&p->disk, p->scale, p->pools[PS_RAM], p->host_bytes,
                        &result->figures.disk_rate, request->monitor, err));
    result->disk = p->disk.key;
    result->is_disk_direct = atomic_load(&p->disk.file.is_direct);
    result->is_disk_temporary = p->disk.is_temporary;
    return PS_OK;
}

ps_status ps_probe_run(ps_probe_result *result, const ps_probe_request *request, ps_error *err)
{
    *result = (ps_probe_result){
        .figures.is_simulated = request->is_simulated,
        .topology = ps_topology_describe(request->topology),
    };
    probe p = {request, request->is_simulated ? &simulated_scale : &real_scale, .result = result};
    const ps_status status = measure(&p, err);

    ps_disk_close(&p.disk);
    for (ps_executor_id id = 0; id < PS_EXECUTORS; id++)
        ps_microbench_close(&p.benches[id]);
    if (request->gpu) {
        ps_link_timings_close(&p.link, request->gpu);
        request->gpu->api->memory_free(request->gpu, p.pools[PS_VRAM]);
    }
    ps_host_memory_free(p.pools[PS_RAM], p.host_bytes);
    return status;
}
