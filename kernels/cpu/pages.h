/* Where keys and values lie in the pages of a KV cache. */
#pragma once

#include "kernels/cpu/kernels.h"

/* One KV head's share of a page. In a cache of latents, the two are the same. */
typedef struct {
    uint8_t *keys, *values;
} kv_head_page;

static inline ps_type value_type(const ps_kv_view *kv)
{
    return kv->latent_size ? kv->types.keys : kv->types.values;
}

/* In the page that holds a slot of a row's sequence. */
static inline kv_head_page find_page(const ps_kv_view *kv, const ps_kv_row *row, uint32_t slot,
                                     uint32_t kv_head)
{
    const uint32_t entry = kv->page_table[row->pages + slot / PS_PAGE_SLOTS];
    const size_t key_bytes = PS_KV_HEAD_BYTES(kv->types.keys, kv->head_size);
    const size_t value_bytes = PS_KV_HEAD_BYTES(kv->types.values, kv->head_size);
    uint8_t *page = (entry & PS_TRANSIENT_PAGE ? kv->transient : kv->kv_cache) +
                    PS_KV_PAGE_BYTES(*kv) * (entry & ~PS_TRANSIENT_PAGE);
    uint8_t *keys = page + kv_head * key_bytes;
    return (kv_head_page){
        keys, kv->latent_size ? keys : page + kv->n_kv_heads * key_bytes + kv_head * value_bytes};
}

static inline size_t element_bytes(ps_type type)
{
    return type == PS_F16 ? sizeof(ps_f16) : sizeof(int8_t);
}

/* A slot's f16 values or its codes. `head` is the keys or the values of a kv_head_page. */
static inline uint8_t *slot_data(uint8_t *head, ps_type type, size_t size, size_t slot)
{
    return head + slot % PS_PAGE_SLOTS * size * element_bytes(type);
}

/* Likewise its scales, in PS_Q8_0. */
static inline ps_f16 *slot_scales(uint8_t *head, size_t size, size_t slot)
{
    return (ps_f16 *)(head + PS_PAGE_SLOTS * size) + slot % PS_PAGE_SLOTS * (size / PS_KV_BLOCK);
}
