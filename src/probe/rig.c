#include "probe/rig.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/arena.h"
#include "base/random.h"

/* Blocks of an even size have their scales as f16 at even offsets. So each 16-bit word is made a
 * number that is about 0.5 as an f16, and about 1e-4 as a bf16 or as the top of a float, with
 * either sign. Four of their top nibbles, which make IQ1_M's scale, are as ordinary. */
void ps_rig_fill(uint8_t *memory, size_t bytes)
{
    ps_random random = {1};
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        const uint64_t words = (ps_random_next(&random) & 0x80FF80FF80FF80FF) | 0x3800380038003800;
        memcpy(memory + at, &words, sizeof words);
    }
}

bool ps_rig_can_time(uint32_t type)
{
    const ps_quant *quant = ps_quant_find(type);
    return quant && quant->decode_block && quant->block_bytes % 2 == 0;
}

static ps_op_limits op_limits(const ps_rig *rig)
{
    const ps_probe_layer *s = &rig->scale->layer;
    return (ps_op_limits){rig->n_rows,          s->hidden,     s->hidden,
                          s->n_heads,           s->n_kv_heads, s->head_size,
                          .n_slots = s->n_slots};
}

static uint32_t count_groups(const ps_rig *rig)
{
    return (uint32_t)ps_div_up(rig->n_rows, PS_GROUP_ROWS);
}

/* Lays the scratch memory out from `base`, or only measures it. */
static size_t carve(ps_rig *rig, uint8_t *base)
{
    const ps_probe_scale *scale = rig->scale;
    const size_t n_rows = rig->n_rows = PS_MIN(rig->device->tile_rows, scale->max_rows);
    const ps_op_limits limits = op_limits(rig);
    ps_arena arena = {.base = rig->scratch = base};
    rig->page_table =
        ps_arena_take(&arena, scale->layer.n_slots / PS_PAGE_SLOTS * sizeof(uint32_t));
    rig->kv_rows = ps_arena_take(&arena, n_rows * sizeof *rig->kv_rows);
    rig->groups = ps_arena_take(&arena, count_groups(rig) * sizeof *rig->groups);
    rig->normed = ps_arena_take(&arena, n_rows * scale->layer.width * sizeof(float));
    rig->up = ps_arena_take(&arena, n_rows * scale->layer.hidden * sizeof(float));
    rig->gate = ps_arena_take(&arena, n_rows * scale->layer.hidden * sizeof(float));
    rig->out = ps_arena_take(&arena, n_rows * scale->layer.width * sizeof(float));
    rig->workspace = ps_arena_take(&arena, rig->device->api->workspace_bytes(rig->device, &limits));
    return arena.used;
}

size_t ps_rig_scratch_bytes(ps_device *device, const ps_probe_scale *scale)
{
    return carve(&(ps_rig){.device = device, .scale = scale}, NULL);
}

/* Writes the tables that attention reads, as they lie in scratch memory. Returns their size. */
static size_t describe_rows(const ps_rig *rig, uint8_t *host)
{
    uint32_t *pages = (uint32_t *)host;
    ps_kv_row *rows = (ps_kv_row *)(host + ((uint8_t *)rig->kv_rows - rig->scratch));
    ps_row_group *groups = (ps_row_group *)(host + ((uint8_t *)rig->groups - rig->scratch));
    for (uint32_t page = 0; page < rig->scale->layer.n_slots / PS_PAGE_SLOTS; page++)
        pages[page] = page;
    for (uint32_t row = 0, slot = rig->scale->layer.n_slots - rig->n_rows; row < rig->n_rows;
         row++, slot++)
        rows[row] = (ps_kv_row){.slot = slot, .n_trunk = slot + 1};
    for (uint32_t first = 0; first < rig->n_rows; first += PS_GROUP_ROWS)
        *groups++ = (ps_row_group){first, PS_MIN(PS_GROUP_ROWS, rig->n_rows - first)};
    return (size_t)((uint8_t *)rig->normed - rig->scratch);
}

