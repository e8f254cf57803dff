/* Which pages of KV belong to which sequence. A page's number holds for every layer. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct ps_kv ps_kv;

/* Enough for every sequence to reach its context. */
uint64_t ps_kv_pages_needed(uint32_t n_sequences, uint32_t context);

ps_status ps_kv_create(ps_kv **out, uint32_t n_sequences, uint32_t context, ps_error *err);
void ps_kv_destroy(ps_kv *kv);

/* In slots. */
uint32_t ps_kv_length(const ps_kv *kv, uint32_t sequence);
/* In the order of its slots: as many as its length needs. */
const uint32_t *ps_kv_pages(const ps_kv *kv, uint32_t sequence);

/* Grows to at most the context, or rolls back; neither needs the weights. */
void ps_kv_resize(ps_kv *kv, uint32_t sequence, uint32_t length);
