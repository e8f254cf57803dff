/* From layers to units, and from units and a job to the sizes that a plan is made from. */
#include "forecast/outline_draft.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/mixture.h"
#include "prefetch/image.h"
#include "schedule/drafter.h"

enum {
    MOST_SLICES = 1024,
    /* The devices' own. tests/forecast/test_outline.c holds these, and the workspaces, to them. */
    GPU_TILE_ROWS = 1024,
    CPU_TILE_ROWS = 128,
};

void ps_outline_assume(ps_outline *outline, const char *format, ...)
{
    if (outline->n_assumptions == PS_OUTLINE_MAX_NOTES)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(outline->assumptions[outline->n_assumptions++], sizeof *outline->assumptions, format,
              args);
    va_end(args);
}

void ps_outline_refuse(ps_outline *outline, const char *path, const ps_error *refusal)
{
    const size_t length = strlen(path);
    const char *rest = refusal->message;
    if (strncmp(rest, path, length) == 0)
        rest += length + (rest[length] == ':' ? 2 : 0);
    snprintf(outline->why_not, sizeof outline->why_not, "%s%.250s", *rest == ' ' ? "it" : "", rest);
}

void ps_outline_free(ps_outline *outline)
{
    free(outline->units);
    *outline = (ps_outline){0};
}

ps_status ps_draft_begin(ps_draft *draft, ps_outline *outline, ps_error *err)
{
    *outline = (ps_outline){0};
    *draft = (ps_draft){.layers = calloc(PS_DRAFT_MAX_LAYERS, sizeof *draft->layers)};
    return draft->layers ? PS_OK : ps_fail_memory(err, "the model's outline");
}

/* The pieces' bytes add up exactly. */
static void add_units(ps_outline *outline, ps_unit_size like, ps_part part, uint64_t n_pieces)
{
    for (uint64_t i = 0; i < n_pieces && part.bytes > i; i++) {
        like.bytes = (part.bytes + n_pieces - 1 - i) / n_pieces;
        like.span = ps_round_up(like.bytes, PS_PAGE_BYTES) + PS_PAGE_BYTES;
        like.n_products = (part.n_values + n_pieces - 1 - i) / n_pieces;
        outline->units[outline->n_units++] = like;
    }
}

static ps_experts_size share_out(const ps_outline *outline, const ps_draft_layer *layer)
{
    const ps_part all = layer->parts[PS_PART_EXPERTS];
    const uint32_t count = layer->n_experts ? layer->n_experts : outline->n_experts;
    if (!all.bytes || !count)
        return (ps_experts_size){0};
    const uint64_t bytes = ps_div_up(all.bytes, count);
    return (ps_experts_size){count, outline->n_used, bytes,
                             ps_round_up(bytes, PS_PAGE_BYTES) +
                                 (size_t)PS_EXPERT_WEIGHTS * PS_PAGE_BYTES,
                             ps_div_up(all.n_values, count)};
}

void ps_outline_use_experts(ps_outline *outline, uint32_t n_used)
{
    for (ps_unit_size *unit = outline->units; unit < outline->units + outline->n_units; unit++) {
        if (!unit->experts.count)
            continue;
        outline->n_active_params +=
            ((double)n_used - outline->n_used) * (double)unit->experts.n_products;
        unit->experts.n_used = PS_MIN(n_used, unit->experts.count);
    }
    outline->n_used = outline->shape.n_used = n_used;
}

static void set_shape(ps_outline *outline, const ps_draft *draft, ps_outline_kv widest)
{
    static const ps_arch usual = {.required = PS_ROLE(PS_FFN_NORM) | PS_ROLE(PS_FFN_GATE)};
    const uint32_t n_queries = (uint32_t)PS_MIN(widest.n_products / 2, PS_DRAFT_MAX_DIM);
    const uint32_t n_heads = PS_MAX(draft->n_heads, 1);
    outline->shape = (ps_shape){
        .arch = &usual,
        .roles = usual.required,
        .n_used = outline->n_used,
        .dims[PS_DIM_EXPERTS] = outline->n_experts,
        .n_heads = n_heads,
        .dims[PS_DIM_WIDTH] = outline->width,
        .dims[PS_DIM_HEAD] = n_queries / n_heads,
        .dims[PS_DIM_QUERIES] = n_queries,
        .dims[PS_DIM_KEYS] = (uint32_t)widest.n_values / 2,
        .dims[PS_DIM_HIDDEN] = draft->hidden,
        .dims[PS_DIM_VOCAB] = outline->n_vocab,
        .rope.n_turns = PS_MIN(n_queries / n_heads, PS_MAX_HEAD_SIZE) / 2,
    };
}

