/* Attention with a running softmax, a page at a time. A query is one head of one row. A batch of
 * queries that share a sequence and a KV head converts each page to float32 once.
 *
 * A query's bits depend only on the keys and values that it sees, and on their positions in its
 * text. They do not depend on the slots that hold them, on other rows, or on threads:
 *
 * - Weights are found for TILE positions at a time. A branch's ancestors are first put side by
 * side, as plain decoding would have stored them.
 * - Stripes of positions are dealt in turn to PARTS sums, which are merged in order. One thread
 * finds them all, unless a few queries over a long context would leave threads idle. */
#include <float.h>
#include <math.h>

#include "kernels/cpu/pages.h"
#include "kernels/cpu/visible.h"

enum {
    TILE_VECTORS = TILE / WORDS,
    TILE_QUERIES = 6,
    BATCH = 48,
    PARTS = 8,
    STRIPE = 4 * TILE,
    MIN_SHARED_SLOTS = 512, /* a shorter context is not worth sharing among threads */
    MAX_PART_STATES = 2048, /* bounds the workspace */
    BATCHES_A_THREAD = 4,   /* enough to keep them all busy */
};

/* What a query has gathered so far, with weights of exp(score - base). */
typedef struct {
    vf total;                          /* of the weights */
    float base;                        /* near the highest score */
    _Alignas(CACHE_LINE) float sums[]; /* [padded head size] */
} state;

typedef struct {
    const ps_attend_op *op;
    uint32_t ratio, batches_per_group;
    uint32_t n_shares; /* items for each batch: 1, or one for each part */
    size_t padded_size, state_bytes, thread_bytes;
    uint8_t *threads; /* for each: a page as floats, and two scores and two states for each query */
    uint8_t *parts;   /* states, [query][share] */
} attend_job;

/* The queries that take part in a page's products. */
typedef struct {
    uint32_t n;
    const float *q[BATCH];
    float *scores[BATCH], *sums[BATCH]; /* the scores are by slot */
} operands;

typedef struct {
    operands all;
    const ps_kv_row *rows[BATCH], *last_row;
    state *states[BATCH];
    uint32_t kv_head, first; /* the first query, among those of its KV head */
    uint32_t start, end;     /* positions: all that some query sees */
    uint32_t n_in_place; /* so many positions are in the slots of their numbers, for every query */
    float *page;
    float *by_position; /* [n][TILE], for scores that are not in place */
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

/* Weights may reach e^4 before the sums are scaled down, so that this is seldom needed. */
INLINE void raise_base(state *s, float score, size_t padded_size)
{
    if (!(score > s->base + 4))
        return;
    const vf factor = v_exp(v_splat(s->base - score));
    s->base = score;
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
    raise_base(s, v_highest(top), job->padded_size);
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        const vf weights = v_exp(scaled[v] - s->base);
        v_store(scores + v * WORDS, weights);
        s->total += weights;
    }
}

static page_head head_at(const attend_job *job, const batch *b, uint32_t slot)
{
    return find_head(&job->op->kv, b->last_row, PS_MIN(slot, b->last_row->slot), b->kv_head);
}

static void find_scores(const attend_job *job, const operands *o, float *page, page_head head)
{
    const ps_kv_view *kv = &job->op->kv;
    if (kv->types.keys == PS_Q8_0) {
        float scales[TILE * PS_MAX_HEAD_SIZE / PS_KV_BLOCK];
        load_scales(scales, head.keys, kv->head_size);
        load_q8_keys(page, head.keys, kv->head_size, scales);
    } else {
        load_f16_keys(page, (const ps_f16 *)head.keys, kv->head_size);
    }
    for (uint32_t i = 0; i < o->n; i++)
        memset(o->scores[i], 0, TILE * sizeof(float));
    multiply_columns(o->scores, 0, o->q, o->n, page, kv->head_size,
                     (lookahead){head.values, PS_KV_HEAD_BYTES(kv->types.values, 1)});
}

