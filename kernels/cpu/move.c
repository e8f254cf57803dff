#include "kernels/cpu/pages.h"

static void copy_slot(uint8_t *to, uint8_t *from, ps_slot_move move, ps_type type, size_t size)
{
    memcpy(slot_data(to, type, size, move.to), slot_data(from, type, size, move.from),
           size * element_bytes(type));
    if (type == PS_Q8_0)
        memcpy(slot_scales(to, size, move.to), slot_scales(from, size, move.from),
               size / PS_KV_BLOCK * sizeof(ps_f16));
}

static void move_groups(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_move_op *op = job;
    const ps_kv_view *kv = &op->kv;
    for (const ps_move_group *group = op->groups + first; group < op->groups + end; group++) {
        const ps_kv_row row = {.pages = group->pages};
        for (uint32_t i = 0; i < group->n_moves; i++) {
            const ps_slot_move move = op->moves[group->first_move + i];
            for (uint32_t h = 0; h < kv->n_kv_heads; h++) {
                const kv_head_page to = find_page(kv, &row, move.to, h);
                const kv_head_page from = find_page(kv, &row, move.from, h);
                copy_slot(to.keys, from.keys, move, kv->types.keys, kv->head_size);
                if (!kv->latent_size)
                    copy_slot(to.values, from.values, move, kv->types.values, kv->head_size);
            }
        }
    }
}

void ISA(move)(const ps_cpu_context *context, const ps_op *op)
{
    const ps_kv_view *kv = &op->move.kv;
    ps_pool_run(context->pool, move_groups, &op->move, op->move.n_groups,
                grain_for((size_t)2 * kv->n_kv_heads * kv->head_size));
}
