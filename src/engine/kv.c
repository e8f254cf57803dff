#include "engine/kv.h"

#include <stdlib.h>
#include <string.h>

/* Fetching this much that is not needed takes about as long as starting another copy. */
enum { BRIDGED_BYTES = 64 << 10 };

enum { IS_READ = 1, IS_WRITTEN = 2, IS_FRESH = 4 /* it held nothing before this pass */ };

/* What a pass does with the layers that keep one thing. */
typedef struct {
    ps_shelf shelves[PS_SHELVES];
    uint8_t *marks[PS_SHELVES]; /* by item */
    ps_manifest needed, changed;
} survey;

struct ps_kv {
    ps_kv_config config;
    ps_ferry *ferry; /* if some layers' KV is far */
    survey surveys[PS_KEEPINGS];
    size_t n_items; /* on all their shelves */
    uint8_t *marks;
    ps_stretch *stretches;
    bool rides;         /* far KV crosses the link in this pass */
    uint32_t next_unit; /* the first whose KV has not been sent for */
    uint8_t *homes[];   /* by unit */
};

/* Each of a shelf's two manifests has at most a stretch for every other item. */
static ps_status prepare_surveys(ps_kv *kv, ps_error *err)
{
    enum { N_SHELVES = PS_KEEPINGS * PS_SHELVES };
    for (size_t i = 0; i < N_SHELVES; i++) {
        ps_shelf *shelf = &kv->surveys[i / PS_SHELVES].shelves[i % PS_SHELVES];
        *shelf =
            ps_kept_shelf(kv->config.shape, kv->config.workload, i / PS_SHELVES, i % PS_SHELVES);
        kv->n_items += shelf->n_items;
    }
    kv->stretches = malloc((kv->n_items + N_SHELVES) * sizeof(ps_stretch) + kv->n_items);
    if (!kv->stretches)
        return ps_fail_memory(err, "the table of KV pages");
    uint8_t *marks = kv->marks = (uint8_t *)(kv->stretches + kv->n_items + N_SHELVES);
    for (size_t i = 0; i < N_SHELVES; i++) {
        survey *s = &kv->surveys[i / PS_SHELVES];
        s->marks[i % PS_SHELVES] = marks;
        marks += s->shelves[i % PS_SHELVES].n_items;
    }
    return PS_OK;
}

