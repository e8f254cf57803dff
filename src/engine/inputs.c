#include "engine/inputs.h"

#include <string.h>

static bool is_causal(const ps_kv_row *row)
{
    return row->n_trunk == row->slot + 1;
}

static uint32_t mask_words(const ps_kv_row *row)
{
    return (uint32_t)ps_div_up(row->slot + 1 - row->n_trunk, 32);
}

static ps_status check_row(const ps_workload *workload, const ps_row *rows, uint32_t i,
                           ps_error *err)
{
    const ps_row *row = &rows[i];
    if (row->sequence >= workload->n_sequences)
        return ps_fail(err, PS_USAGE, "row %u is of sequence %u, and there are only %u", i,
                       row->sequence, workload->n_sequences);
    if (row->parent != PS_NO_PARENT &&
        ((uint32_t)row->parent >= i || rows[row->parent].sequence != row->sequence))
        return ps_fail(err, PS_USAGE, "the parent of row %u is not an earlier row of its sequence",
                       i);
    return PS_OK;
}

/* A row is causal while it comes straight after all that it sees. Otherwise it has its parent's
 * trunk and bits, and a bit of its own. */
static ps_status place_rows(const ps_inputs *inputs, ps_pass_layout *layout, ps_kv *kv,
                            const ps_workload *workload, const ps_row *rows, uint32_t n_rows,
                            ps_error *err)
{
    uint32_t n_words = 0;
    for (uint32_t i = 0; i < n_rows; i++) {
        PS_TRY(check_row(workload, rows, i, err));
        const uint32_t slot = ps_kv_length(kv, rows[i].sequence);
        if (slot == workload->context)
            return ps_fail(err, PS_USAGE, "row %u is beyond the context of %u", i, slot);
        if (rows[i].wants_logits && layout->n_picks == workload->logit_rows)
            return ps_fail(err, PS_USAGE, "more than %u rows want logits", workload->logit_rows);
        if (rows[i].wants_logits)
            inputs->picks[layout->n_picks++] = i;
        ps_kv_resize(kv, rows[i].sequence, slot + 1);

        const ps_kv_row *parent =
            rows[i].parent == PS_NO_PARENT ? NULL : &inputs->kv_rows[rows[i].parent];
        const uint32_t n_trunk = parent ? parent->n_trunk : layout->notes[rows[i].sequence].stored;
        ps_kv_row *row = &inputs->kv_rows[i];
        *row = (ps_kv_row){.slot = slot, .n_trunk = n_trunk == slot ? slot + 1 : n_trunk};
        if (is_causal(row))
            continue;
        if (n_rows > workload->tree_rows)
            return ps_fail(err, PS_USAGE, "a pass with branches takes at most %u rows, not %u",
                           workload->tree_rows, n_rows);
        row->mask = n_words;
        n_words += mask_words(row);
        uint32_t *bits = inputs->masks + row->mask;
        memset(bits, 0, mask_words(row) * sizeof *bits);
        if (parent)
            memcpy(bits, inputs->masks + parent->mask, mask_words(parent) * sizeof *bits);
        bits[(slot - n_trunk) / 32] |= 1U << (slot - n_trunk) % 32;
    }
    return PS_OK;
}

static void list_pages(const ps_inputs *inputs, ps_pass_layout *layout, const ps_kv *kv,
                       uint32_t n_sequences)
{
    uint32_t n_listed = 0;
    for (uint32_t sequence = 0; sequence < n_sequences; sequence++) {
        const uint32_t length = ps_kv_length(kv, sequence);
        if (length == layout->notes[sequence].stored)
            continue;
        const uint32_t n_pages = (uint32_t)ps_div_up(length, PS_PAGE_SLOTS);
        layout->notes[sequence].pages = n_listed;
        memcpy(inputs->page_table + n_listed, ps_kv_pages(kv, sequence),
               n_pages * sizeof(uint32_t));
        n_listed += n_pages;
        layout->n_sequences++;
    }
}

static void cut_tiles(const ps_inputs *inputs, ps_pass_layout *layout, uint32_t tile_rows,
                      const ps_row *rows, uint32_t n_rows)
{
    uint32_t n_groups = 0;
    for (uint32_t first = 0; first < n_rows; first += tile_rows) {
        ps_tile *tile = &layout->tiles[layout->n_tiles++];
        *tile = (ps_tile){first, PS_MIN(tile_rows, n_rows - first), .first_group = n_groups};
        ps_row_group *group = NULL;
        for (uint32_t i = first; i < first + tile->n_rows; i++) {
            if (!group || group->n_rows == PS_GROUP_ROWS ||
                rows[i].sequence != rows[i - 1].sequence) {
                group = &inputs->groups[n_groups++];
                *group = (ps_row_group){.first_row = i - first};
            }
            group->n_rows++;
            ps_kv_row *row = &inputs->kv_rows[i];
            row->pages = layout->notes[rows[i].sequence].pages;
            tile->max_group_rows = PS_MAX(tile->max_group_rows, group->n_rows);
            tile->max_slots = PS_MAX(tile->max_slots, row->slot + 1);
            layout->mean_slots += (row->slot + 1.0) / n_rows;
        }
        tile->n_groups = n_groups - tile->first_group;
    }
}

ps_status ps_inputs_describe(const ps_inputs *inputs, ps_pass_layout *layout, ps_kv *kv,
                             const ps_workload *workload, const ps_row *rows, uint32_t n_rows,
                             ps_error *err)
{
    *layout = (ps_pass_layout){.tiles = layout->tiles, .notes = layout->notes};
    for (uint32_t sequence = 0; sequence < workload->n_sequences; sequence++)
        layout->notes[sequence].stored = ps_kv_length(kv, sequence);

    const ps_status status = place_rows(inputs, layout, kv, workload, rows, n_rows, err);
    if (status != PS_OK) {
        for (uint32_t sequence = 0; sequence < workload->n_sequences; sequence++)
            ps_kv_resize(kv, sequence, layout->notes[sequence].stored);
        return status;
    }
    list_pages(inputs, layout, kv, workload->n_sequences);
    cut_tiles(inputs, layout, workload->tile_rows, rows, n_rows);
    return PS_OK;
}
