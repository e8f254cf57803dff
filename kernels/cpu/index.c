/* The indexer: stores keys, scores blocks of positions, and lists the slots of the best. */
#include <math.h>

#include "kernels/cpu/rope.h"
#include "kernels/cpu/tiles.h"
#include "kernels/cpu/visible.h"

enum {
    QUERY_BATCH =
        PS_MAX_INDEX_HEADS, /* queries, in whole rows, for which keys are converted once */
    MAX_SCORES = 1 << 20,   /* bounds the workspace, unless that leaves threads without a row */
};

static void store_key(const ps_kv_view *kv, const ps_kv_row *row, const float *key)
{
    ISA(store_slot)(find_page(kv, row, row->slot, 0).keys, PS_F16, row->slot, key, kv->head_size);
}

static void store_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_index_store_op *op = job;
    const ps_kv_view *kv = &op->kv;
    for (size_t r = first; r < end; r++) {
        for (size_t h = 0; h < kv->n_heads; h++) {
            float *q = op->q + (r * kv->n_heads + h) * kv->head_size;
            ISA(rotate)(q, op->rope_cos_sin, r, op->n_rope_pairs, PS_ROPE_HALVES);
        }
        store_key(kv, &kv->rows[r], op->k + r * kv->head_size);
    }
}

static void store_block_key(const ps_index_store_op *op, size_t r, uint32_t first_position)
{
    const ps_kv_row *row = &op->kv.rows[r];
    const size_t size = op->kv.head_size;
    const float share = 1 / (float)op->block_size;
    float key[PS_MAX_INDEX_HEAD] = {0};
    for (uint32_t p = first_position; p < first_position + op->block_size; p++) {
        const uint32_t slot = slot_of(op->masks, row, p);
        const uint8_t *from = slot_data(find_page(&op->kv, row, slot, 0).keys, PS_F16, size, slot);
        for (size_t i = 0; i < size; i += WORDS)
            v_store(key + i, v_load(key + i) + v_load_f16(from + i * sizeof(ps_f16)) * share);
    }
    vf squares = {0};
    for (size_t i = 0; i < size; i += WORDS)
        squares = v_fma(v_load(key + i), v_load(key + i), squares);
    const float scale = 1 / sqrtf(v_sum(squares) / (float)size + op->eps);
    for (size_t i = 0; i < size; i += WORDS)
        v_store(key + i, v_load(key + i) * scale * v_load(op->gain + i));
    ISA(rotate)(key, op->block_cos_sin, r, op->n_rope_pairs, PS_ROPE_HALVES);
    store_key(&op->kv, row, key);
}

static void store_blocks(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_index_store_op *op = job;
    for (size_t r = first; r < end; r++) {
        const uint32_t n_positions = count_positions(op->masks, &op->kv.rows[r]);
        if (n_positions % op->block_size == 0)
            store_block_key(op, r, n_positions - op->block_size);
    }
}

void ISA(index_store)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_index_store_op *op = &any->index_store;
    const uint32_t grain = grain_for((size_t)op->kv.n_heads * op->kv.head_size);
    ps_pool_run(context->pool, store_rows, op, op->kv.n_rows, grain);
    ps_pool_run(context->pool, store_blocks, op, op->kv.n_rows, grain);
}

/* Some rows of one group, whose scores are in the workspace together. */
typedef struct {
    const ps_index_select_op *op;
    uint32_t first_row, n_rows;
    uint32_t n_positions[PS_GROUP_ROWS];
    uint32_t n_in_place; /* so many positions are in the slots of their numbers, for every row */
    float *scores;       /* [n_rows][stride] */
    size_t stride;
} select_job;

