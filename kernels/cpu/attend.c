/* Attention with a running softmax, a page at a time. A query is one head of one row. A batch of
 * queries that share a sequence and a KV head converts each page to float32 once.
 *
 * A query's bits depend only on the keys and values that it sees, and on their positions in its
 * text. They do not depend on the slots that hold them, on other rows, or on threads:
 *
 * - Weights are found for TILE positions at a time. A branch's ancestors are first put side by
 *   side, as plain decoding would have stored them. In sparse attention, the places in a row's
 *   list stand for positions.
 * - Stripes of positions are dealt in turn to PARTS sums, which are merged in order. One thread
 *   finds them all, unless a few queries over a long context would leave threads idle. */
#include <float.h>
#include <math.h>

#include "kernels/cpu/tiles.h"
#include "kernels/cpu/visible.h"

enum {
    BATCH = 64, /* a whole row of 64 heads that share a latent, or half of one of 128 */
    PARTS = 8,
    STRIPE = 4 * TILE,
    MIN_SHARED_SLOTS = 512, /* a shorter context is not worth sharing among threads */
    MAX_PART_STATES = 2048, /* bounds the workspace */
    BATCHES_A_THREAD = 4,   /* enough to keep them all busy */
    CONVERSION_QUERIES = 4, /* converting a page takes about as long as the products of so many */
};

/* What a query has gathered so far, with weights of exp(score - base). */
typedef struct {
    vf total;                          /* of the weights */
    float base;                        /* near the highest score */
    _Alignas(CACHE_LINE) float sums[]; /* [padded value size] */
} state;

typedef struct {
    const ps_attend_op *op;
    uint32_t ratio, batch_size, batches_per_group;
    uint32_t n_shares; /* items for each batch: 1, or one for each part */
    size_t padded_size, state_bytes, thread_bytes;
    uint8_t *threads; /* for each: two tiles of scores and two states for each query */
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
    float *by_position;  /* [n][TILE], for scores that are not in place */
} batch;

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

static kv_head_page page_at(const attend_job *job, const batch *b, uint32_t slot)
{
    return find_page(&job->op->kv, b->last_row, PS_MIN(slot, b->last_row->slot), b->kv_head);
}

/* Meanwhile the values are fetched, or the next page where they are the keys. */
static void find_scores(const attend_job *job, const operands *o, kv_head_page page,
                        kv_head_page next)
{
    const ps_kv_view *kv = &job->op->kv;
    slot_tile keys;
    const uint8_t *ahead[TILE];
    set_page(&keys, kv->types.keys, page.keys, kv->head_size, UINT32_MAX);
    score_tile(o->scores, o->q, o->n, &keys, kv->head_size,
               ask_for_page(ahead, kv->latent_size ? next.keys : page.values, value_type(kv)));
}

/* The scores have become weights. `seen` has a bit for each slot that some query sees. */
static void add_values(const attend_job *job, const operands *o, kv_head_page page, uint32_t seen,
                       kv_head_page next)
{
    const ps_kv_view *kv = &job->op->kv;
    slot_tile values;
    const uint8_t *ahead[TILE];
    set_page(&values, value_type(kv), page.values, kv->head_size, seen);
    add_tile(o->sums, o->scores, o->n, &values, PS_KV_VALUE_SIZE(*kv),
             ask_for_page(ahead, next.keys, kv->types.keys));
}

/* TILE positions from `first`, which are in one page. */
static void attend_in_place(const attend_job *job, const batch *b, uint32_t first,
                            kv_head_page next)
{
    const kv_head_page page = page_at(job, b, first);
    find_scores(job, &b->all, page, next);
    uint32_t seen = 0;
    for (uint32_t i = 0; i < b->all.n; i++) {
        const uint32_t visible = find_visible(job->op, b->rows[i], first);
        weigh(job, b->states[i], b->all.scores[i], visible);
        seen |= visible;
    }
    add_values(job, &b->all, page, seen, next);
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
static void attend_scattered(const attend_job *job, const batch *b, uint32_t first,
                             kv_head_page next)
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
        find_scores(job, &o, page_at(job, b, slot), next);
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
        add_values(job, &o, page_at(job, b, slot), seen, next);
    }
}

/* The first position from `position` on that belongs to the part. */
static uint32_t next_in_part(uint32_t position, uint32_t part)
{
    const uint32_t n_stripes = (part - position / STRIPE) % PARTS;
    return n_stripes ? (position / STRIPE + n_stripes) * STRIPE : position;
}

/* TILE places of a row's list. */
typedef struct {
    slot_tile keys, values;
    uint32_t n_slots;
} listed_tile;

