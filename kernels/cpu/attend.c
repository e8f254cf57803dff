/* Attention with a running softmax, a page at a time. A query is one head of one row. A batch of
 * queries that share a sequence and a KV head converts each page to float32 once.
 *
 * A few queries over a long context would leave threads idle, so the context is then cut into
 * parts, which are merged at the end. The cut depends on the shapes alone. With a window, the
 * context starts at the first page that some query of the batch sees. */
#include <float.h>
#include <math.h>

#include "kernels/cpu/pages.h"

enum {
    TILE_VECTORS = TILE / WORDS,
    TILE_QUERIES = 6,
    BATCH = 48,
    MAX_PARTS = 8,
    MIN_PART_SLOTS = 256,
    MAX_PART_STATES = 512, /* bounds the workspace */
};

/* What a query has gathered so far, with weights of exp(score - highest). */
typedef struct {
    vf total; /* of the weights */
    float highest;
    _Alignas(CACHE_LINE) float sums[]; /* [padded head size] */
} state;

typedef struct {
    const ps_attend_op *op;
    uint32_t ratio, batches_per_group;
    uint32_t n_parts, part_slots;
    size_t padded_size, state_bytes, thread_bytes;
    uint8_t *threads; /* for each: a page as floats, and a batch's scores and states */
    uint8_t *parts;   /* states, [query][part] */
} attend_job;

typedef struct {
    uint32_t n;
    const ps_kv_row *rows[BATCH], *last_row;
    const float *q[BATCH];
    state *states[BATCH];
    float *scores[BATCH], *sums[BATCH];
} batch;

/* Memory to ask for during a product, `step` bytes further with each of its terms. */
typedef struct {
    const uint8_t *start;
    size_t step;
} lookahead;

/* to[i][column + c] += a[i][k] b[k][c], for k < depth and `width` vectors of c. `next` makes one
 * head of a page for each product, fetched while the arithmetic goes on. */
INLINE void multiply_strip(float *const *to, size_t column, const float *const *a, size_t n,
                           const float *b, size_t width, size_t depth, lookahead next)
{
    vf sums[TILE_QUERIES * TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < n * width; i++)
        sums[i] = v_load(to[i / width] + column + i % width * WORDS);
    for (size_t k = 0; k < depth; k++) {
        prefetch(next.start, k * next.step);
        UNROLL
        for (size_t i = 0; i < n * width; i++)
            sums[i] =
                v_fma(v_splat(a[i / width][k]), v_load(b + k * TILE + i % width * WORDS), sums[i]);
    }
    UNROLL
    for (size_t i = 0; i < n * width; i++)
        v_store(to[i / width] + column + i % width * WORDS, sums[i]);
}

/* The same for TILE columns, in strips whose sums fit in the registers. Inlined, it would have
 * too few left for its pointers. */
__attribute__((noinline)) static void multiply_columns(float *const *to, size_t column,
                                                       const float *const *a, uint32_t n_queries,
                                                       const float *b, size_t depth, lookahead next)
{
    for (uint32_t first = 0, piece; first < n_queries; first += piece) {
        piece = even_piece(n_queries - first, TILE_QUERIES);
        UNROLL
        for (size_t n = 1; n <= TILE_QUERIES; n++) {
            const size_t width = n * TILE_VECTORS <= 8 ? TILE_VECTORS : 2;
            for (size_t c = 0; n == piece && c < TILE; c += width * WORDS)
                multiply_strip(to + first, column + c, a + first, n, b + c, width, depth, next);
        }
    }
}

static uint32_t window_start(const ps_attend_op *op, const ps_kv_row *row)
{
    return op->firsts ? op->firsts[row - op->kv.rows] : 0;
}

/* A bit for each slot of the page that starts at `first`. */
static uint32_t find_visible(const ps_attend_op *op, const ps_kv_row *row, uint32_t first)
{
    const uint32_t n_before = PS_MAX(window_start(op, row), first) - first;
    const uint32_t in_window = n_before < TILE ? UINT32_MAX << n_before : 0;
    if (row->n_trunk >= first + TILE)
        return in_window;
    uint32_t visible = row->n_trunk > first ? (1U << (row->n_trunk - first)) - 1 : 0;
    for (uint32_t s = PS_MAX(first, row->n_trunk); s <= row->slot && s < first + TILE; s++) {
        const uint32_t i = s - row->n_trunk;
        visible |= ((op->masks[row->mask + i / 32] >> (i % 32)) & 1) << (s - first);
    }
    return visible & in_window;
}