/* The keys of a row's blocks from `first`, and zeros after its last whole one. */
static void find_block_keys(slot_tile *keys, const select_job *job, uint32_t i, uint32_t first)
{
    const ps_index_select_op *op = job->op;
    const ps_kv_row *row = &op->kv.rows[job->first_row + i];
    keys->type = PS_F16;
    for (uint32_t b = 0; b < TILE; b++) {
        const uint32_t position = (first + b + 1) * op->block_size - 1;
        if (position >= job->n_positions[i]) {
            clear_slot(keys, b);
            continue;
        }
        const uint32_t slot = slot_of(op->masks, row, position);
        set_slot(keys, b, find_page(&op->kv, row, slot, 0).keys, op->kv.head_size, slot);
    }
}

/* The blocks from `first`, for n of the job's rows from the i-th. */
static void score_blocks(const select_job *job, uint32_t i, uint32_t n, uint32_t first,
                         const slot_tile *keys, const slot_tile *next)
{
    const ps_kv_view *kv = &job->op->kv;
    _Alignas(CACHE_LINE) float dots[QUERY_BATCH][TILE];
    float *to[QUERY_BATCH];
    const float *q[QUERY_BATCH];
    for (size_t k = 0; k < (size_t)n * kv->n_heads; k++) {
        to[k] = dots[k];
        q[k] = job->op->q + ((size_t)(job->first_row + i) * kv->n_heads + k) * kv->head_size;
    }
    score_tile(to, q, n * kv->n_heads, keys, kv->head_size, ask_for_slots(next));
    for (size_t r = 0; r < n; r++) {
        for (size_t b = 0; b < TILE; b += WORDS) {
            vf sum = {0};
            for (size_t h = 0; h < kv->n_heads; h++) /* in this order, v_max turns NaN into 0 */
                sum += v_max(v_load(dots[r * kv->n_heads + h] + b), (vf){0});
            v_store(job->scores + (i + r) * job->stride + first + b, sum);
        }
    }
}

static void score_tiles(const void *any, uint32_t first_tile, uint32_t end_tile, uint32_t thread)
{
    (void)thread;
    const select_job *job = any;
    const uint32_t last = job->n_rows - 1, block_size = job->op->block_size;
    slot_tile tiles[2];
    find_block_keys(&tiles[first_tile % 2], job, last, first_tile * TILE);
    for (uint32_t t = first_tile; t < end_tile; t++) {
        slot_tile *keys = &tiles[t % 2], *next = &tiles[(t + 1) % 2];
        const uint32_t first = t * TILE;
        const bool is_shared = (first + TILE) * block_size <= job->n_in_place;
        find_block_keys(next, job, last, first + TILE);
        for (uint32_t i = 0, n; i < job->n_rows; i += n) {
            n = is_shared ? even_piece(job->n_rows - i, QUERY_BATCH / job->op->kv.n_heads) : 1;
            if (!is_shared)
                find_block_keys(keys, job, i, first);
            score_blocks(job, i, n, first, keys, next);
        }
    }
}

/* Scores are never negative or NaN, so they order as their bits do. `n` is whole tiles. */
static uint32_t count_from(const float *scores, size_t n, int32_t least_bits)
{
    vi counts = {0};
    for (size_t i = 0; i < n; i += WORDS)
        counts -= (vi)v_load(scores + i) > least_bits - 1;
    uint32_t count = 0;
    for (size_t i = 0; i < WORDS; i++)
        count += counts[i];
    return count;
}

/* The best blocks are those whose scores reach this, less the first `n_extra` that equal it. */
typedef struct {
    int32_t bits;
    uint32_t n_extra;
} threshold;

/* Takes one pass over the scores for each bit, from the highest, until just enough remain. */
static threshold find_threshold(float *scores, uint32_t n_scores, uint32_t n_best)
{
    const size_t n_padded = ps_round_up(n_scores, TILE);
    memset(scores + n_scores, 0, (n_padded - n_scores) * sizeof *scores);
    threshold found = {0, n_scores - n_best};
    for (int32_t bit = 1 << 30; bit && found.n_extra; bit >>= 1) {
        const uint32_t count = count_from(scores, n_padded, found.bits | bit);
        if (count >= n_best)
            found = (threshold){found.bits | bit, count - n_best};
    }
    return found;
}

