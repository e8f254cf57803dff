#include "tools/probe/microbench.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/arena.h"
#include "base/random.h"

/* Gives finite, normal values of every type that can be timed, from any multiple of 4. Blocks of an
 * even size have their scales as f16 at even offsets. So each 16-bit word is made a number that is
 * about 0.5 as an f16, and about 1e-4 as a bf16 or as the top of a float, with either sign. Four of
 * their top nibbles, which make IQ1_M's scale, are as ordinary. No byte is NaN as an 8-bit float.
 */
static void fill_random(uint8_t *memory, size_t bytes)
{
    ps_random random = {1};
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        const uint64_t words = (ps_random_next(&random) & 0x80FE80FE80FE80FE) | 0x3800380038003800;
        memcpy(memory + at, &words, sizeof words);
    }
}

bool ps_microbench_can_time(uint32_t type)
{
    const ps_quant *quant = ps_quant_find(type);
    return quant && quant->decode_block &&
           (quant->block_bytes % 2 == 0 || quant->block_values == 1);
}

static ps_op_limits op_limits(const ps_microbench *bench)
{
    const ps_probe_layer *s = &bench->scale->layer;
    return (ps_op_limits){bench->n_rows,        s->n_ff,       s->n_ff,
                          s->n_heads,           s->n_kv_heads, s->head_size,
                          .n_slots = s->n_slots};
}

static uint32_t count_groups(const ps_microbench *bench)
{
    return (uint32_t)ps_div_up(bench->n_rows, PS_GROUP_ROWS);
}

/* Lays the scratch memory out from `base`, or only measures it. */
static size_t carve(ps_microbench *bench, uint8_t *base)
{
    const ps_probe_scale *scale = bench->scale;
    const size_t n_rows = bench->n_rows = PS_MIN(bench->device->ubatch_rows, scale->max_rows);
    const ps_op_limits limits = op_limits(bench);
    ps_arena arena = {.base = bench->scratch = base};
    bench->page_table =
        ps_arena_take(&arena, scale->layer.n_slots / PS_PAGE_SLOTS * sizeof(uint32_t));
    bench->kv_rows = ps_arena_take(&arena, n_rows * sizeof *bench->kv_rows);
    bench->groups = ps_arena_take(&arena, count_groups(bench) * sizeof *bench->groups);
    bench->normed = ps_arena_take(&arena, n_rows * scale->layer.n_embd * sizeof(float));
    bench->up = ps_arena_take(&arena, n_rows * scale->layer.n_ff * sizeof(float));
    bench->gate = ps_arena_take(&arena, n_rows * scale->layer.n_ff * sizeof(float));
    bench->out = ps_arena_take(&arena, n_rows * scale->layer.n_embd * sizeof(float));
    bench->workspace =
        ps_arena_take(&arena, bench->device->api->workspace_bytes(bench->device, &limits));
    return arena.used;
}

size_t ps_microbench_scratch_bytes(ps_device *device, const ps_probe_scale *scale)
{
    return carve(&(ps_microbench){.device = device, .scale = scale}, NULL);
}

/* Writes the tables that attention reads, as they lie in scratch memory. Returns their size. */
static size_t describe_rows(const ps_microbench *bench, uint8_t *host)
{
    uint32_t *pages = (uint32_t *)host;
    ps_kv_row *rows = (ps_kv_row *)(host + ((uint8_t *)bench->kv_rows - bench->scratch));
    ps_row_group *groups = (ps_row_group *)(host + ((uint8_t *)bench->groups - bench->scratch));
    for (uint32_t page = 0; page < bench->scale->layer.n_slots / PS_PAGE_SLOTS; page++)
        pages[page] = page;
    for (uint32_t row = 0, slot = bench->scale->layer.n_slots - bench->n_rows; row < bench->n_rows;
         row++, slot++)
        rows[row] = (ps_kv_row){.slot = slot, .n_trunk = slot + 1};
    for (uint32_t first = 0; first < bench->n_rows; first += PS_GROUP_ROWS)
        *groups++ = (ps_row_group){first, PS_MIN(PS_GROUP_ROWS, bench->n_rows - first)};
    return (size_t)((uint8_t *)bench->normed - bench->scratch);
}