INLINE void raise_highest(state *s, float score, size_t padded_size)
{
    if (!(score > s->highest))
        return;
    const vf factor = v_exp(v_splat(s->highest - score));
    s->highest = score;
    s->total *= factor;
    for (size_t i = 0; i < padded_size; i += WORDS)
        v_store(s->sums + i, v_load(s->sums + i) * factor);
}

/* Turns a page's scores into weights. */
static void weigh(const attend_job *job, state *s, float *scores, uint32_t visible)
{
    vu bits = {0};
    UNROLL
    for (int i = 0; i < WORDS; i++)
        bits[i] = 1U << i;

    vf scaled[TILE_VECTORS], top = v_splat(-INFINITY);
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        scaled[v] = v_load(scores + v * WORDS) * job->op->scale;
        if (visible != UINT32_MAX)
            scaled[v] =
                v_select((bits & (visible >> (v * WORDS))) != 0, scaled[v], v_splat(-INFINITY));
        top = v_max(top, scaled[v]);
    }
    raise_highest(s, v_highest(top), job->padded_size);
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        const vf weights = v_exp(scaled[v] - s->highest);
        v_store(scores + v * WORDS, weights);
        s->total += weights;
    }
}

static void attend_page(const attend_job *job, const batch *b, float *page, uint32_t kv_head,
                        uint32_t first_slot)
{
    const ps_kv_view *kv = &job->op->kv;
    const ps_kv_row *last = b->last_row;
    const size_t size = kv->head_size;
    const page_head head = find_head(kv, last, first_slot, kv_head);
    const page_head next = find_head(kv, last, PS_MIN(first_slot + TILE, last->slot), kv_head);
    const size_t key_step = PS_KV_HEAD_BYTES(kv->types.keys, 1);
    const size_t value_step = PS_KV_HEAD_BYTES(kv->types.values, 1);
    float scales[TILE * PS_MAX_HEAD_SIZE / PS_KV_BLOCK];

    if (kv->types.keys == PS_Q8_0) {
        load_scales(scales, head.keys, size);
        load_q8_keys(page, head.keys, size, scales);
    } else {
        load_f16_keys(page, (const ps_f16 *)head.keys, size);
    }
    for (uint32_t i = 0; i < b->n; i++)
        memset(b->scores[i], 0, TILE * sizeof(float));
    multiply_columns(b->scores, 0, b->q, b->n, page, size, (lookahead){head.values, value_step});

    uint32_t seen = 0;
    for (uint32_t i = 0; i < b->n; i++) {
        const uint32_t visible = find_visible(job->op, b->rows[i], first_slot);
        weigh(job, b->states[i], b->scores[i], visible);
        seen |= visible;
    }
    const bool has_scales = kv->types.values == PS_Q8_0;
    if (has_scales)
        load_scales(scales, head.values, size);
    for (size_t column = 0; column < size; column += TILE) {
        if (has_scales)
            load_q8_values(page, head.values, size, column, seen, scales);
        else
            load_f16_values(page, (const ps_f16 *)head.values, size, column, seen);
        multiply_columns(b->sums, column, (const float *const *)b->scores, b->n, page, TILE,
                         (lookahead){next.keys + column * key_step, key_step});
    }
}

/* `sink` may be NULL. */
static void begin(const attend_job *job, state *s, const float *sink)
{
    memset(s, 0, job->state_bytes);
    s->highest = sink && !(*sink < -FLT_MAX) ? *sink : -FLT_MAX;
    s->total[0] = sink ? 1 : 0;
}

static void finish(const state *s, float *out, size_t size)
{
    const float inverse = 1 / v_sum(s->total);
    for (size_t i = 0; i < size; i += WORDS)
        v_store_some(out + i, v_load(s->sums + i) * inverse, size - i);
}

static state *part_state(const attend_job *job, size_t query, size_t part)
{
    return (state *)(job->parts + (query * job->n_parts + part) * job->state_bytes);
}