static ps_keeping keeping_of(const ps_draft_layer *layer)
{
    if (layer->kv.n_products)
        return layer->is_local ? PS_KEEPS_WINDOW : PS_KEEPS_ALL;
    return layer->is_recurrent ? PS_KEEPS_STATE : PS_KEEPS_NOTHING;
}

ps_status ps_draft_finish(const ps_draft *draft, ps_outline *outline, ps_error *err)
{
    const size_t most_units = (size_t)outline->n_layers * 2 + MOST_SLICES;
    outline->units = calloc(most_units, sizeof *outline->units);
    if (!outline->units)
        return ps_fail_memory(err, "the model's outline");

    uint64_t largest = 1;
    ps_outline_kv widest = {0};
    for (uint32_t i = 0; i < outline->n_layers; i++) {
        const ps_draft_layer *layer = &draft->layers[i];
        const ps_unit_size attention = {.layer = i, .lane = 1, .keeps = keeping_of(layer)};
        ps_part ffn = layer->parts[PS_PART_FFN];
        ffn.bytes += layer->parts[PS_PART_EXPERTS].bytes && !ffn.bytes; /* a router at least */
        add_units(outline, attention, layer->parts[PS_PART_ATTENTION], 1);
        add_units(outline, (ps_unit_size){.layer = i, .experts = share_out(outline, layer)}, ffn,
                  1);
        largest = PS_MAX(largest, PS_MAX(layer->parts[PS_PART_ATTENTION].bytes, ffn.bytes));
        outline->kept[attention.keeps].n_layers++;
        outline->kept[attention.keeps].state_bytes +=
            layer->is_recurrent ? draft->state_values * sizeof(float) : 0;
        ps_outline_kv *sum = &outline->kept[attention.keeps].kv;
        sum->n_values += layer->kv.n_values;
        sum->n_products += layer->kv.n_products;
        widest.n_values = PS_MAX(widest.n_values, layer->kv.n_values);
        widest.n_products = PS_MAX(widest.n_products, layer->kv.n_products);
    }
    const uint64_t n_slices = PS_MAX(ps_div_up(draft->output.bytes, largest), 1);
    add_units(outline, (ps_unit_size){.layer = outline->n_layers}, draft->output,
              PS_MIN(n_slices, MOST_SLICES));
    set_shape(outline, draft, widest);
    return PS_OK;
}

static uint64_t widest_input(const ps_shape *shape)
{
    return PS_MAX(PS_MAX(shape->dims[PS_DIM_WIDTH], shape->dims[PS_DIM_QUERIES]),
                  shape->dims[PS_DIM_HIDDEN]);
}

/* The larger of what a product and what attention need. The CUDA module may be absent. */
static uint64_t gpu_workspace(const ps_shape *shape, uint64_t n_rows, uint32_t context)
{
    const uint64_t n_in = widest_input(shape);
    const uint64_t n_outs = PS_MIN(n_in, 4096);
    const uint64_t tile = PS_MIN(n_outs * n_in * sizeof(ps_f16), 128 * PS_MIB);
    const uint64_t operands = n_rows * (n_in * sizeof(ps_f16) + n_outs * sizeof(float));
    const uint64_t product =
        n_rows > 32 ? operands + tile + PS_MIN(tile / 2, 32 * PS_MIB) : n_rows * n_in * 3 / 2;

    const uint64_t n_spans = PS_MIN(ps_div_up(context, 128), 64);
    const uint64_t n_tensor_spans = n_rows >= 8 ? PS_MIN(ps_div_up(context, 256), 64) : 0;
    const uint64_t n_parts = PS_MAX(n_spans > 1 ? PS_MIN(n_rows * n_spans, 128) : 0,
                                    n_tensor_spans > 1 ? PS_MIN(n_rows * n_tensor_spans, 512) : 0);
    return PS_MAX(product, n_parts * shape->dims[PS_DIM_QUERIES] * sizeof(float));
}

/* A tile of inputs in eight bits, with their scales. Attention takes under a MiB. */
static uint64_t cpu_workspace(const ps_shape *shape, uint64_t n_rows)
{
    return n_rows * widest_input(shape) * 3 / 2;
}