static void find_listed(listed_tile *tile, const attend_job *job, const batch *b, uint32_t query,
                        uint32_t first)
{
    const ps_kv_view *kv = &job->op->kv;
    const ps_slot_lists *lists = &job->op->lists;
    const size_t r = (size_t)(b->rows[query] - kv->rows);
    tile->n_slots = PS_MIN(TILE, PS_MAX(lists->counts[r], first) - first);
    tile->keys.type = kv->types.keys;
    tile->values.type = kv->types.values;
    for (size_t i = 0; i < tile->n_slots; i++) {
        const uint32_t slot = lists->slots[r * lists->most + first + i];
        const kv_head_page page = find_page(kv, b->rows[query], slot, b->kv_head);
        set_slot(&tile->keys, i, page.keys, kv->head_size, slot);
        set_slot(&tile->values, i, page.values, kv->head_size, slot);
    }
    for (size_t i = tile->n_slots; i < TILE; i++) {
        clear_slot(&tile->keys, i);
        clear_slot(&tile->values, i);
    }
}

/* The batch's rows take turns with each tile of their lists. Neighbouring rows list many of the
 * same slots, which the later ones then find in the processor's cache. */
static void attend_listed(const attend_job *job, const batch *b, uint32_t part)
{
    const operands *o = &b->all;
    const size_t size = job->op->kv.head_size;
    listed_tile tiles[2], *now = &tiles[0], *next = &tiles[1];
    uint32_t first = next_in_part(0, part), i = 0;
    find_listed(now, job, b, i, first);
    while (first < b->end) {
        const uint32_t n = PS_MIN(o->n - i, job->ratio - (b->first + i) % job->ratio);
        const uint32_t next_i = (i + n) % o->n;
        first = next_i ? first : next_in_part(first + TILE, part);
        find_listed(next, job, b, next_i, first);
        if (now->n_slots) {
            score_tile(o->scores + i, o->q + i, n, &now->keys, size, ask_for_slots(&now->values));
            for (uint32_t k = i; k < i + n; k++)
                weigh(job, b->states[k], o->scores[k], bits_between(0, 0, now->n_slots));
            add_tile(o->sums + i, o->scores + i, n, &now->values, size, ask_for_slots(&next->keys));
        }
        listed_tile *const done = now;
        now = next;
        next = done;
        i = next_i;
    }
}

/* `sink` may be NULL. */
static void begin(const attend_job *job, state *s, const float *sink)
{
    memset(s, 0, job->state_bytes);
    s->base = sink && !(*sink < -FLT_MAX) ? *sink : -FLT_MAX;
    s->total[0] = sink ? 1 : 0;
}

/* `query` counts the heads of all rows. */
static void finish(const attend_job *job, const state *s, size_t query)
{
    const size_t size = PS_KV_VALUE_SIZE(job->op->kv);
    const float inverse = 1 / v_sum(s->total);
    for (size_t i = 0; i < size; i += WORDS)
        v_store_some(job->op->out + query * size + i, v_load(s->sums + i) * inverse, size - i);
}