/* The scores have become weights. `seen` has a bit for each slot that some query sees. */
static void add_values(const attend_job *job, const operands *o, float *page, page_head head,
                       uint32_t seen, page_head next)
{
    const ps_kv_view *kv = &job->op->kv;
    const size_t size = kv->head_size, key_step = PS_KV_HEAD_BYTES(kv->types.keys, 1);
    const bool has_scales = kv->types.values == PS_Q8_0;
    float scales[TILE * PS_MAX_HEAD_SIZE / PS_KV_BLOCK];
    if (has_scales)
        load_scales(scales, head.values, size);
    for (size_t column = 0; column < size; column += TILE) {
        if (has_scales)
            load_q8_values(page, head.values, size, column, seen, scales);
        else
            load_f16_values(page, (const ps_f16 *)head.values, size, column, seen);
        multiply_columns(o->sums, column, (const float *const *)o->scores, o->n, page, TILE,
                         (lookahead){next.keys + column * key_step, key_step});
    }
}

/* TILE positions from `first`, which are in one page. */
static void attend_in_place(const attend_job *job, const batch *b, uint32_t first, page_head next)
{
    const page_head head = head_at(job, b, first);
    find_scores(job, &b->all, b->page, head);
    uint32_t seen = 0;
    for (uint32_t i = 0; i < b->all.n; i++) {
        const uint32_t visible = find_visible(job->op, b->rows[i], first);
        weigh(job, b->states[i], b->all.scores[i], visible);
        seen |= visible;
    }
    add_values(job, &b->all, b->page, head, seen, next);
}

/* The queries whose ranges have slots that they see in the page from slot `first`. Gives every
 * query's bits for those slots, and returns their union. */
static uint32_t choose_operands(operands *o, uint32_t *bits, const attend_job *job, const batch *b,
                                const slot_range *ranges, uint32_t first)
{
    uint32_t seen = o->n = 0;
    for (uint32_t i = 0; i < b->all.n; i++) {
        bits[i] = find_visible(job->op, b->rows[i], first) &
                  bits_between(first, ranges[i].first_slot, ranges[i].end_slot);
        seen |= bits[i];
        o->q[o->n] = b->all.q[i];
        o->scores[o->n] = b->all.scores[i];
        o->sums[o->n] = b->all.sums[i];
        o->n += bits[i] != 0;
    }
    return seen;
}

/* TILE positions from `first`, which may lie in any later slots. A score is the same in any slot,
 * and slots rise with positions, so only the weighing needs them side by side. */
static void attend_scattered(const attend_job *job, const batch *b, uint32_t first, page_head next)
{
    slot_range ranges[BATCH];
    uint32_t bits[BATCH], at[BATCH], end_slot = 0;
    operands o;
    for (uint32_t i = 0; i < b->all.n; i++) {
        const bool is_new = i == 0 || b->rows[i] != b->rows[i - 1];
        ranges[i] = is_new ? find_range(job->op, b->rows[i], first) : ranges[i - 1];
        at[i] = ranges[i].offset;
        end_slot = PS_MAX(end_slot, ranges[i].end_slot);
    }
    for (uint32_t slot = first; slot < end_slot; slot += TILE) {
        if (!choose_operands(&o, bits, job, b, ranges, slot))
            continue;
        find_scores(job, &o, b->page, head_at(job, b, slot));
        for (size_t i = 0; i < b->all.n; i++)
            for (uint32_t left = bits[i]; left; left &= left - 1)
                b->by_position[i * TILE + at[i]++] = b->all.scores[i][__builtin_ctz(left)];
    }
    for (size_t i = 0; i < b->all.n; i++) {
        if (at[i] > ranges[i].offset)
            weigh(job, b->states[i], b->by_position + i * TILE,
                  bits_between(0, ranges[i].offset, at[i]));
        at[i] = ranges[i].offset;
    }
    for (uint32_t slot = first; slot < end_slot; slot += TILE) {
        const uint32_t seen = choose_operands(&o, bits, job, b, ranges, slot);
        if (!seen)
            continue;
        for (size_t i = 0; i < b->all.n; i++) {
            memset(b->all.scores[i], 0, TILE * sizeof(float));
            for (uint32_t left = bits[i]; left; left &= left - 1)
                b->all.scores[i][__builtin_ctz(left)] = b->by_position[i * TILE + at[i]++];
        }
        add_values(job, &o, b->page, head_at(job, b, slot), seen, next);
    }
}

/* The first position from `position` on that belongs to the part. */
static uint32_t next_in_part(uint32_t position, uint32_t part)
{
    const uint32_t n_stripes = (part - position / STRIPE) % PARTS;
    return n_stripes ? (position / STRIPE + n_stripes) * STRIPE : position;
}