/* Repeats the piece over `bytes` of the GPU's memory, and waits. */
static ps_status spread(ps_microbench *bench, uint8_t *to, size_t bytes, const uint8_t *piece,
                        ps_error *err)
{
    const size_t step = bench->scale->piece_bytes;
    for (size_t at = 0; at < bytes; at += step)
        PS_TRY(bench->device->api->copy(bench->queue, PS_UPLOAD, to + at, piece,
                                        PS_MIN(step, bytes - at), err));
    PS_TRY(ps_timer_stop(&bench->timer, bench->queue, err));
    return bench->device->api->event_sync(bench->timer.ended, err);
}

static ps_status fill_memory(ps_microbench *bench, uint8_t *piece, ps_error *err)
{
    uint8_t *activations = (uint8_t *)bench->normed;
    const size_t bytes = (size_t)(bench->workspace - activations);
    if (bench->device->is_host) {
        describe_rows(bench, bench->scratch);
        fill_random(activations, bytes);
        fill_random(bench->pool, bench->pool_bytes);
        return PS_OK;
    }
    PS_TRY(spread(bench, bench->scratch, describe_rows(bench, piece), piece, err));
    fill_random(piece, bench->scale->piece_bytes);
    PS_TRY(spread(bench, activations, bytes, piece, err));
    return spread(bench, bench->pool, bench->pool_bytes, piece, err);
}

ps_status ps_microbench_open(ps_microbench *bench, ps_device *device, const ps_probe_scale *scale,
                             uint8_t *pool, size_t pool_bytes, uint8_t *piece, ps_error *err)
{
    assert(scale->layer.n_heads * scale->layer.head_size ==
           scale->layer.n_embd); /* queries share the FFN's buffers */
    *bench =
        (ps_microbench){.device = device, .scale = scale, .pool = pool, .pool_bytes = pool_bytes};
    const ps_device_api *api = device->api;
    void *scratch;
    PS_TRY(api->memory_alloc(device, &scratch, carve(bench, NULL), err));
    carve(bench, scratch);
    const ps_op_limits limits = op_limits(bench);
    PS_TRY(api->queue_create(device, &bench->queue, &limits, bench->workspace, err));
    PS_TRY(ps_timer_open(&bench->timer, device, err));
    return fill_memory(bench, piece, err);
}

void ps_microbench_close(ps_microbench *bench)
{
    if (!bench->device)
        return;
    const ps_device_api *api = bench->device->api;
    api->queue_destroy(bench->queue);
    ps_timer_close(&bench->timer);
    api->memory_free(bench->device, bench->scratch);
}

static uint8_t *take(ps_microbench *bench, size_t bytes)
{
    assert(bytes <= bench->pool_bytes);
    if (bench->next + bytes > bench->pool_bytes)
        bench->next = 0;
    uint8_t *taken = bench->pool + bench->next;
    bench->next += ps_round_up(bytes, PS_ARENA_ALIGNMENT);
    return taken;
}

static uint32_t part_of(uint32_t whole, uint32_t n_parts)
{
    return PS_MAX(whole / PS_FFN_PARTS * n_parts, PS_WIDTH_STEP);
}

ps_unit_size ps_microbench_ffn_size(const ps_microbench *bench, ps_type type, uint32_t n_parts)
{
    const uint64_t n_embd = bench->scale->layer.n_embd, n_ff = bench->scale->layer.n_ff;
    const uint64_t n = 2 * n_embd * part_of(n_ff, n_parts) + n_ff * part_of(n_embd, n_parts);
    return (ps_unit_size){.bytes = ps_quant_bytes(type, n), .n_macs = n};
}

static ps_matmul matmul_of(ps_microbench *bench, ps_type type, uint32_t n_in, uint32_t n_out,
                           float *y)
{
    return (ps_matmul){
        .weights = take(bench, ps_quant_bytes(type, (size_t)n_in * n_out)),
        .type = type,
        .n_out = n_out,
        .y = y,
        .y_stride = n_out,
        .accumulate = y == bench->out,
    };
}

