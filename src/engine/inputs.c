#include "engine/inputs.h"

#include <string.h>

ps_status ps_inputs_measure(size_t *n_entries, const ps_pass_bounds *bounds, const ps_pass *pass,
                            ps_error *err)
{
    const ps_workload *workload = bounds->workload;
    if (pass->n_rows == 0 || pass->n_rows > bounds->pass_rows)
        return ps_fail(err, PS_USAGE, "a pass takes 1 to %u rows, not %u", bounds->pass_rows,
                       pass->n_rows);
    if (pass->n_sequences > workload->n_sequences)
        return ps_fail(err, PS_USAGE, "a pass takes at most %u sequences, not %u",
                       workload->n_sequences, pass->n_sequences);
    if (pass->n_top > PS_MAX_TOP)
        return ps_fail(err, PS_USAGE, "a score has at most %d likeliest tokens", PS_MAX_TOP);

    const uint32_t n_passing = ps_passing_pages(workload, bounds->pass_rows);
    *n_entries = 0;
    for (uint32_t i = 0; i < pass->n_sequences; i++) {
        const ps_sequence *sequence = &pass->sequences[i];
        if (sequence->n_pages > ps_pages_for(workload->context))
            return ps_fail(err, PS_USAGE, "sequence %u has more pages than the context of %u", i,
                           workload->context);
        for (const uint32_t *page = sequence->pages; page < sequence->pages + sequence->n_pages;
             page++)
            if ((*page & ~PS_PASSING_PAGE) >=
                (*page & PS_PASSING_PAGE ? n_passing : workload->kept_pages))
                return ps_fail(err, PS_USAGE, "sequence %u has a page that does not exist", i);
        *n_entries += sequence->n_pages;
    }
    return PS_OK;
}

static void list_pages(const ps_inputs *inputs, ps_pass_layout *layout, const ps_pass *pass)
{
    uint32_t n_listed = 0;
    for (uint32_t i = 0; i < pass->n_sequences; i++) {
        const ps_sequence *sequence = &pass->sequences[i];
        layout->notes[i] = (ps_sequence_note){sequence->n_stored, n_listed};
        for (uint32_t page = 0; page < sequence->n_pages; page++) {
            inputs->page_table[n_listed++] = sequence->pages[page];
            layout->load.has_passing_kv |= (sequence->pages[page] & PS_PASSING_PAGE) != 0;
        }
    }
}

static bool is_causal(const ps_kv_row *row)
{
    return row->n_trunk == row->slot + 1;
}

static uint32_t mask_words(const ps_kv_row *row)
{
    return (uint32_t)ps_div_up(row->slot + 1 - row->n_trunk, 32);
}

static ps_status check_row(const ps_pass_layout *layout, const ps_pass_bounds *bounds,
                           const ps_pass *pass, uint32_t i, ps_error *err)
{
    const ps_workload *workload = bounds->workload;
    const ps_row *row = &pass->rows[i];
    if (row->sequence >= pass->n_sequences)
        return ps_fail(err, PS_USAGE, "row %u is of sequence %u, and there are only %u", i,
                       row->sequence, pass->n_sequences);
    if (row->parent != PS_NO_PARENT &&
        ((uint32_t)row->parent >= i || pass->rows[row->parent].sequence != row->sequence))
        return ps_fail(err, PS_USAGE, "the parent of row %u is not an earlier row of its sequence",
                       i);
    const uint32_t slot = layout->notes[row->sequence].length;
    if (slot >= workload->context)
        return ps_fail(err, PS_USAGE, "row %u is beyond the context of %u", i, workload->context);
    if (slot / PS_PAGE_SLOTS >= pass->sequences[row->sequence].n_pages)
        return ps_fail(err, PS_USAGE, "row %u is beyond its sequence's pages", i);
    if (row->wants == PS_WANTS_LOGITS && layout->n_wanting[row->wants] == workload->logit_rows)
        return ps_fail(err, PS_USAGE, "more than %u rows want logits", workload->logit_rows);
    if (row->wants == PS_WANTS_SCORE &&
        (!workload->scores || (uint32_t)row->target >= bounds->n_vocab))
        return ps_fail(err, PS_USAGE, "row %u cannot have a score for token %d", i, row->target);
    return PS_OK;
}

/* A row is causal while it comes straight after all that it sees. Otherwise it has its parent's
 * trunk and bits, and a bit of its own. */
