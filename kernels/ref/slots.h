/* What the definitions of attention and of the indexer share, with each other and their checks. */
#pragma once

#include "kernels/ref/ref.h"

/* For a slot up to the row's own. */
bool ps_ref_is_visible(const uint32_t *masks, const ps_kv_row *row, uint32_t slot);
uint32_t ps_ref_position(const uint32_t *masks, const ps_kv_row *row);
/* For a position up to the row's own. */
uint32_t ps_ref_slot_of(const uint32_t *masks, const ps_kv_row *row, uint32_t position);

/* Applies RoPE to one head, with the angles of one row. */
void ps_ref_rotate(float *head, const float *cos_sin, uint32_t n_pairs, ps_rope_style style);
double ps_ref_dot(const float *q, ps_ref_entry key);

double ps_ref_block_score(const ps_index_select_op *op, uint32_t r, uint32_t block);
/* Writes row r's list. `score` is asked once for each of its whole blocks, in order. */
typedef double ps_ref_score_fn(const ps_index_select_op *op, uint32_t r, uint32_t block);
void ps_ref_list_best(const ps_index_select_op *op, uint32_t r, ps_ref_score_fn *score);
