/* The definition of every operation: plain loops in double, on host memory, never optimised. */
#pragma once

#include "base/op.h"

void ps_ref_run(const ps_op *op);

void ps_ref_matmul(const ps_matmul_op *op);
void ps_ref_norm(const ps_norm_op *op);
void ps_ref_activate(const ps_activate_op *op);
void ps_ref_rope_store(const ps_rope_store_op *op);
void ps_ref_attend(const ps_attend_op *op);

/* Where a head of one of a row's slots starts in kv->keys and kv->values. */
size_t ps_ref_kv_index(const ps_kv_view *kv, const ps_kv_row *row, uint32_t slot, uint32_t kv_head);