/* An item is [group][KV head][batch][part]. Groups of fewer rows than the most have empty ones. */
static void attend_item(const attend_job *job, uint32_t item, uint32_t thread)
{
    const ps_attend_op *op = job->op;
    const uint32_t part = item % job->n_parts, batches = item / job->n_parts;
    const uint32_t first = batches % job->batches_per_group * BATCH;
    const uint32_t heads = batches / job->batches_per_group, kv_head = heads % op->kv.n_kv_heads;
    const ps_row_group group = op->groups[heads / op->kv.n_kv_heads];
    if (first >= group.n_rows * job->ratio)
        return;

    batch b = {.n = PS_MIN(BATCH, group.n_rows * job->ratio - first)};
    b.last_row = &op->kv.rows[group.first_row + (first + b.n - 1) / job->ratio];
    float *page = (float *)(job->threads + thread * job->thread_bytes);
    float *scores = page + TILE * job->padded_size;
    uint8_t *states = (uint8_t *)(scores + (size_t)b.n * TILE);
    uint32_t lowest = UINT32_MAX;
    for (size_t i = 0; i < b.n; i++) {
        const size_t row = group.first_row + (first + i) / job->ratio;
        const size_t head = (size_t)kv_head * job->ratio + (first + i) % job->ratio;
        const size_t query = row * op->kv.n_heads + head;
        b.rows[i] = &op->kv.rows[row];
        b.q[i] = op->q + query * op->kv.head_size;
        b.scores[i] = scores + i * TILE;
        b.states[i] = job->n_parts > 1 ? part_state(job, query, part)
                                       : (state *)(states + i * job->state_bytes);
        b.sums[i] = b.states[i]->sums;
        begin(job, b.states[i], op->sinks && part == 0 ? &op->sinks[head] : NULL);
        lowest = PS_MIN(lowest, window_start(op, b.rows[i]));
    }

    const uint32_t start = lowest / TILE * TILE + part * job->part_slots;
    const uint32_t end = PS_MIN(start + job->part_slots, b.last_row->slot + 1);
    for (uint32_t slot = start; slot < end; slot += TILE)
        attend_page(job, &b, page, kv_head, slot);
    for (size_t i = 0; i < b.n && job->n_parts == 1; i++)
        finish(b.states[i], op->out + (b.q[i] - op->q), op->kv.head_size);
}

static void attend_items(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    for (uint32_t item = first; item < end; item++)
        attend_item(job, item, thread);
}

static void merge_queries(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const attend_job *job = any;
    for (size_t query = first; query < end; query++) {
        state *whole = part_state(job, query, 0);
        for (size_t part = 1; part < job->n_parts; part++) {
            const state *s = part_state(job, query, part);
            raise_highest(whole, s->highest, job->padded_size);
            const vf factor = v_exp(v_splat(s->highest - whole->highest));
            whole->total += factor * s->total;
            for (size_t i = 0; i < job->padded_size; i += WORDS)
                v_store(whole->sums + i,
                        v_fma(factor, v_load(s->sums + i), v_load(whole->sums + i)));
        }
        finish(whole, job->op->out + query * job->op->kv.head_size, job->op->kv.head_size);
    }
}

static attend_job lay_out(size_t n_queries, size_t head_size)
{
    attend_job job = {.padded_size = ps_round_up(head_size, TILE)};
    job.state_bytes = sizeof(state) + job.padded_size * sizeof(float);
    job.thread_bytes = job.padded_size * TILE * sizeof(float) +
                       PS_MIN(n_queries, BATCH) * (TILE * sizeof(float) + job.state_bytes);
    return job;
}

static size_t most_parts(size_t n_slots)
{
    return PS_MIN(MAX_PARTS, n_slots / MIN_PART_SLOTS);
}

void ISA(attend)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_attend_op *op = &any->attend;
    const uint32_t n_queries = op->kv.n_rows * op->kv.n_heads;
    attend_job job = lay_out(n_queries, op->kv.head_size);
    job.op = op;
    job.ratio = op->kv.n_heads / op->kv.n_kv_heads;
    job.batches_per_group = ps_div_up((size_t)op->max_group_rows * job.ratio, BATCH);
    const uint32_t n_slots =
        op->firsts ? PS_MIN(op->max_span + TILE, op->max_slots) : op->max_slots;
    job.n_parts = PS_MAX(1, PS_MIN(most_parts(n_slots), MAX_PART_STATES / n_queries));
    job.part_slots = ps_round_up(ps_div_up(n_slots, job.n_parts), TILE);
    job.threads = context->workspace;
    job.parts = job.threads + context->n_threads * job.thread_bytes;

    const uint32_t n_batches = op->n_groups * op->kv.n_kv_heads * job.batches_per_group;
    ps_pool_run(context->pool, attend_items, &job, n_batches * job.n_parts, 1);
    if (job.n_parts > 1)
        ps_pool_run(context->pool, merge_queries, &job, n_queries,
                    grain_for(job.n_parts * job.padded_size));
}

size_t ISA(attend_workspace_bytes)(const ps_op_limits *limits, uint32_t n_threads)
{
    const size_t n_queries = (size_t)limits->n_rows * limits->n_heads;
    const size_t n_states = PS_MIN(MAX_PART_STATES, n_queries * most_parts(limits->n_slots));
    const attend_job job = lay_out(n_queries, limits->head_size);
    return n_threads * job.thread_bytes + n_states * job.state_bytes;
}
