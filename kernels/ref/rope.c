#include "kernels/ref/slots.h"

void ps_ref_rotate(float *head, const float *cos_sin, uint32_t n_pairs, ps_rope_style style)
{
    for (size_t i = 0; i < n_pairs; i++) {
        float *a = style == PS_ROPE_PAIRS ? &head[2 * i] : &head[i];
        float *b = style == PS_ROPE_PAIRS ? a + 1 : a + n_pairs;
        const double cosine = cos_sin[2 * i], sine = cos_sin[2 * i + 1];
        const double turned_a = *a * cosine - *b * sine;
        *b = (float)(*a * sine + *b * cosine);
        *a = (float)turned_a;
    }
}

static void turn(const ps_rope_store_op *op, size_t row, float *head)
{
    if (op->n_rope_pairs)
        ps_ref_rotate(head + op->first_rotated, op->rope_cos_sin + row * op->n_rope_pairs * 2,
                      op->n_rope_pairs, op->style);
}

void ps_ref_rope_store(const ps_rope_store_op *op)
{
    const ps_kv_view *kv = &op->kv;
    for (size_t r = 0; r < kv->n_rows; r++) {
        for (size_t h = 0; h < kv->n_heads; h++)
            turn(op, r, op->q + (r * kv->n_heads + h) * kv->head_size);
        const size_t n_queries = (size_t)kv->n_heads * kv->head_size;
        for (size_t i = 0; op->q_scales && i < n_queries; i++)
            op->q[r * n_queries + i] *= op->q_scales[r];

        for (uint32_t h = 0; h < kv->n_kv_heads; h++) {
            const size_t from = (r * kv->n_kv_heads + h) * kv->head_size;
            const ps_kv_row *row = &kv->rows[r];
            float key[PS_MAX_HEAD_SIZE];
            memcpy(key, op->k + from, kv->head_size * sizeof *key);
            turn(op, r, key);
            ps_ref_entry_write(ps_ref_key(kv, row, row->slot, h), key);
            if (!kv->latent_size)
                ps_ref_entry_write(ps_ref_value(kv, row, row->slot, h), op->v + from);
        }
    }
}