/* Repeats the piece over `bytes` of the GPU's memory, and waits. */
static ps_status spread(ps_rig *rig, uint8_t *to, size_t bytes, const uint8_t *piece, ps_error *err)
{
    const size_t step = rig->scale->piece_bytes;
    for (size_t at = 0; at < bytes; at += step)
        PS_TRY(rig->device->api->copy(rig->queue, PS_UPLOAD, to + at, piece,
                                      PS_MIN(step, bytes - at), err));
    PS_TRY(ps_rig_stop(rig, err));
    return rig->device->api->event_sync(rig->ended, err);
}

static ps_status fill_memory(ps_rig *rig, uint8_t *piece, ps_error *err)
{
    uint8_t *activations = (uint8_t *)rig->normed;
    const size_t bytes = (size_t)(rig->workspace - activations);
    if (rig->device->is_host) {
        describe_rows(rig, rig->scratch);
        ps_rig_fill(activations, bytes);
        ps_rig_fill(rig->pool, rig->pool_bytes);
        return PS_OK;
    }
    PS_TRY(spread(rig, rig->scratch, describe_rows(rig, piece), piece, err));
    ps_rig_fill(piece, rig->scale->piece_bytes);
    PS_TRY(spread(rig, activations, bytes, piece, err));
    return spread(rig, rig->pool, rig->pool_bytes, piece, err);
}

ps_status ps_rig_open(ps_rig *rig, ps_device *device, const ps_probe_scale *scale, uint8_t *pool,
                      size_t pool_bytes, uint8_t *piece, ps_error *err)
{
    assert(scale->layer.n_heads * scale->layer.head_size ==
           scale->layer.width); /* queries share the FFN's buffers */
    *rig = (ps_rig){.device = device, .scale = scale, .pool = pool, .pool_bytes = pool_bytes};
    const ps_device_api *api = device->api;
    void *scratch;
    PS_TRY(api->memory_alloc(device, &scratch, carve(rig, NULL), err));
    carve(rig, scratch);
    const ps_op_limits limits = op_limits(rig);
    PS_TRY(api->queue_create(device, &rig->queue, &limits, rig->workspace, err));
    PS_TRY(api->event_create(device, &rig->began, true, err));
    PS_TRY(api->event_create(device, &rig->ended, true, err));
    return fill_memory(rig, piece, err);
}

void ps_rig_close(ps_rig *rig)
{
    if (!rig->device)
        return;
    const ps_device_api *api = rig->device->api;
    api->queue_destroy(rig->queue);
    api->event_destroy(rig->began);
    api->event_destroy(rig->ended);
    api->memory_free(rig->device, rig->scratch);
}

ps_status ps_rig_start(ps_rig *rig, ps_error *err)
{
    return rig->device->api->record(rig->queue, rig->began, err);
}

ps_status ps_rig_stop(ps_rig *rig, ps_error *err)
{
    return rig->device->api->record(rig->queue, rig->ended, err);
}

ps_status ps_rig_wait(ps_rig *rig, double *seconds, ps_error *err)
{
    PS_TRY(rig->device->api->event_sync(rig->ended, err));
    PS_TRY(rig->device->api->event_seconds(rig->began, rig->ended, seconds, err));
    *seconds = fmax(*seconds, 1e-9); /* a coarse clock must not give an infinite rate */
    return PS_OK;
}

static uint8_t *take(ps_rig *rig, size_t bytes)
{
    assert(bytes <= rig->pool_bytes);
    if (rig->next + bytes > rig->pool_bytes)
        rig->next = 0;
    uint8_t *taken = rig->pool + rig->next;
    rig->next += ps_round_up(bytes, PS_ARENA_ALIGNMENT);
    return taken;
}

static uint32_t part_of(uint32_t whole, uint32_t n_parts)
{
    return PS_MAX(whole / PS_FFN_PARTS * n_parts, PS_WIDTH_STEP);
}

ps_unit_size ps_rig_ffn_size(const ps_rig *rig, ps_type type, uint32_t n_parts)
{
    const uint64_t width = rig->scale->layer.width, hidden = rig->scale->layer.hidden;
    const uint64_t n = 2 * width * part_of(hidden, n_parts) + hidden * part_of(width, n_parts);
    return (ps_unit_size){.bytes = ps_quant_bytes(type, n), .n_products = n};
}

