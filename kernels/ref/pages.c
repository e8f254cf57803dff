/* Where keys and values lie in their pages, and how they are rounded. */
#include <math.h>

#include "kernels/ref/ref.h"

/* `heads` is where the keys or the values start in a page. */
static ps_ref_entry find_entry(const ps_kv_view *kv, const ps_kv_row *row, uint32_t slot,
                               uint32_t kv_head, ps_type type, size_t heads)
{
    const uint32_t page = kv->page_table[row->pages + slot / PS_PAGE_SLOTS];
    const size_t size = kv->head_size, first = slot % PS_PAGE_SLOTS * size;
    uint8_t *head = (page & PS_TRANSIENT_PAGE ? kv->transient : kv->kv_cache) +
                    (page & ~PS_TRANSIENT_PAGE) * PS_KV_PAGE_BYTES(*kv) + heads +
                    kv_head * PS_KV_HEAD_BYTES(type, size);
    if (type == PS_F16)
        return (ps_ref_entry){type, kv->head_size, (ps_f16 *)head + first, NULL};
    ps_f16 *scales = (ps_f16 *)(head + PS_PAGE_SLOTS * size);
    return (ps_ref_entry){type, kv->head_size, head + first, scales + first / PS_KV_BLOCK};
}

ps_ref_entry ps_ref_key(const ps_kv_view *kv, const ps_kv_row *row, uint32_t slot, uint32_t kv_head)
{
    return find_entry(kv, row, slot, kv_head, kv->types.keys, 0);
}

ps_ref_entry ps_ref_value(const ps_kv_view *kv, const ps_kv_row *row, uint32_t slot,
                          uint32_t kv_head)
{
    if (kv->latent_size) {
        ps_ref_entry start = ps_ref_key(kv, row, slot, kv_head);
        start.size = kv->latent_size;
        return start;
    }
    return find_entry(kv, row, slot, kv_head, kv->types.values,
                      kv->n_kv_heads * PS_KV_HEAD_BYTES(kv->types.keys, kv->head_size));
}

static float clamp(float value)
{
    const float largest = 65504;
    return fabsf(value) > largest ? copysignf(largest, value) : value;
}

/* In float32, so that every device can give the same codes. A block too small for any f16 scale
 * gets codes of 0, and so does one that holds NaN. */
static ps_f16 quantise(int8_t *codes, const float *block)
{
    float peak = 0;
    for (size_t i = 0; i < PS_KV_BLOCK; i++)
        if (isnan(block[i]) || fabsf(clamp(block[i])) > peak)
            peak = fabsf(clamp(block[i]));
    for (size_t i = 0; i < PS_KV_BLOCK; i++)
        codes[i] = (int8_t)(peak > 1e-30F ? rintf(clamp(block[i]) * (127 / peak)) : 0);
    return ps_f16_from_float(peak / 127);
}

void ps_ref_entry_write(ps_ref_entry entry, const float *head)
{
    if (entry.type == PS_F16)
        for (size_t i = 0; i < entry.size; i++)
            ((ps_f16 *)entry.data)[i] = ps_f16_from_float(clamp(head[i]));
    else
        for (size_t i = 0; i < entry.size; i += PS_KV_BLOCK)
            entry.scales[i / PS_KV_BLOCK] = quantise((int8_t *)entry.data + i, head + i);
}

void ps_ref_entry_read(ps_ref_entry entry, float *head)
{
    if (entry.type == PS_F16)
        for (size_t i = 0; i < entry.size; i++)
            head[i] = ps_f16_to_float(((const ps_f16 *)entry.data)[i]);
    else
        for (size_t i = 0; i < entry.size; i++)
            head[i] = (float)((const int8_t *)entry.data)[i] *
                      ps_f16_to_float(entry.scales[i / PS_KV_BLOCK]);
}
