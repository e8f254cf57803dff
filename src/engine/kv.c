#include "engine/kv.h"

#include <stdlib.h>
#include <string.h>

/* Fetching this much that is not needed takes about as long as starting another copy. */
enum { BRIDGED_BYTES = 64 << 10 };

enum { IS_READ = 1, IS_WRITTEN = 2, IS_FRESH = 4 /* it held nothing before this pass */ };

struct ps_kv {
    ps_kv_config config;
    ps_ferry *ferry; /* if some layers' KV is far */
    uint8_t *marks;  /* [n_pages] */
    ps_stretch *stretches;
    ps_manifest needed, changed;
    bool rides;         /* far KV crosses the link in this pass */
    uint32_t next_unit; /* the first whose KV has not been sent for */
    uint8_t *homes[];   /* by unit */
};

static ps_status set_up(ps_kv *kv, ps_error *err)
{
    const ps_kv_config *config = &kv->config;
    const ps_plan *plan = config->plan;
    ps_arena arenas[PS_DISK] = {{.base = config->memory[PS_VRAM]},
                                {.base = config->memory[PS_RAM]}};
    ps_arena_take(&arenas[PS_VRAM], plan->n_kv_berths * plan->layer_kv_bytes);
    for (uint32_t unit = 0; config->n_pages && unit < config->sizes->n_units; unit++) {
        const ps_tier home = plan->places[unit].has_far_kv ? PS_RAM : plan->device_tier;
        if (config->sizes->units[unit].attends)
            kv->homes[unit] = ps_arena_take(&arenas[home], plan->layer_kv_bytes);
    }
    if (!plan->n_far_kv)
        return PS_OK;
    /* Each of the two manifests has at most a stretch for every other page. */
    kv->stretches = malloc((config->n_pages + (size_t)1) * sizeof(ps_stretch) + config->n_pages);
    if (!kv->stretches)
        return ps_fail_memory(err, "the table of KV pages");
    kv->marks = (uint8_t *)(kv->stretches + config->n_pages + 1);
    return ps_ferry_create(&kv->ferry, config->gpu, config->carrier, err);
}

ps_status ps_kv_create(ps_kv **out, const ps_kv_config *config, ps_error *err)
{
    *out = NULL;
    ps_kv *kv = calloc(1, sizeof *kv + config->sizes->n_units * sizeof *kv->homes);
    if (!kv)
        return ps_fail_memory(err, "the table of KV");
    kv->config = *config;
    const ps_status status = set_up(kv, err);
    if (status == PS_OK)
        *out = kv;
    else
        ps_kv_destroy(kv);
    return status;
}

void ps_kv_destroy(ps_kv *kv)
{
    if (!kv)
        return;
    ps_ferry_destroy(kv->ferry);
    free(kv->stretches);
    free(kv);
}

static void mark_pages(ps_kv *kv, const ps_sequence *sequence, uint32_t length)
{
    const uint32_t n_moves = sequence->n_moves;
    const uint32_t first_written = n_moves ? sequence->moves[0].to : sequence->n_stored;
    const uint32_t n_alive =
        PS_MAX(sequence->n_stored, n_moves ? sequence->moves[n_moves - 1].from + 1 : 0);
    for (uint32_t i = 0; i < ps_pages_for(PS_MAX(length, n_alive)); i++) {
        const bool is_written = length > first_written && i >= first_written / PS_PAGE_SLOTS &&
                                i < ps_pages_for(length);
        const bool is_fresh = i >= ps_pages_for(n_alive);
        if (!(sequence->pages[i] & PS_PASSING_PAGE))
            kv->marks[sequence->pages[i]] |=
                IS_READ | (is_written ? IS_WRITTEN : 0) | (is_fresh ? IS_FRESH : 0);
    }
}

/* The pages whose marks, among `mask`, are `wanted`, with gaps of up to `bridged` bytes. */
static ps_manifest list_pages(const ps_kv *kv, ps_stretch *out, unsigned mask, unsigned wanted,
                              size_t bridged)
{
    const size_t page_bytes = kv->config.page_bytes;
    size_t count = 0;
    for (uint32_t page = 0; page < kv->config.n_pages; page++) {
        if ((kv->marks[page] & mask) != wanted)
            continue;
        const size_t at = page * page_bytes;
        if (!count || at - out[count - 1].at - out[count - 1].bytes > bridged)
            out[count++].at = at;
        out[count - 1].bytes = at + page_bytes - out[count - 1].at;
    }
    return (ps_manifest){out, count};
}

void ps_kv_survey(ps_kv *kv, const ps_pass *pass, ps_pass_layout *layout)
{
    if (!kv->ferry)
        return;
    memset(kv->marks, 0, kv->config.n_pages);
    for (uint32_t i = 0; i < pass->n_sequences; i++)
        mark_pages(kv, &pass->sequences[i], layout->notes[i].length);
    kv->needed = list_pages(kv, kv->stretches, IS_READ | IS_FRESH, IS_READ, BRIDGED_BYTES);
    kv->changed = list_pages(kv, kv->stretches + kv->needed.count, IS_WRITTEN, IS_WRITTEN, 0);
    size_t bytes = 0;
    for (size_t i = 0; i < kv->needed.count; i++)
        bytes += kv->needed.stretches[i].bytes;
    layout->load.kept_slots = (double)bytes / (double)kv->config.page_bytes * PS_PAGE_SLOTS;
}

static bool rides(const ps_kv *kv, uint32_t unit)
{
    return kv->rides && kv->config.plan->places[unit].has_far_kv;
}

/* As early as a berth is free, since the link may be busy with weights for a while. */
static ps_status fetch_ahead(ps_kv *kv, ps_error *err)
{
    for (; kv->next_unit < kv->config.sizes->n_units && ps_ferry_has_room(kv->ferry);
         kv->next_unit++)
        if (rides(kv, kv->next_unit))
            PS_TRY(ps_ferry_fetch(kv->ferry, kv->homes[kv->next_unit], kv->needed, err));
    return PS_OK;
}

ps_status ps_kv_begin_pass(ps_kv *kv, bool cpu_attends, ps_error *err)
{
    const ps_plan *plan = kv->config.plan;
    kv->rides = kv->ferry && !cpu_attends;
    kv->next_unit = 0;
    if (!kv->rides)
        return PS_OK;
    ps_ferry_moor(kv->ferry, kv->config.memory[PS_VRAM], plan->layer_kv_bytes, plan->n_kv_berths);
    return fetch_ahead(kv, err);
}

ps_status ps_kv_acquire(ps_kv *kv, uint32_t unit, ps_tier *side, uint8_t **pages, ps_error *err)
{
    const ps_plan *plan = kv->config.plan;
    *side = plan->places[unit].has_far_kv && !kv->rides ? PS_RAM : plan->device_tier;
    *pages = kv->homes[unit];
    return rides(kv, unit) ? ps_ferry_begin_use(kv->ferry, pages, err) : PS_OK;
}

ps_status ps_kv_release(ps_kv *kv, uint32_t unit, ps_error *err)
{
    if (!rides(kv, unit))
        return PS_OK;
    PS_TRY(ps_ferry_end_use(kv->ferry, kv->changed, err));
    return fetch_ahead(kv, err);
}

ps_status ps_kv_end_pass(ps_kv *kv, uint64_t *moved_bytes, ps_error *err)
{
    return ps_ferry_land(kv->ferry, moved_bytes, err);
}
