#include "engine/kv.h"

#include <assert.h>
#include <stdlib.h>

#include "base/op.h"
#include "base/size.h"

struct ps_kv {
    size_t pages_each;
    uint32_t *lengths;    /* [n_sequences] */
    uint32_t *tables;     /* [n_sequences][pages_each] */
    uint32_t *free_pages; /* a stack */
    uint32_t n_free;
    uint32_t words[];
};

uint64_t ps_kv_pages_needed(uint32_t n_sequences, uint32_t context)
{
    return n_sequences * ps_div_up(context, PS_PAGE_SLOTS);
}

ps_status ps_kv_create(ps_kv **out, uint32_t n_sequences, uint32_t context, ps_error *err)
{
    const uint64_t n_pages = ps_kv_pages_needed(n_sequences, context);
    ps_kv *kv = *out = calloc(1, sizeof *kv + (n_sequences + 2 * n_pages) * sizeof(uint32_t));
    if (!kv)
        return ps_fail_memory(err, "the KV page tables");
    kv->pages_each = ps_kv_pages_needed(1, context);
    kv->lengths = kv->words;
    kv->tables = kv->lengths + n_sequences;
    kv->free_pages = kv->tables + n_pages;
    for (; kv->n_free < n_pages; kv->n_free++)
        kv->free_pages[kv->n_free] = (uint32_t)n_pages - 1 - kv->n_free;
    return PS_OK;
}

void ps_kv_destroy(ps_kv *kv)
{
    free(kv);
}

uint32_t ps_kv_length(const ps_kv *kv, uint32_t sequence)
{
    return kv->lengths[sequence];
}

const uint32_t *ps_kv_pages(const ps_kv *kv, uint32_t sequence)
{
    return kv->tables + sequence * kv->pages_each;
}

void ps_kv_resize(ps_kv *kv, uint32_t sequence, uint32_t length)
{
    uint32_t *table = kv->tables + sequence * kv->pages_each;
    size_t n_held = ps_div_up(kv->lengths[sequence], PS_PAGE_SLOTS);
    const size_t n_wanted = ps_div_up(length, PS_PAGE_SLOTS);
    assert(n_wanted <= kv->pages_each);
    while (n_held < n_wanted)
        table[n_held++] = kv->free_pages[--kv->n_free];
    while (n_held > n_wanted)
        kv->free_pages[kv->n_free++] = table[--n_held];
    kv->lengths[sequence] = length;
}
