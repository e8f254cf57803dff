/* What rope.c shares with the indexer. */
#pragma once

#include "kernels/cpu/pages.h"

/* Applies RoPE to one head. `cos_sin` has the angles of all rows, and may be NULL without pairs. */
void ISA(rotate)(float *head, const float *cos_sin, size_t row, uint32_t n_pairs,
                 ps_rope_style style);
/* Rounds one head into a slot. `to` is the keys or the values of a kv_head_page. */
void ISA(store_slot)(uint8_t *to, ps_type type, size_t slot, const float *head, size_t size);
