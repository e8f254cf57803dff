#include <string.h>

#include "kernels/ref/ref.h"

static void copy_entry(ps_ref_entry to, ps_ref_entry from)
{
    memcpy(to.data, from.data, to.size * (to.type == PS_F16 ? sizeof(ps_f16) : sizeof(int8_t)));
    if (to.scales && from.scales)
        memcpy(to.scales, from.scales, to.size / PS_KV_BLOCK * sizeof *to.scales);
}

void ps_ref_move(const ps_move_op *op)
{
    const ps_kv_view *kv = &op->kv;
    for (uint32_t g = 0; g < op->n_groups; g++) {
        const ps_kv_row row = {.pages = op->groups[g].pages};
        for (uint32_t i = 0; i < op->groups[g].n_moves; i++) {
            const ps_slot_move move = op->moves[op->groups[g].first_move + i];
            for (uint32_t h = 0; h < kv->n_kv_heads; h++) {
                copy_entry(ps_ref_key(kv, &row, move.to, h), ps_ref_key(kv, &row, move.from, h));
                if (!kv->latent_size)
                    copy_entry(ps_ref_value(kv, &row, move.to, h),
                               ps_ref_value(kv, &row, move.from, h));
            }
        }
    }
}