static ps_status place_rows(const ps_inputs *inputs, ps_pass_layout *layout,
                            const ps_pass_bounds *bounds, const ps_pass *pass, ps_error *err)
{
    uint32_t n_words = 0;
    for (uint32_t i = 0; i < pass->n_rows; i++) {
        PS_TRY(check_row(layout, bounds, pass, i, err));
        const ps_row *given = &pass->rows[i];
        ps_sequence_note *note = &layout->notes[given->sequence];
        const uint32_t slot = note->length++;
        layout->n_wanting[given->wants]++;
        layout->load.mean_slots += (slot + 1.0) / pass->n_rows;

        const ps_kv_row *parent =
            given->parent == PS_NO_PARENT ? NULL : &inputs->kv_rows[given->parent];
        const uint32_t n_trunk =
            parent ? parent->n_trunk : pass->sequences[given->sequence].n_stored;
        ps_kv_row *row = &inputs->kv_rows[i];
        *row = (ps_kv_row){note->pages, slot, .n_trunk = n_trunk == slot ? slot + 1 : n_trunk};
        if (is_causal(row))
            continue;
        if (pass->n_rows > bounds->workload->tree_rows)
            return ps_fail(err, PS_USAGE, "a pass with branches takes at most %u rows, not %u",
                           bounds->workload->tree_rows, pass->n_rows);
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

static void group_rows(const ps_inputs *inputs, ps_tile *tile, const ps_row *rows)
{
    ps_row_group *group = NULL;
    for (uint32_t i = 0; i < tile->n_rows; i++) {
        if (!group || group->n_rows == PS_GROUP_ROWS || rows[i].sequence != rows[i - 1].sequence) {
            group = &inputs->groups[tile->first_group + tile->n_groups++];
            *group = (ps_row_group){.first_row = i};
        }
        group->n_rows++;
        tile->max_group_rows = PS_MAX(tile->max_group_rows, group->n_rows);
        tile->max_slots = PS_MAX(tile->max_slots, inputs->kv_rows[tile->first_row + i].slot + 1);
    }
}

/* `n_picked` counts the earlier tiles' picks. */
static void pick_rows(const ps_inputs *inputs, ps_tile *tile, const ps_row *rows,
                      uint32_t n_picked[PS_WISHES])
{
    for (ps_wish wish = PS_WANTS_LOGITS; wish < PS_WISHES; wish++) {
        ps_picks *picks = &tile->picks[wish];
        picks->first = n_picked[wish];
        picks->at = n_picked[PS_WANTS_LOGITS] + n_picked[PS_WANTS_SCORE];
        for (uint32_t i = 0; i < tile->n_rows; i++) {
            if (rows[i].wants != wish)
                continue;
            picks->first_row = picks->count ? picks->first_row : i;
            picks->is_scattered = i != picks->first_row + picks->count;
            if (wish == PS_WANTS_SCORE)
                inputs->targets[picks->first + picks->count] = (uint32_t)rows[i].target;
            inputs->picks[picks->at + picks->count++] = i;
        }
        n_picked[wish] += picks->count;
    }
}

ps_status ps_inputs_describe(const ps_inputs *inputs, ps_pass_layout *layout,
                             const ps_pass_bounds *bounds, const ps_pass *pass, ps_error *err)
{
    *layout = (ps_pass_layout){.tiles = layout->tiles,
                               .notes = layout->notes,
                               .load = {.n_rows = pass->n_rows, .n_sequences = pass->n_sequences}};
    list_pages(inputs, layout, pass);
    PS_TRY(place_rows(inputs, layout, bounds, pass, err));
    layout->load.n_logit_rows = pass->n_rows - layout->n_wanting[PS_WANTS_NOTHING];

    const uint32_t tile_rows = bounds->workload->tile_rows;
    uint32_t n_picked[PS_WISHES] = {0};
    for (uint32_t first = 0, n_groups = 0; first < pass->n_rows; first += tile_rows) {
        ps_tile *tile = &layout->tiles[layout->n_tiles++];
        *tile = (ps_tile){first, PS_MIN(tile_rows, pass->n_rows - first), .first_group = n_groups};
        group_rows(inputs, tile, pass->rows + first);
        pick_rows(inputs, tile, pass->rows + first, n_picked);
        n_groups += tile->n_groups;
    }
    return PS_OK;
}