static ps_product product(ps_rig *rig, ps_type type, uint32_t n_in, uint32_t n_out, float *y)
{
    return (ps_product){
        .weights = take(rig, ps_quant_bytes(type, (size_t)n_in * n_out)),
        .type = type,
        .n_out = n_out,
        .y = y,
        .y_stride = n_out,
        .accumulate = y == rig->out,
    };
}

/* As the engine runs one, but each starts from the same input, so that values stay ordinary. */
static ps_status run_ffn(ps_rig *rig, ps_ffn_sample sample, ps_error *err)
{
    const uint32_t width = rig->scale->layer.width, hidden = rig->scale->layer.hidden,
                   n_rows = sample.n_rows;
    const uint32_t n_up = part_of(hidden, sample.n_parts);
    const ps_norm_op norm = {
        .x = (const float *)rig->pool,
        .y = rig->normed,
        .gain = (const float *)rig->pool,
        .n_rows = PS_MAX(n_rows * sample.n_parts / PS_FFN_PARTS, 1),
        .width = width,
        .eps = 1e-12F,
    };
    ps_matmul_op widen = {.x = rig->normed, .n_rows = n_rows, .n_in = width, .n_products = 2};
    widen.products[0] = product(rig, sample.type, width, n_up, rig->up);
    widen.products[1] = product(rig, sample.type, width, n_up, rig->gate);
    ps_matmul_op narrow = {.x = rig->gate, .n_rows = n_rows, .n_in = hidden, .n_products = 1};
    narrow.products[0] =
        product(rig, sample.type, hidden, part_of(width, sample.n_parts), rig->out);
    const ps_op ops[] = {
        {.kind = PS_OP_NORM, .norm = norm},
        {.kind = PS_OP_MATMUL, .matmul = widen},
        {.kind = PS_OP_ACTIVATE, .activate = {rig->gate, rig->up, (size_t)n_rows * n_up, PS_SILU}},
        {.kind = PS_OP_MATMUL, .matmul = narrow},
    };
    for (size_t i = 0; i < PS_COUNT(ops); i++)
        PS_TRY(rig->device->api->run(rig->queue, &ops[i], err));
    return PS_OK;
}

ps_status ps_rig_time_ffns(ps_rig *rig, ps_ffn_sample sample, double *seconds, ps_error *err)
{
    PS_TRY(ps_rig_start(rig, err));
    for (uint32_t unit = 0; unit < sample.n_units; unit++)
        PS_TRY(run_ffn(rig, sample, err));
    PS_TRY(ps_rig_stop(rig, err));
    return ps_rig_wait(rig, seconds, err);
}

ps_status ps_rig_time_attention(ps_rig *rig, double *seconds, ps_error *err)
{
    const ps_probe_layer *s = &rig->scale->layer;
    const ps_kv_types types = {PS_F16, PS_F16};
    const size_t page_bytes = PS_KV_PAGE_BYTES(types, s->n_kv_heads, s->head_size);
    const ps_attend_op attend = {
        .kv = {.kept = take(rig, s->n_slots / PS_PAGE_SLOTS * page_bytes),
               .types = types,
               .page_table = rig->page_table,
               .rows = rig->kv_rows,
               .n_rows = rig->n_rows,
               .n_heads = s->n_heads,
               .n_kv_heads = s->n_kv_heads,
               .head_size = s->head_size},
        .groups = rig->groups,
        .n_groups = count_groups(rig),
        .max_group_rows = PS_MIN(rig->n_rows, PS_GROUP_ROWS),
        .max_slots = s->n_slots,
        .q = rig->normed,
        .out = rig->out,
        .scale = 1 / sqrtf((float)s->head_size),
    };
    PS_TRY(ps_rig_start(rig, err));
    PS_TRY(
        rig->device->api->run(rig->queue, &(ps_op){.kind = PS_OP_ATTEND, .attend = attend}, err));
    PS_TRY(ps_rig_stop(rig, err));
    return ps_rig_wait(rig, seconds, err);
}
