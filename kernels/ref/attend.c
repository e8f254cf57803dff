#include <math.h>

#include "kernels/ref/ref.h"

static bool is_visible(const ps_attend_op *op, const ps_kv_row *row, uint32_t slot)
{
    if (op->firsts && slot < op->firsts[row - op->kv.rows])
        return false;
    if (slot < row->n_trunk)
        return true;
    const uint32_t i = slot - row->n_trunk;
    return (op->masks[row->mask + i / 32] >> (i % 32)) & 1;
}

static double score(const ps_attend_op *op, const float *q, ps_ref_entry entry)
{
    float key[PS_MAX_HEAD_SIZE];
    ps_ref_entry_read(entry, key);
    double sum = 0;
    for (size_t i = 0; i < entry.size; i++)
        sum += (double)q[i] * key[i];
    return sum * op->scale;
}

static void attend_head(const ps_attend_op *op, const ps_kv_row *row, uint32_t head, const float *q,
                        float *out)
{
    const ps_kv_view *kv = &op->kv;
    const uint32_t kv_head = head / (kv->n_heads / kv->n_kv_heads);
    double highest = op->sinks ? op->sinks[head] : -INFINITY;
    for (uint32_t s = 0; s <= row->slot; s++)
        if (is_visible(op, row, s))
            highest = fmax(highest, score(op, q, ps_ref_key(kv, row, s, kv_head)));

    double total = op->sinks ? exp(op->sinks[head] - highest) : 0;
    double sums[PS_MAX_HEAD_SIZE] = {0};
    for (uint32_t s = 0; s <= row->slot; s++) {
        if (!is_visible(op, row, s))
            continue;
        float value[PS_MAX_HEAD_SIZE];
        ps_ref_entry_read(ps_ref_value(kv, row, s, kv_head), value);
        const double weight = exp(score(op, q, ps_ref_key(kv, row, s, kv_head)) - highest);
        total += weight;
        for (size_t i = 0; i < kv->head_size; i++)
            sums[i] += weight * value[i];
    }
    for (size_t i = 0; i < kv->head_size; i++)
        out[i] = (float)(sums[i] / total);
}

void ps_ref_attend(const ps_attend_op *op)
{
    const ps_kv_view *kv = &op->kv;
    for (size_t r = 0; r < kv->n_rows; r++) {
        for (uint32_t h = 0; h < kv->n_heads; h++) {
            const size_t at = (r * kv->n_heads + h) * kv->head_size;
            attend_head(op, &kv->rows[r], h, op->q + at, op->out + at);
        }
    }
}
