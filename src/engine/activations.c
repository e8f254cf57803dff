#include "engine/activations.h"

static float *take_floats(ps_arena *arena, size_t n_rows, size_t width)
{
    return ps_arena_take(arena, n_rows * width * sizeof(float));
}

static uint32_t *take_words(ps_arena *arena, size_t n_words)
{
    return ps_arena_take(arena, n_words * sizeof(uint32_t));
}

size_t ps_tile_bytes(const ps_shape *shape, uint32_t tile_rows)
{
    const size_t n_planes = ps_tile_has_ffn_input(shape) ? 2 : 1;
    return n_planes * tile_rows * shape->dims[PS_DIM_WIDTH] * sizeof(float);
}

size_t ps_kv_page_bytes(const ps_shape *shape, ps_kv_types types)
{
    return PS_KV_PAGE_BYTES(types, 1, shape->dims[PS_DIM_KEYS]);
}

void ps_inputs_carve(ps_inputs *inputs, ps_arena *arena, const ps_shape *shape,
                     const ps_workload *workload, ps_input_counts counts)
{
    const size_t n_rows = counts.n_rows;
    inputs->turns = take_floats(arena, n_rows, (size_t)2 * shape->rope.n_turns);
    inputs->kv_rows = ps_arena_take(arena, n_rows * sizeof *inputs->kv_rows);
    inputs->groups = ps_arena_take(arena, n_rows * sizeof *inputs->groups);
    inputs->picks = take_words(arena, n_rows);
    inputs->targets = take_words(arena, workload->scores ? n_rows : 0);
    inputs->page_table = take_words(arena, counts.n_entries);
    inputs->moves = ps_arena_take(arena, counts.n_moves * sizeof *inputs->moves);
    inputs->move_groups = ps_arena_take(arena, PS_MIN(counts.n_moves, workload->n_sequences) *
                                                   sizeof *inputs->move_groups);
    inputs->masks = take_words(arena, workload->tree_rows * ps_div_up(workload->tree_slots, 32));
}

static void carve_scratch(ps_activations *activations, ps_arena *arena, const ps_shape *shape,
                          uint32_t n_rows)
{
    const uint32_t *dims = shape->dims;
    const bool has_gate = shape->arch->required & PS_ROLE(PS_FFN_GATE);
    const uint32_t n_ffn_rows = activations->round_rows = ps_round_rows(shape, n_rows);
    activations->normed = take_floats(arena, n_ffn_rows, dims[PS_DIM_WIDTH]);

    ps_arena ffn = *arena;
    activations->up = take_floats(&ffn, n_ffn_rows, dims[PS_DIM_HIDDEN]);
    activations->gate = has_gate ? take_floats(&ffn, n_ffn_rows, dims[PS_DIM_HIDDEN]) : NULL;

    activations->q = take_floats(arena, n_rows, dims[PS_DIM_QUERIES]);
    activations->k = take_floats(arena, n_rows, dims[PS_DIM_KEYS]);
    activations->v = take_floats(arena, n_rows, dims[PS_DIM_KEYS]);
    activations->attended = take_floats(arena, n_rows, dims[PS_DIM_QUERIES]);
    arena->used = PS_MAX(arena->used, ffn.used);
}

static void carve_mixture(ps_activations *activations, ps_arena *arena, const ps_shape *shape,
                          ps_side_duty duty, uint32_t pass_rows)
{
    const size_t n_picks =
        duty.is_host ? (size_t)pass_rows * shape->n_used : ps_round_rows(shape, duty.scratch_rows);
    activations->gates = take_floats(arena, pass_rows, shape->dims[PS_DIM_EXPERTS]);
    activations->terms = ps_arena_take(arena, n_picks * PS_TERM_BYTES);
    if (!duty.is_host)
        return;
    activations->latest_terms = take_words(arena, pass_rows);
    ps_routing_carve(&activations->routing, arena, shape, pass_rows);
}

void ps_activations_carve(ps_activations *activations, ps_arena *arena, const ps_shape *shape,
                          const ps_workload *workload, ps_side_duty duty, uint32_t pass_rows)
{
    ps_inputs unused;
    activations->inputs = ps_arena_take(arena, 0);
    const size_t n_sequences = workload->n_sequences;
    const ps_input_counts most = {pass_rows, n_sequences * ps_pages_for(ps_most_slots(workload)),
                                  n_sequences * PS_MIN(workload->tree_slots, PS_MAX_DEPTH)};
    ps_inputs_carve(&unused, arena, shape, workload, most);
    activations->logits = take_floats(arena, workload->logit_rows, shape->dims[PS_DIM_VOCAB]);
    activations->scores = ps_arena_take(arena, workload->scores ? pass_rows * sizeof(ps_score) : 0);
    if (shape->n_used)
        carve_mixture(activations, arena, shape, duty, pass_rows);

    const size_t n_passing = duty.is_device ? ps_passing_pages(workload, pass_rows) : 0;
    uint8_t *passing_kv =
        ps_arena_take(arena, n_passing * ps_kv_page_bytes(shape, workload->kv_types));
    activations->passing_kv = n_passing ? passing_kv : NULL;
    carve_scratch(activations, arena, shape, duty.scratch_rows);
    activations->tiles = ps_arena_take(arena, 0);
}

/* At this many rows no buffer needs padding; at other counts each of those that grow may. */
void ps_activations_size(ps_sizes *sizes, ps_tier tier, const ps_shape *shape,
                         const ps_workload *workload, ps_side_duty duty)
{
    enum { ROWS = PS_ARENA_ALIGNMENT * PS_PAGE_SLOTS, GROWING_BUFFERS = 7, MIXTURE_BUFFERS = 5 };
    const size_t n_padded = GROWING_BUFFERS + (shape->n_used ? MIXTURE_BUFFERS : 0) + 1; /* tiles */
    ps_activations unused;
    ps_arena empty = {0};
    ps_arena full = {0};
    ps_activations_carve(&unused, &empty, shape, workload, duty, 0);
    ps_activations_carve(&unused, &full, shape, workload, duty, ROWS);
    sizes->activation_bytes[tier] = empty.used + n_padded * PS_ARENA_ALIGNMENT;
    sizes->activation_bytes_per_row[tier] = ps_div_up(full.used - empty.used, ROWS);
}