/* As the engine runs one, but each starts from the same input, so that values stay ordinary. */
static ps_status run_ffn(ps_microbench *bench, ps_ffn_sample sample, ps_error *err)
{
    const uint32_t n_embd = bench->scale->layer.n_embd, n_ff = bench->scale->layer.n_ff,
                   n_rows = sample.n_rows;
    const uint32_t n_up = part_of(n_ff, sample.n_parts);
    const ps_norm_op norm = {
        .x = (const float *)bench->pool,
        .y = bench->normed,
        .gain = (const float *)bench->pool,
        .n_rows = PS_MAX(n_rows * sample.n_parts / PS_FFN_PARTS, 1),
        .width = n_embd,
        .scale = 1,
        .eps = 1e-12F,
    };
    ps_matmul_op widen = {.x = bench->normed, .n_rows = n_rows, .n_in = n_embd, .n_matmuls = 2};
    widen.matmuls[0] = matmul_of(bench, sample.type, n_embd, n_up, bench->up);
    widen.matmuls[1] = matmul_of(bench, sample.type, n_embd, n_up, bench->gate);
    ps_matmul_op narrow = {.x = bench->gate, .n_rows = n_rows, .n_in = n_ff, .n_matmuls = 1};
    narrow.matmuls[0] =
        matmul_of(bench, sample.type, n_ff, part_of(n_embd, sample.n_parts), bench->out);
    const ps_op ops[] = {
        {.kind = PS_OP_NORM, .norm = norm},
        {.kind = PS_OP_MATMUL, .matmul = widen},
        {.kind = PS_OP_ACTIVATE,
         .activate = {bench->gate, bench->up, (size_t)n_rows * n_up, PS_SILU}},
        {.kind = PS_OP_MATMUL, .matmul = narrow},
    };
    for (size_t i = 0; i < PS_COUNT(ops); i++)
        PS_TRY(bench->device->api->run(bench->queue, &ops[i], err));
    return PS_OK;
}

ps_status ps_microbench_time_ffns(ps_microbench *bench, ps_ffn_sample sample, double *seconds,
                                  ps_error *err)
{
    PS_TRY(ps_timer_start(&bench->timer, bench->queue, err));
    for (uint32_t unit = 0; unit < sample.n_units; unit++)
        PS_TRY(run_ffn(bench, sample, err));
    PS_TRY(ps_timer_stop(&bench->timer, bench->queue, err));
    return ps_timer_wait(&bench->timer, seconds, err);
}

ps_status ps_microbench_time_attention(ps_microbench *bench, double *seconds, ps_error *err)
{
    const ps_probe_layer *s = &bench->scale->layer;
    const ps_kv_types types = {PS_F16, PS_F16};
    const size_t page_bytes = PS_KV_PAGE_BYTES(
        ((ps_kv_view){.types = types, .n_kv_heads = s->n_kv_heads, .head_size = s->head_size}));
    const ps_attend_op attend = {
        .kv = {.kv_cache = take(bench, s->n_slots / PS_PAGE_SLOTS * page_bytes),
               .types = types,
               .page_table = bench->page_table,
               .rows = bench->kv_rows,
               .n_rows = bench->n_rows,
               .n_heads = s->n_heads,
               .n_kv_heads = s->n_kv_heads,
               .head_size = s->head_size},
        .groups = bench->groups,
        .n_groups = count_groups(bench),
        .max_group_rows = PS_MIN(bench->n_rows, PS_GROUP_ROWS),
        .max_slots = s->n_slots,
        .q = bench->normed,
        .out = bench->out,
        .scale = 1 / sqrtf((float)s->head_size),
    };
    PS_TRY(ps_timer_start(&bench->timer, bench->queue, err));
    PS_TRY(bench->device->api->run(bench->queue, &(ps_op){.kind = PS_OP_ATTEND, .attend = attend},
                                   err));
    PS_TRY(ps_timer_stop(&bench->timer, bench->queue, err));
    return ps_timer_wait(&bench->timer, seconds, err);
}
