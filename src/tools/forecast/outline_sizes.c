/* From an outline and a job to the sizes that a plan is made from. */
#include "tools/forecast/outline.h"

#include "engine/moe.h"
#include "engine/sizing.h"
#include "schedule/drafter.h"
#include "schedule/scheduler.h"

/* The devices' own. tests/forecast/test_outline.c holds these, and the workspaces, to them. */
enum { GPU_UBATCH_ROWS = 1024, CPU_UBATCH_ROWS = 128 };

static uint64_t widest_input(const ps_shape *shape)
{
    static const ps_dim inputs[] = {PS_DIM_EMBD, PS_DIM_QUERIES, PS_DIM_FF, PS_DIM_SHARED,
                                    PS_DIM_DELTA_VALUES};
    uint64_t widest = ps_shape_reads_hidden(shape) ? shape->dims[PS_DIM_JOINED] : 0;
    for (size_t i = 0; i < PS_COUNT(inputs); i++)
        widest = PS_MAX(widest, shape->dims[inputs[i]]);
    return widest;
}

/* Every row's channels and gates, and in a long run what it takes from the rows of its chunk. */
static uint64_t gpu_delta_workspace(ps_delta_shape delta, uint64_t n_rows)
{
    const uint64_t head_floats = 2 + (n_rows > 16 ? 2 * 32 + 2 : 0);
    return n_rows * (PS_DELTA_CHANNELS(delta) + delta.n_heads * head_floats) * sizeof(float);
}

/* Both operands in f16, the weights a micro-batch at a time; their sums; and cuBLAS's own scratch.
 */
static uint64_t blas_workspace(const ps_outline *outline, uint64_t n_rows, uint64_t n_in)
{
    const ps_shape *shape = &outline->shape;
    uint64_t widest = PS_MAX(n_in, PS_DELTA_CHANNELS(shape->delta));
    widest = PS_MAX(widest, shape->arch->gates_attention ? 2 * shape->dims[PS_DIM_QUERIES] : 0);
    for (const ps_unit_size *unit = outline->units; unit < outline->units + outline->n_units;
         unit++)
        if (unit->layer == outline->n_layers)
            widest = PS_MAX(widest, unit->n_macs / outline->n_embd);
    const uint64_t n_outs = PS_MIN(widest, 4096);
    const uint64_t ubatch = PS_MIN(n_outs * n_in * sizeof(ps_f16), 128 * PS_MIB);
    return n_rows * (n_in * sizeof(ps_f16) + n_outs * sizeof(float)) + ubatch +
           PS_MIN(ubatch / 2, 32 * PS_MIB);
}

/* A fused matmul's input, in eight bits with scales and sums. */
static uint64_t coded_workspace(uint64_t n_rows, uint64_t n_in)
{
    return (ps_round_up(n_rows, 2) * n_in / PS_GROUP_VALUES + 128) * 44;
}

/* The input of a round of experts, or every row's picks before they are sorted. */
static uint64_t routing_workspace(const ps_shape *shape, const ps_workload *workload,
                                  const ps_sizes *sizes)
{
    ps_op_limits limits = {0};
    ps_sizing_limit_routing(&limits, shape, workload, sizes);
    const uint64_t picks = (uint64_t)limits.n_routed_rows * (PS_MAX_ROUTED_USED * 8 + 4);
    return PS_MAX(coded_workspace(limits.n_expert_rows, limits.n_expert_in), picks);
}

/* The most that a product, attention or a delta net needs. The CUDA module may be absent. */
static uint64_t gpu_workspace(const ps_outline *outline, uint64_t n_rows, uint32_t context)
{
    const ps_shape *shape = &outline->shape;
    const uint64_t n_in = widest_input(shape);
    const uint64_t product = n_rows > PS_MATVEC_ROWS && ps_mix_has_halves(&outline->mix)
                                 ? blas_workspace(outline, n_rows, n_in)
                                 : coded_workspace(n_rows, n_in);

    const uint64_t n_spans = PS_MIN(ps_div_up(context, 128), 64);
    const uint64_t n_parts = n_spans > 1 ? PS_MIN(n_rows * n_spans, 512) : 0;
    const uint64_t attention = n_parts * shape->dims[PS_DIM_QUERIES] * sizeof(float);
    return PS_MAX(PS_MAX(product, attention), gpu_delta_workspace(shape->delta, n_rows));
}

/* A micro-batch of inputs in eight bits with their scales, attention's parts, or a delta net's
 * queries and keys. Each thread has up to 200 KiB of its own. Only a delta net's matrices are
 * counted, and for two threads. */
static uint64_t cpu_workspace(const ps_outline *outline, uint64_t n_rows, uint32_t context)
{
    const ps_shape *shape = &outline->shape;
    const uint64_t product = n_rows * widest_input(shape) * 3 / 2;
    const uint64_t n_each = context < 512 ? 0 : PS_MIN(ps_div_up(context, 128), 8);
    const uint64_t n_parts = PS_MIN(n_rows * shape->n_heads * n_each, 2048);
    const uint64_t attention = n_parts * (shape->dims[PS_DIM_HEAD] + 32) * sizeof(float);
    const uint64_t n_keys = 2 * n_rows * shape->delta.n_key_heads;
    const uint64_t size = shape->delta.head_size;
    const uint64_t delta = (n_keys + size * 3 * 2) * size * sizeof(float);
    return PS_MAX(PS_MAX(product, attention), delta);
}