static ps_status set_up(ps_kv *kv, ps_error *err)
{
    const ps_kv_config *config = &kv->config;
    const ps_plan *plan = config->plan;
    ps_arena arenas[PS_DISK] = {{.base = config->memory[PS_VRAM]},
                                {.base = config->memory[PS_RAM]}};
    ps_arena_take(&arenas[PS_VRAM], plan->n_kv_berths * plan->kv_berth_bytes);
    for (uint32_t unit = 0; unit < config->sizes->n_units; unit++) {
        const ps_tier home = plan->places[unit].has_far_kv ? PS_RAM : plan->device_tier;
        const size_t bytes = ps_unit_kept(config->sizes, unit)->bytes;
        kv->homes[unit] = bytes ? ps_arena_take(&arenas[home], bytes) : NULL;
    }
    if (!plan->n_far_kv)
        return PS_OK;
    PS_TRY(prepare_surveys(kv, err));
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

static void mark_pages(uint8_t *marks, const ps_sequence *sequence, uint32_t length)
{
    const uint32_t first_written = sequence->n_stored - sequence->n_path;
    const uint32_t n_alive = ps_slots_alive(sequence);
    for (uint32_t i = 0; i < ps_pages_for(PS_MAX(length, n_alive)); i++) {
        const bool is_written = length > first_written && i >= first_written / PS_PAGE_SLOTS &&
                                i < ps_pages_for(length);
        const bool is_fresh = i >= ps_pages_for(n_alive);
        if (!(sequence->pages[i] & PS_PASSING_PAGE))
            marks[sequence->pages[i]] |=
                IS_READ | (is_written ? IS_WRITTEN : 0) | (is_fresh ? IS_FRESH : 0);
    }
}

static void mark_states(uint8_t *marks, const ps_pass *pass, const ps_pass_layout *layout)
{
    for (uint32_t i = 0; i < layout->n_checkpoints; i++)
        marks[layout->checkpoints[i].state] |= IS_WRITTEN | IS_FRESH;
    for (uint32_t i = 0; i < pass->n_sequences; i++) {
        const ps_sequence *sequence = &pass->sequences[i];
        if (sequence->n_stored)
            marks[sequence->origin] |= IS_READ;
        if (sequence->seat != PS_NO_STATE)
            marks[sequence->seat] |= IS_WRITTEN;
    }
}

static void mark_notes(uint8_t *marks, const ps_sequence *sequence, const ps_sequence_note *note)
{
    const uint32_t n_stored = sequence->n_stored - PS_MIN(sequence->n_stored, note->trunk_end);
    for (uint32_t branch = 0; branch < PS_MAX(n_stored, ps_path_branches(sequence)); branch++)
        marks[branch] |= IS_READ;
    for (uint32_t branch = n_stored; branch < note->length - note->trunk_end; branch++)
        marks[branch] |= IS_WRITTEN;
}

static void mark(ps_kv *kv, const ps_pass *pass, const ps_pass_layout *layout)
{
    const ps_shape *shape = kv->config.shape;
    const size_t n_notes = ps_seat_branches(kv->config.workload);
    memset(kv->marks, 0, kv->n_items);
    if (ps_shape_has_states(shape))
        mark_states(kv->surveys[shape->arch->local].marks[PS_SHELF_MAIN], pass, layout);
    for (uint32_t i = 0; i < pass->n_sequences; i++) {
        const ps_sequence *sequence = &pass->sequences[i];
        mark_pages(kv->surveys[PS_KEEPS_ALL].marks[PS_SHELF_MAIN], sequence,
                   layout->notes[i].length);
        if (shape->delta.n_heads && sequence->seat != PS_NO_STATE)
            mark_notes(kv->surveys[PS_KEEPS_STATE].marks[PS_SHELF_NOTES] + sequence->seat * n_notes,
                       sequence, &layout->notes[i]);
    }
}

/* The items whose marks, among `mask`, are `wanted`, with gaps of up to `bridged` bytes. */
static ps_manifest list_items(const survey *s, ps_stretch *out, unsigned mask, unsigned wanted,
                              size_t bridged)
{
    size_t count = 0, at = 0;
    for (size_t shelf = 0; shelf < PS_SHELVES; shelf++) {
        const size_t item_bytes = s->shelves[shelf].item_bytes;
        for (uint64_t item = 0; item < s->shelves[shelf].n_items; item++, at += item_bytes) {
            if ((s->marks[shelf][item] & mask) != wanted)
                continue;
            if (!count || at - out[count - 1].at - out[count - 1].bytes > bridged)
                out[count++].at = at;
            out[count - 1].bytes = at + item_bytes - out[count - 1].at;
        }
    }
    return (ps_manifest){out, count};
}

void ps_kv_survey(ps_kv *kv, const ps_pass *pass, ps_pass_layout *layout)
{
    if (!kv->ferry)
        return;
    mark(kv, pass, layout);
    ps_stretch *next = kv->stretches;
    for (survey *s = kv->surveys; s < kv->surveys + PS_KEEPINGS; s++) {
        s->needed = list_items(s, next, IS_READ | IS_FRESH, IS_READ, BRIDGED_BYTES);
        s->changed = list_items(s, next + s->needed.count, IS_WRITTEN, IS_WRITTEN, 0);
        next += s->needed.count + s->changed.count;
    }
    const survey *all = &kv->surveys[PS_KEEPS_ALL];
    size_t bytes = 0;
    for (size_t i = 0; i < all->needed.count; i++)
        bytes += all->needed.stretches[i].bytes;
    layout->load.kept_slots = (double)bytes / (double)all->shelves->item_bytes * PS_PAGE_SLOTS;
}

uint8_t *ps_kv_home(const ps_kv *kv, uint32_t unit)
{
    return kv->homes[unit];
}

static const survey *survey_of(const ps_kv *kv, uint32_t unit)
{
    return &kv->surveys[kv->config.sizes->units[unit].keeps];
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
            PS_TRY(ps_ferry_fetch(kv->ferry, kv->homes[kv->next_unit],
                                  survey_of(kv, kv->next_unit)->needed, err));
    return PS_OK;
}

ps_status ps_kv_begin_pass(ps_kv *kv, bool cpu_attends, ps_error *err)
{
    const ps_plan *plan = kv->config.plan;
    kv->rides = kv->ferry && !cpu_attends;
    kv->next_unit = 0;
    if (!kv->rides)
        return PS_OK;
    ps_ferry_moor(kv->ferry, kv->config.memory[PS_VRAM], plan->kv_berth_bytes, plan->n_kv_berths);
    return fetch_ahead(kv, err);
}

ps_status ps_kv_acquire(ps_kv *kv, uint32_t unit, ps_tier *side, uint8_t **kept, ps_error *err)
{
    const ps_plan *plan = kv->config.plan;
    *side = plan->places[unit].has_far_kv && !kv->rides ? PS_RAM : plan->device_tier;
    *kept = kv->homes[unit];
    return rides(kv, unit) ? ps_ferry_begin_use(kv->ferry, kept, err) : PS_OK;
}

ps_status ps_kv_release(ps_kv *kv, uint32_t unit, ps_error *err)
{
    if (!rides(kv, unit))
        return PS_OK;
    PS_TRY(ps_ferry_end_use(kv->ferry, survey_of(kv, unit)->changed, err));
    return fetch_ahead(kv, err);
}

ps_status ps_kv_end_pass(ps_kv *kv, uint64_t *moved_bytes, ps_error *err)
{
    return ps_ferry_land(kv->ferry, moved_bytes, err);
}
