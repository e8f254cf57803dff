#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "kernels/ref/slots.h"

static void store_block_key(const ps_index_store_op *op, size_t r, uint32_t first_position)
{
    const ps_kv_row *row = &op->kv.rows[r];
    const size_t size = op->kv.head_size;
    float key[PS_MAX_INDEX_HEAD];
    double mean[PS_MAX_INDEX_HEAD] = {0}, squares = 0;
    for (uint32_t p = first_position; p < first_position + op->block_size; p++) {
        ps_ref_entry_read(ps_ref_key(&op->kv, row, ps_ref_slot_of(op->masks, row, p), 0), key);
        for (size_t i = 0; i < size; i++)
            mean[i] += (double)key[i] / op->block_size;
    }
    for (size_t i = 0; i < size; i++)
        squares += mean[i] * mean[i];
    for (size_t i = 0; i < size; i++)
        key[i] = (float)(op->gain[i] * mean[i] / sqrt(squares / (double)size + op->eps));
    if (op->n_rope_pairs)
        ps_ref_rotate(key, op->block_cos_sin + r * op->n_rope_pairs * 2, op->n_rope_pairs,
                      PS_ROPE_HALVES);
    ps_ref_entry_write(ps_ref_key(&op->kv, row, row->slot, 0), key);
}

void ps_ref_index_store(const ps_index_store_op *op)
{
    const ps_kv_view *kv = &op->kv;
    ps_ref_rope_store(&(ps_rope_store_op){.kv = *kv,
                                          .q = op->q,
                                          .k = op->k,
                                          .rope_cos_sin = op->rope_cos_sin,
                                          .n_rope_pairs = op->n_rope_pairs,
                                          .style = PS_ROPE_HALVES});
    /* That rotated the keys too, which the indexer stores as they came. */
    for (size_t r = 0; r < kv->n_rows; r++)
        ps_ref_entry_write(ps_ref_key(kv, &kv->rows[r], kv->rows[r].slot, 0),
                           op->k + r * kv->head_size);
    for (size_t r = 0; r < kv->n_rows; r++) {
        const uint32_t n_positions = ps_ref_position(op->masks, &kv->rows[r]) + 1;
        if (n_positions % op->block_size == 0)
            store_block_key(op, r, n_positions - op->block_size);
    }
}

double ps_ref_block_score(const ps_index_select_op *op, uint32_t r, uint32_t block)
{
    const ps_kv_view *kv = &op->kv;
    const uint32_t slot = ps_ref_slot_of(op->masks, &kv->rows[r], (block + 1) * op->block_size - 1);
    const ps_ref_entry key = ps_ref_key(kv, &kv->rows[r], slot, 0);
    double sum = 0;
    for (size_t h = 0; h < kv->n_heads; h++) /* fmax drops a NaN */
        sum += fmax(ps_ref_dot(op->q + ((size_t)r * kv->n_heads + h) * kv->head_size, key), 0);
    return sum;
}

typedef struct {
    double score;
    uint32_t block;
} candidate;

static int by_block(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return (a->block > b->block) - (a->block < b->block);
}

static int best_first(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->score == b->score ? by_block(b, a) : a->score < b->score ? 1 : -1;
}

void ps_ref_list_best(const ps_index_select_op *op, uint32_t r, ps_ref_score_fn *score)
{
    const ps_kv_row *row = &op->kv.rows[r];
    const uint32_t n_positions = ps_ref_position(op->masks, row) + 1;
    const uint32_t n_whole = n_positions / op->block_size, n_best = PS_MIN(n_whole, op->n_blocks);
    candidate *blocks = calloc(n_whole + 1, sizeof *blocks);
    assert(blocks);
    for (uint32_t b = 0; b < n_whole; b++)
        blocks[b] = (candidate){score(op, r, b), b};
    qsort(blocks, n_whole, sizeof *blocks, best_first);
    qsort(blocks, n_best, sizeof *blocks, by_block);
    blocks[n_best].block = n_whole; /* the positions after the last whole block */

    uint32_t *slots = op->lists.slots + (size_t)r * op->lists.most;
    op->lists.counts[r] = n_best * op->block_size + n_positions % op->block_size;
    for (uint32_t i = 0; i < op->lists.counts[r]; i++)
        slots[i] = ps_ref_slot_of(
            op->masks, row, blocks[i / op->block_size].block * op->block_size + i % op->block_size);
    free(blocks);
}

void ps_ref_index_select(const ps_index_select_op *op)
{
    for (uint32_t r = 0; r < op->kv.n_rows; r++)
        ps_ref_list_best(op, r, ps_ref_block_score);
}