static ps_workload workload_of(const ps_outline *outline, const ps_outline_job *job)
{
    ps_workload workload = {.n_sequences = job->n_sequences,
                            .context = job->context,
                            .rows = job->max_rows,
                            .logit_rows = job->n_sequences,
                            .tile_rows = job->tile_rows,
                            .kept_pages = job->n_sequences * ps_pages_for(job->context),
                            .n_seats = job->n_sequences,
                            .kv_types = job->kv_types};
    if (job->n_nodes)
        workload = ps_drafting_workload(workload, job->n_nodes, job->defers_logits);
    if (!job->is_draft)
        return workload;
    return ps_draft_workload(&workload, &outline->shape,
                             job->has_gpu ? GPU_TILE_ROWS : CPU_TILE_ROWS);
}

static void size_side(ps_sizes *sizes, const ps_shape *shape, const ps_workload *workload,
                      ps_tier tier, uint32_t tile_rows, bool is_device)
{
    ps_activations_size(sizes, tier, shape, workload,
                        (ps_side_duty){tile_rows, is_device, tier == PS_RAM});
    const uint32_t n_rows = ps_round_rows(shape, tile_rows);
    sizes->workspace_bytes[tier] += tier == PS_VRAM
                                        ? gpu_workspace(shape, n_rows, ps_most_slots(workload))
                                        : cpu_workspace(shape, n_rows);
}

/* Of the mean layer, reckoned as the engine's are. */
static ps_kept_size estimate_kept(const ps_outline *outline, const ps_workload *workload,
                                  ps_keeping keeps)
{
    const uint32_t n_layers = PS_MAX(outline->kept[keeps].n_layers, 1);
    const ps_outline_kv kv = outline->kept[keeps].kv;
    const uint64_t state_bytes = outline->kept[keeps].state_bytes / n_layers;
    const double page_bytes =
        (double)kv.n_values / n_layers * (double)PS_KV_PAGE_BYTES(workload->kv_types, 1, 1) / 2;
    const uint32_t window = keeps == PS_KEEPS_WINDOW ? outline->window : 0;
    const double n_pages = window ? (double)workload->n_seats *
                                        ps_window_pages(&(ps_shape){.window = window}, workload)
                                  : workload->kept_pages;
    const double bytes = n_pages * page_bytes + workload->n_seats * (double)state_bytes;
    const uint64_t all = (uint64_t)PS_MIN(bytes, 0x1p48);
    if (keeps == PS_KEEPS_STATE)
        return (ps_kept_size){all, 2 * state_bytes, 3 * state_bytes / sizeof(float), 1};
    return (ps_kept_size){all, (uint64_t)page_bytes / PS_PAGE_SLOTS, kv.n_products / n_layers,
                          window};
}

ps_sizes ps_outline_sizes(const ps_outline *outline, const ps_outline_job *job)
{
    const ps_workload workload = workload_of(outline, job);
    const bool offloads = job->has_gpu && job->mode == PS_MODE_OFFLOAD;
    const uint32_t usual_rows = offloads       ? PS_CPU_TILE_ROWS
                                : job->has_gpu ? GPU_TILE_ROWS
                                               : CPU_TILE_ROWS;
    ps_sizes sizes = {
        .units = outline->units,
        .n_units = outline->n_units,
        .n_layers = outline->n_layers,
        .table_bytes = outline->table_bytes,
        .row_bytes = outline->width * sizeof(float),
        .workspace_bytes = {[PS_RAM] =
                                outline->header_bytes + outline->constant_bytes +
                                ps_mixture_table_bytes((uint64_t)outline->n_layers *
                                                       outline->n_experts) +
                                (job->has_gpu ? ps_carry_bounce_bytes(outline->n_vocab) : 0)},
        .tile_rows = PS_MIN(workload.tile_rows ? workload.tile_rows : usual_rows, workload.rows),
        .min_rows = workload.tree_rows + 1,
        .max_rows = workload.rows,
        .keeps_output = workload.defers_logits,
    };
    sizes.tile_bytes = ps_tile_bytes(&outline->shape, sizes.tile_rows);
    for (ps_keeping keeps = 0; keeps < PS_KEEPINGS; keeps++)
        sizes.kept[keeps] = outline->shape.arch->name
                                ? ps_kept_size_of(&outline->shape, &workload, keeps)
                                : estimate_kept(outline, &workload, keeps);

    uint32_t cpu_rows = sizes.tile_rows;
    if (job->has_gpu) {
        size_side(&sizes, &outline->shape, &workload, PS_VRAM, sizes.tile_rows, true);
        sizes.workspace_bytes[PS_VRAM] += outline->constant_bytes;
        if (!offloads)
            cpu_rows = job->mode == PS_MODE_STREAM ? 0 : PS_MIN(cpu_rows, PS_CPU_TILE_ROWS);
    }
    size_side(&sizes, &outline->shape, &workload, PS_RAM, cpu_rows, !job->has_gpu);
    return sizes;
}
