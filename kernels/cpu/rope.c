#include "kernels/cpu/kernels.h"

/* A plain loop, which the compiler vectorises. */
INLINE void turn_pairs(float *a, float *b, size_t step, const float *restrict turns, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        const float x = a[i * step], y = b[i * step];
        a[i * step] = x * turns[2 * i] - y * turns[2 * i + 1];
        b[i * step] = x * turns[2 * i + 1] + y * turns[2 * i];
    }
}

static void turn(const ps_rope_store_op *op, size_t row, float *head)
{
    if (!op->n_turns)
        return;
    const float *turns = op->turns + row * op->n_turns * 2;
    if (op->style == PS_ROPE_PAIRS)
        turn_pairs(head, head + 1, 2, turns, op->n_turns);
    else
        turn_pairs(head, head + op->n_turns, 1, turns, op->n_turns);
}

static void store(ps_f16 *to, const float *head, size_t n)
{
    const vf largest = v_splat(65504);
    ps_f16 halves[PS_MAX_HEAD_SIZE];
    for (size_t i = 0; i < n; i += WORDS) {
        const vf v = v_load_some(head + i, n - i);
        v_store_f16(halves + i, v_select(v > largest, largest, v_max(-largest, v)));
    }
    memcpy(to, halves, n * sizeof *to);
}

static void rope_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_rope_store_op *op = job;
    const ps_kv_view *kv = &op->kv;
    const size_t size = kv->head_size;
    for (size_t r = first; r < end; r++) {
        for (size_t h = 0; h < kv->n_heads; h++)
            turn(op, r, op->q + (r * kv->n_heads + h) * size);

        const ps_kv_row *row = &kv->rows[r];
        for (uint32_t h = 0; h < kv->n_kv_heads; h++) {
            const size_t from = (r * kv->n_kv_heads + h) * size;
            const size_t to = page_start(kv, row, row->slot, h) + row->slot % PS_PAGE_SLOTS * size;
            float key[PS_MAX_HEAD_SIZE];
            memcpy(key, op->k + from, size * sizeof *key);
            turn(op, r, key);
            store(kv->keys + to, key, size);
            store(kv->values + to, op->v + from, size);
        }
    }
}

void ISA(rope_store)(const ps_cpu_context *context, const ps_op *op)
{
    const ps_kv_view *kv = &op->rope_store.kv;
    ps_pool_run(context->pool, rope_rows, &op->rope_store, kv->n_rows,
                grain_for((size_t)kv->n_heads * kv->head_size));
}