/* `sink` may be NULL. */
static void begin(const attend_job *job, state *s, const float *sink)
{
    memset(s, 0, job->state_bytes);
    s->base = sink && !(*sink < -FLT_MAX) ? *sink : -FLT_MAX;
    s->total[0] = sink ? 1 : 0;
}

static void finish(const state *s, float *out, size_t size)
{
    const float inverse = 1 / v_sum(s->total);
    for (size_t i = 0; i < size; i += WORDS)
        v_store_some(out + i, v_load(s->sums + i) * inverse, size - i);
}

/* Each query's part goes to a state: the first at `states`, and the others `step` bytes apart. */
static void attend_part(const attend_job *job, batch *b, uint32_t part, uint8_t *states,
                        size_t step)
{
    const ps_attend_op *op = job->op;
    for (size_t i = 0; i < b->all.n; i++) {
        b->states[i] = (state *)(states + i * step);
        b->all.sums[i] = b->states[i]->sums;
        const size_t head = (size_t)b->kv_head * job->ratio + (b->first + i) % job->ratio;
        begin(job, b->states[i], op->sinks && part == 0 ? &op->sinks[head] : NULL);
    }
    for (uint32_t first = next_in_part(b->start, part), next; first < b->end; first = next) {
        next = next_in_part(first + TILE, part);
        const page_head ahead =
            head_at(job, b, next < b->end ? next : next_in_part(b->start, (part + 1) % PARTS));
        if (first + TILE <= b->n_in_place)
            attend_in_place(job, b, first, ahead);
        else
            attend_scattered(job, b, first, ahead);
    }
}

/* A part with nothing in it changes nothing, so it may be left out. */
static void merge(const attend_job *job, state *whole, const state *part)
{
    raise_base(whole, part->base, job->padded_size);
    const vf factor = v_exp(v_splat(part->base - whole->base));
    whole->total += factor * part->total;
    for (size_t i = 0; i < job->padded_size; i += WORDS)
        v_store(whole->sums + i, v_fma(factor, v_load(part->sums + i), v_load(whole->sums + i)));
}

static void attend_parts(const attend_job *job, batch *b, uint8_t *wholes)
{
    const size_t step = job->state_bytes;
    attend_part(job, b, 0, wholes, step);
    for (uint32_t part = 1; part < PARTS; part++) {
        if (next_in_part(b->start, part) >= b->end)
            continue;
        attend_part(job, b, part, wholes + b->all.n * step, step);
        for (size_t i = 0; i < b->all.n; i++)
            merge(job, (state *)(wholes + i * step), b->states[i]);
    }
    for (size_t i = 0; i < b->all.n; i++)
        finish((state *)(wholes + i * step), job->op->out + (b->all.q[i] - job->op->q),
               job->op->kv.head_size);
}

/* Queries are counted by KV head here, so that a batch's follow one another. */
static uint8_t *part_state(const attend_job *job, size_t kv_head, size_t query, size_t part)
{
    const size_t n_queries = (size_t)job->op->kv.n_rows * job->ratio;
    return job->parts + ((kv_head * n_queries + query) * job->n_shares + part) * job->state_bytes;
}

static size_t query_offset(const attend_job *job, size_t kv_head, size_t query)
{
    const ps_kv_view *kv = &job->op->kv;
    return (query / job->ratio * kv->n_heads + kv_head * job->ratio + query % job->ratio) *
           kv->head_size;
}

