#include "kernels/ref/ref.h"

void ps_ref_run(const ps_op *op)
{
    switch (op->kind) {
    case PS_OP_MATMUL:
        ps_ref_matmul(&op->matmul);
        break;
    case PS_OP_NORM:
        ps_ref_norm(&op->norm);
        break;
    case PS_OP_ACTIVATE:
        ps_ref_activate(&op->activate);
        break;
    case PS_OP_ROPE_STORE:
        ps_ref_rope_store(&op->rope_store);
        break;
    case PS_OP_ATTEND:
        ps_ref_attend(&op->attend);
        break;
    case PS_OP_KINDS:
        break;
    }
}

size_t ps_ref_kv_index(const ps_kv_view *kv, const ps_kv_row *row, uint32_t slot, uint32_t kv_head)
{
    const size_t page = kv->page_table[row->pages + slot / PS_PAGE_SLOTS];
    const size_t entry = (page * kv->n_kv_heads + kv_head) * PS_PAGE_SLOTS + slot % PS_PAGE_SLOTS;
    return entry * kv->head_size;
}