static ps_workload workload_of(const ps_outline *outline, const ps_outline_job *job)
{
    ps_workload workload = {.n_sequences = job->n_sequences,
                            .context = job->context,
                            .rows = job->max_rows,
                            .logit_rows = job->n_sequences,
                            .ubatch_rows = job->ubatch_rows,
                            .n_kv_pages = job->n_sequences * ps_pages_for(job->context),
                            .n_state_slots = job->n_sequences,
                            .gives_hidden = job->gives_hidden,
                            .kv_types = job->kv_types};
    if (job->n_nodes)
        workload = ps_drafting_workload(workload, job->n_nodes, job->defers_logits);
    if (!job->is_draft)
        return workload;
    return ps_draft_workload(&workload, &outline->shape,
                             job->has_gpu ? GPU_UBATCH_ROWS : CPU_UBATCH_ROWS);
}

static void size_side(ps_sizes *sizes, const ps_outline *outline, const ps_workload *workload,
                      ps_tier tier, uint32_t ubatch_rows, bool is_device)
{
    const ps_shape *shape = &outline->shape;
    ps_activations_size(sizes, tier, shape, workload,
                        (ps_side_duty){ubatch_rows, is_device, tier == PS_RAM});
    const uint32_t n_rows = ps_round_rows(shape, ubatch_rows);
    const uint64_t bytes =
        (tier == PS_VRAM ? gpu_workspace : cpu_workspace)(outline, n_rows, ps_most_slots(workload));
    const uint64_t routing_bytes = tier == PS_VRAM ? routing_workspace(shape, workload, sizes) : 0;
    sizes->workspace_bytes[tier] += PS_MAX(bytes, routing_bytes);
}

/* Of the mean layer, reckoned as the engine's are. */
static ps_kv_size estimate_kv_size(const ps_outline *outline, const ps_workload *workload,
                                   ps_cache_kind cache_kind)
{
    const uint32_t n_layers = PS_MAX(outline->kv_sizes[cache_kind].n_layers, 1);
    const ps_outline_kv kv = outline->kv_sizes[cache_kind].kv;
    const uint64_t state_bytes = outline->kv_sizes[cache_kind].state_bytes / n_layers;
    const double page_bytes =
        (double)kv.n_values / n_layers * (double)PS_KV_PAGE_BYTES(workload->kv_types, 1, 1) / 2;
    const uint32_t window = cache_kind == PS_CACHE_WINDOW ? outline->window : 0;
    const double n_pages = window ? (double)workload->n_state_slots *
                                        ps_window_pages(&(ps_shape){.window = window}, workload)
                                  : workload->n_kv_pages;
    const double bytes = n_pages * page_bytes + workload->n_state_slots * (double)state_bytes;
    const uint64_t all = (uint64_t)PS_MIN(bytes, 0x1p48);
    if (cache_kind == PS_CACHE_STATE)
        return (ps_kv_size){all, 2 * state_bytes, 3 * state_bytes / sizeof(float), 1};
    return (ps_kv_size){all, (uint64_t)page_bytes / PS_PAGE_SLOTS, kv.n_macs / n_layers, window};
}

ps_sizes ps_outline_sizes(const ps_outline *outline, const ps_outline_job *job)
{
    const ps_workload workload = workload_of(outline, job);
    const bool offloads = job->has_gpu && job->mode == PS_MODE_OFFLOAD;
    const uint32_t usual_rows = offloads       ? PS_CPU_UBATCH_ROWS
                                : job->has_gpu ? GPU_UBATCH_ROWS
                                               : CPU_UBATCH_ROWS;
    const size_t schedule_bytes = job->is_draft ? ps_batch_builder_bytes(&workload)
                                                : ps_scheduler_bytes(&workload, &outline->shape);
    ps_sizes sizes = {
        .units = outline->units,
        .n_units = outline->n_units,
        .n_layers = outline->n_layers,
        .table_bytes = outline->table_bytes,
        .n_state_slots = workload.n_state_slots,
        .n_branches = ps_branches_per_slot(&workload),
        .row_bytes = outline->n_embd * sizeof(float),
        .workspace_bytes = {[PS_RAM] = outline->header_bytes + schedule_bytes +
                                       outline->constant_bytes +
                                       ps_moe_table_bytes((uint64_t)outline->n_layers *
                                                          outline->n_experts) +
                                       (job->has_gpu ? ps_link_bounce_bytes(outline->n_vocab) : 0)},
        .ubatch_rows =
            PS_MIN(workload.ubatch_rows ? workload.ubatch_rows : usual_rows, workload.rows),
        .min_rows = workload.tree_rows + 1,
        .max_rows = workload.rows,
        .keeps_output = workload.defers_logits || workload.gives_hidden,
    };
    sizes.ubatch_bytes = ps_ubatch_bytes(&outline->shape, sizes.ubatch_rows);
    for (ps_cache_kind cache_kind = 0; cache_kind < PS_CACHE_KINDS; cache_kind++)
        sizes.kv_sizes[cache_kind] = outline->shape.arch->name
                                         ? ps_kv_size_of(&outline->shape, &workload, cache_kind)
                                         : estimate_kv_size(outline, &workload, cache_kind);

    uint32_t cpu_rows = sizes.ubatch_rows;
    if (job->has_gpu) {
        size_side(&sizes, outline, &workload, PS_VRAM, sizes.ubatch_rows, true);
        sizes.workspace_bytes[PS_VRAM] += outline->constant_bytes;
        if (!offloads)
            cpu_rows = job->mode == PS_MODE_STREAM ? 0 : PS_MIN(cpu_rows, PS_CPU_UBATCH_ROWS);
    }
    size_side(&sizes, outline, &workload, PS_RAM, cpu_rows, !job->has_gpu);
    return sizes;
}