/* An item is [group][KV head][batch][share]. Groups of fewer rows than the most have empty ones. */
static void attend_item(const attend_job *job, uint32_t item, uint32_t thread)
{
    const ps_attend_op *op = job->op;
    const uint32_t share = item % job->n_shares, batches = item / job->n_shares;
    const uint32_t n_before = batches % job->batches_per_group * BATCH;
    const uint32_t heads = batches / job->batches_per_group;
    const ps_row_group group = op->groups[heads / op->kv.n_kv_heads];
    if (n_before >= group.n_rows * job->ratio)
        return;

    const uint32_t first = group.first_row * job->ratio + n_before;
    const uint32_t n = PS_MIN(BATCH, group.n_rows * job->ratio - n_before);
    batch b = {.all.n = n,
               .last_row = &op->kv.rows[(first + n - 1) / job->ratio],
               .kv_head = heads % op->kv.n_kv_heads,
               .first = first,
               .start = UINT32_MAX,
               .n_in_place = UINT32_MAX,
               .page = (float *)(job->threads + thread * job->thread_bytes)};
    float *scores = b.page + TILE * job->padded_size;
    b.by_position = scores + (size_t)n * TILE;
    for (uint32_t i = 0; i < n; i++) {
        const ps_kv_row *row = b.rows[i] = &op->kv.rows[(first + i) / job->ratio];
        b.all.q[i] = op->q + query_offset(job, b.kv_head, first + i);
        b.all.scores[i] = scores + (size_t)i * TILE;
        if (i && row == b.rows[i - 1])
            continue;
        const uint32_t position = position_of(op, row, row->slot);
        b.start = PS_MIN(b.start, position_of(op, row, window_start(op, row)) / TILE * TILE);
        b.end = PS_MAX(b.end, position + 1);
        b.n_in_place = PS_MIN(b.n_in_place, position == row->slot ? UINT32_MAX : row->n_trunk);
    }
    if (job->n_shares == 1)
        attend_parts(job, &b, (uint8_t *)(b.by_position + (size_t)n * TILE));
    else
        attend_part(job, &b, share, part_state(job, b.kv_head, first, share),
                    job->n_shares * job->state_bytes);
}

static void attend_items(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    for (uint32_t item = first; item < end; item++)
        attend_item(job, item, thread);
}

/* An item is [KV head][query]. */
static void merge_queries(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const attend_job *job = any;
    const size_t n_queries = (size_t)job->op->kv.n_rows * job->ratio;
    for (size_t item = first; item < end; item++) {
        const size_t kv_head = item / n_queries, query = item % n_queries;
        state *whole = (state *)part_state(job, kv_head, query, 0);
        for (size_t part = 1; part < job->n_shares; part++)
            merge(job, whole, (state *)part_state(job, kv_head, query, part));
        finish(whole, job->op->out + query_offset(job, kv_head, query), job->op->kv.head_size);
    }
}

static attend_job lay_out(size_t n_queries, size_t head_size)
{
    attend_job job = {.padded_size = ps_round_up(head_size, TILE)};
    job.state_bytes = sizeof(state) + job.padded_size * sizeof(float);
    job.thread_bytes = job.padded_size * TILE * sizeof(float) +
                       2 * PS_MIN(n_queries, BATCH) * (TILE * sizeof(float) + job.state_bytes);
    return job;
}

static size_t count_parts(size_t n_slots)
{
    return PS_MIN(PARTS, ps_div_up(n_slots, STRIPE));
}

void ISA(attend)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_attend_op *op = &any->attend;
    const uint32_t n_queries = op->kv.n_rows * op->kv.n_heads;
    attend_job job = lay_out(n_queries, op->kv.head_size);
    job.op = op;
    job.ratio = op->kv.n_heads / op->kv.n_kv_heads;
    job.batches_per_group = ps_div_up((size_t)op->max_group_rows * job.ratio, BATCH);
    job.threads = context->workspace;
    job.parts = job.threads + context->n_threads * job.thread_bytes;

    const uint32_t n_batches = op->n_groups * op->kv.n_kv_heads * job.batches_per_group;
    const uint32_t n_slots = op->firsts ? PS_MIN(op->max_span, op->max_slots) : op->max_slots;
    const bool is_shared = n_slots >= MIN_SHARED_SLOTS &&
                           n_batches < BATCHES_A_THREAD * context->n_threads &&
                           n_queries * count_parts(op->max_slots) <= MAX_PART_STATES;
    job.n_shares = is_shared ? count_parts(op->max_slots) : 1;
    ps_pool_run(context->pool, attend_items, &job, n_batches * job.n_shares, 1);
    if (is_shared)
        ps_pool_run(context->pool, merge_queries, &job, n_queries,
                    grain_for(job.n_shares * job.padded_size));
}

size_t ISA(attend_workspace_bytes)(const ps_op_limits *limits, uint32_t n_threads)
{
    const size_t n_queries = (size_t)limits->n_rows * limits->n_heads;
    const size_t n_parts = limits->n_slots < MIN_SHARED_SLOTS ? 0 : count_parts(limits->n_slots);
    const attend_job job = lay_out(n_queries, limits->head_size);
    return n_threads * job.thread_bytes +
           PS_MIN(MAX_PART_STATES, n_queries * n_parts) * job.state_bytes;
}