static uint32_t *list_slots(uint32_t *to, const uint32_t *masks, const ps_kv_row *row,
                            uint32_t first, uint32_t end)
{
    for (uint32_t position = first; position < end; position++)
        *to++ = slot_of(masks, row, position);
    return to;
}

static void list_row(const select_job *job, uint32_t i)
{
    const ps_index_select_op *op = job->op;
    const size_t r = job->first_row + i;
    const ps_kv_row row = op->kv.rows[r];
    const uint32_t size = op->block_size, n_whole = job->n_positions[i] / size;
    uint32_t *const list = op->lists.slots + r * op->lists.most;
    uint32_t *to = list, n_decided = 0; /* positions; all the later ones are listed */
    if (n_whole > op->n_blocks) {
        float *scores = job->scores + i * job->stride;
        threshold least = find_threshold(scores, n_whole, op->n_blocks);
        for (uint32_t b = 0; b < n_whole; b++) {
            const int32_t bits = (int32_t)ps_float_bits(scores[b]);
            if (bits < least.bits)
                continue;
            if (bits == least.bits && least.n_extra)
                least.n_extra--;
            else
                to = list_slots(to, op->masks, &row, b * size, (b + 1) * size);
        }
        n_decided = n_whole * size;
    }
    to = list_slots(to, op->masks, &row, n_decided, job->n_positions[i]);
    op->lists.counts[r] = (uint32_t)(to - list);
}

static void list_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    for (uint32_t i = first; i < end; i++)
        list_row(job, i);
}

static void select_rows(const ps_cpu_context *context, select_job *job)
{
    const ps_index_select_op *op = job->op;
    uint32_t n_whole = 0;
    job->n_in_place = UINT32_MAX;
    for (uint32_t i = 0; i < job->n_rows; i++) {
        const ps_kv_row *row = &op->kv.rows[job->first_row + i];
        job->n_positions[i] = count_positions(op->masks, row);
        job->n_in_place = PS_MIN(job->n_in_place, count_in_place(row, job->n_positions[i]));
        n_whole = PS_MAX(n_whole, job->n_positions[i] / op->block_size);
    }
    if (n_whole > op->n_blocks)
        ps_pool_run(context->pool, score_tiles, job, ps_div_up(n_whole, TILE),
                    grain_for((size_t)job->n_rows * TILE * op->kv.head_size));
    ps_pool_run(context->pool, list_rows, job, job->n_rows, grain_for(n_whole + op->lists.most));
}

static size_t count_scores(size_t n_slots, size_t block_size)
{
    return ps_round_up(n_slots / block_size + 1, TILE);
}

void ISA(index_select)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_index_select_op *op = &any->index_select;
    select_job job = {.op = op,
                      .scores = (float *)context->workspace,
                      .stride = count_scores(op->max_slots, op->block_size)};
    const uint32_t most_rows = PS_MAX(MAX_SCORES / job.stride, context->n_threads);
    for (const ps_row_group *group = op->groups; group < op->groups + op->n_groups; group++) {
        const uint32_t end = group->first_row + group->n_rows;
        for (job.first_row = group->first_row; job.first_row < end; job.first_row += job.n_rows) {
            job.n_rows = even_piece(end - job.first_row, most_rows);
            select_rows(context, &job);
        }
    }
}

size_t ISA(index_workspace_bytes)(const ps_op_limits *limits, uint32_t n_threads)
{
    if (!limits->index.n_heads)
        return 0;
    const size_t stride = count_scores(limits->n_slots, limits->index.block_size);
    const size_t of_a_group = PS_MIN(limits->n_rows, PS_GROUP_ROWS) * stride;
    return PS_MIN(of_a_group, PS_MAX(MAX_SCORES, n_threads * stride)) * sizeof(float);
}