/* From a query's number among those of its KV head, to its number among all. */
static size_t find_query(const attend_job *job, size_t kv_head, size_t query)
{
    return query / job->ratio * job->op->kv.n_heads + kv_head * job->ratio + query % job->ratio;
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
    if (op->lists.slots) {
        attend_listed(job, b, part);
        return;
    }
    for (uint32_t first = next_in_part(b->start, part), next; first < b->end; first = next) {
        next = next_in_part(first + TILE, part);
        const kv_head_page ahead =
            page_at(job, b, next < b->end ? next : next_in_part(b->start, (part + 1) % PARTS));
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
        finish(job, (state *)(wholes + i * step), find_query(job, b->kv_head, b->first + i));
}

/* Queries are counted by KV head here, so that a batch's follow one another. */
static uint8_t *part_state(const attend_job *job, size_t kv_head, size_t query, size_t part)
{
    const size_t n_queries = (size_t)job->op->kv.n_rows * job->ratio;
    return job->parts + ((kv_head * n_queries + query) * job->n_shares + part) * job->state_bytes;
}

/* Widens the batch's positions to take in a row's. */
static void add_to_batch(batch *b, const ps_attend_op *op, const ps_kv_row *row)
{
    const uint32_t n_positions =
        op->lists.slots ? op->lists.counts[row - op->kv.rows] : count_positions(op->masks, row);
    b->start = PS_MIN(b->start, position_of(op->masks, row, window_start(op, row)) / TILE * TILE);
    b->end = PS_MAX(b->end, n_positions);
    b->n_in_place = PS_MIN(b->n_in_place, count_in_place(row, n_positions));
}

/* An item is [group][KV head][batch][share]. Groups of fewer rows than the most have empty ones. */
static void attend_item(const attend_job *job, uint32_t item, uint32_t thread)
{
    const ps_attend_op *op = job->op;
    const uint32_t share = item % job->n_shares, batches = item / job->n_shares;
    const uint32_t n_before = batches % job->batches_per_group * job->batch_size;
    const uint32_t heads = batches / job->batches_per_group;
    const ps_row_group group = op->groups[heads / op->kv.n_kv_heads];
    if (n_before >= group.n_rows * job->ratio)
        return;

    const uint32_t first = group.first_row * job->ratio + n_before;
    const uint32_t n = PS_MIN(job->batch_size, group.n_rows * job->ratio - n_before);
    batch b = {.all.n = n,
               .last_row = &op->kv.rows[(first + n - 1) / job->ratio],
               .kv_head = heads % op->kv.n_kv_heads,
               .first = first,
               .start = UINT32_MAX,
               .n_in_place = UINT32_MAX};
    float *scores = (float *)(job->threads + thread * job->thread_bytes);
    b.by_position = scores + (size_t)n * TILE;
    for (uint32_t i = 0; i < n; i++) {
        const ps_kv_row *row = b.rows[i] = &op->kv.rows[(first + i) / job->ratio];
        b.all.q[i] = op->q + find_query(job, b.kv_head, first + i) * op->kv.head_size;
        b.all.scores[i] = scores + (size_t)i * TILE;
        if (i == 0 || row != b.rows[i - 1])
            add_to_batch(&b, op, row);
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
        finish(job, whole, find_query(job, kv_head, query));
    }
}

static attend_job lay_out(size_t n_queries, size_t value_size)
{
    attend_job job = {.padded_size = ps_round_up(value_size, TILE)};
    job.state_bytes = sizeof(state) + job.padded_size * sizeof(float);
    job.thread_bytes = 2 * PS_MIN(n_queries, BATCH) * (TILE * sizeof(float) + job.state_bytes);
    return job;
}

static size_t count_parts(size_t n_slots)
{
    return PS_MIN(PARTS, ps_div_up(n_slots, STRIPE));
}

/* The most queries in a batch. Smaller batches convert each page more often, but can keep more
 * threads busy. Each batch of a group's `n_queries` makes `n_copies` items. */
static uint32_t choose_batch_size(uint32_t n_queries, uint32_t n_copies, uint32_t n_threads)
{
    const uint32_t fewest = ps_div_up(n_queries, BATCH);
    if (fewest * n_copies >= BATCHES_A_THREAD * n_threads)
        return BATCH;
    uint32_t best = BATCH;
    size_t least_time = SIZE_MAX;
    for (uint32_t n = fewest; n <= PS_MIN(ps_div_up(n_queries, TILE_QUERIES), fewest + n_threads);
         n++) {
        const uint32_t size = ps_div_up(n_queries, n);
        const size_t time =
            ps_div_up((size_t)n * n_copies, n_threads) * (size + CONVERSION_QUERIES);
        best = time < least_time ? size : best;
        least_time = PS_MIN(time, least_time);
    }
    return best;
}

void ISA(attend)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_attend_op *op = &any->attend;
    const uint32_t n_queries = op->kv.n_rows * op->kv.n_heads;
    attend_job job = lay_out(n_queries, PS_KV_VALUE_SIZE(op->kv));
    job.op = op;
    job.ratio = op->kv.n_heads / op->kv.n_kv_heads;
    job.threads = context->workspace;
    job.parts = job.threads + context->n_threads * job.thread_bytes;

    const uint32_t group_queries = op->max_group_rows * job.ratio;
    const uint32_t n_heads = op->n_groups * op->kv.n_kv_heads; /* of all groups */
    const uint32_t n_positions =
        op->lists.slots ? PS_MIN(op->lists.most, op->max_slots) : op->max_slots;
    const uint32_t n_seen = op->firsts ? PS_MIN(op->max_span, n_positions) : n_positions;
    const bool is_shared =
        n_seen >= MIN_SHARED_SLOTS &&
        n_heads * ps_div_up(group_queries, BATCH) < (size_t)BATCHES_A_THREAD * context->n_threads &&
        n_queries * count_parts(n_positions) <= MAX_PART_STATES;
    job.n_shares = is_shared ? count_parts(n_positions) : 1;
    job.batch_size = choose_batch_size(group_queries, n_heads * job.n_shares, context->n_threads);
    job.batches_per_group = ps_div_up(group_queries, job.batch_size);
    ps_pool_run(context->pool, attend_items, &job, n_heads * job.batches_per_group * job.n_shares,
                1);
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
