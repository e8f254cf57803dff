#include <math.h>

#include "kernels/ref/slots.h"

bool ps_ref_is_visible(const uint32_t *masks, const ps_kv_row *row, uint32_t slot)
{
    if (slot < row->n_trunk)
        return true;
    const uint32_t i = slot - row->n_trunk;
    return (masks[row->mask + i / 32] >> (i % 32)) & 1;
}

uint32_t ps_ref_position(const uint32_t *masks, const ps_kv_row *row)
{
    uint32_t n_visible = row->n_trunk;
    for (uint32_t slot = row->n_trunk; slot <= row->slot; slot++)
        n_visible += ps_ref_is_visible(masks, row, slot);
    return n_visible - 1;
}

uint32_t ps_ref_slot_of(const uint32_t *masks, const ps_kv_row *row, uint32_t position)
{
    if (position < row->n_trunk)
        return position;
    for (uint32_t slot = row->n_trunk, next = slot;; slot++)
        if (ps_ref_is_visible(masks, row, slot) && next++ == position)
            return slot;
}

double ps_ref_dot(const float *q, ps_ref_entry key)
{
    float values[PS_MAX_HEAD_SIZE];
    ps_ref_entry_read(key, values);
    double sum = 0;
    for (size_t i = 0; i < key.size; i++)
        sum += (double)q[i] * values[i];
    return sum;
}

/* Gives row r's next slot, or false after its last. `cursor` starts at 0. */
static bool next_slot(const ps_attend_op *op, size_t r, uint32_t *cursor, uint32_t *slot)
{
    if (op->lists.slots) {
        if (*cursor == op->lists.counts[r])
            return false;
        *slot = op->lists.slots[r * op->lists.most + (*cursor)++];
        return true;
    }
    const ps_kv_row *row = &op->kv.rows[r];
    while ((*slot = (*cursor)++) <= row->slot)
        if (!(op->firsts && *slot < op->firsts[r]) && ps_ref_is_visible(op->masks, row, *slot))
            return true;
    return false;
}

static void attend_head(const ps_attend_op *op, size_t r, uint32_t head)
{
    const ps_kv_view *kv = &op->kv;
    const ps_kv_row *row = &kv->rows[r];
    const uint32_t kv_head = head / (kv->n_heads / kv->n_kv_heads), size = PS_KV_VALUE_SIZE(*kv);
    const float *q = op->q + (r * kv->n_heads + head) * kv->head_size;
    double highest = op->sinks ? op->sinks[head] : -INFINITY;
    for (uint32_t cursor = 0, s; next_slot(op, r, &cursor, &s);)
        highest = fmax(highest, ps_ref_dot(q, ps_ref_key(kv, row, s, kv_head)) * op->scale);

    double total = op->sinks ? exp(op->sinks[head] - highest) : 0;
    double sums[PS_MAX_HEAD_SIZE] = {0};
    for (uint32_t cursor = 0, s; next_slot(op, r, &cursor, &s);) {
        float value[PS_MAX_HEAD_SIZE];
        ps_ref_entry_read(ps_ref_value(kv, row, s, kv_head), value);
        const double score = ps_ref_dot(q, ps_ref_key(kv, row, s, kv_head)) * op->scale;
        const double weight = exp(score - highest);
        total += weight;
        for (size_t i = 0; i < size; i++)
            sums[i] += weight * value[i];
    }
    for (size_t i = 0; i < size; i++)
        op->out[(r * kv->n_heads + head) * size + i] = (float)(sums[i] / total);
}

void ps_ref_attend(const ps_attend_op *op)
{
    for (size_t r = 0; r < op->kv.n_rows; r++)
        for (uint32_t h = 0; h < op->kv.n_heads; h++)
            attend_head(op, r, h);
}
