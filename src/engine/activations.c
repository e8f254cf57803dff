#include "engine/activations.h"

#include "engine/kv.h"

static float *take_floats(ps_arena *arena, size_t n_rows, size_t width)
{
    return ps_arena_take(arena, n_rows * width * sizeof(float));
}

static uint32_t *take_words(ps_arena *arena, size_t n_words)
{
    return ps_arena_take(arena, n_words * sizeof(uint32_t));
}

void ps_inputs_carve(ps_inputs *inputs, ps_arena *arena, const ps_shape *shape,
                     const ps_workload *workload, uint32_t n_rows)
{
    inputs->x = take_floats(arena, n_rows, shape->dims[PS_DIM_WIDTH]);
    inputs->turns = take_floats(arena, n_rows, (size_t)2 * shape->rope.n_turns);
    inputs->kv_rows = ps_arena_take(arena, n_rows * sizeof *inputs->kv_rows);
    inputs->groups = ps_arena_take(arena, n_rows * sizeof *inputs->groups);
    inputs->picks = take_words(arena, workload->logit_rows);
    inputs->page_table =
        take_words(arena, ps_kv_pages_needed(workload->n_sequences, workload->context));
    inputs->masks = take_words(arena, workload->tree_rows * ps_div_up(workload->tree_rows, 32));
}

void ps_exchange_carve(ps_exchange *exchange, ps_arena *arena, const ps_shape *shape,
                       const ps_workload *workload, uint32_t pass_rows)
{
    ps_inputs unused;
    exchange->inputs = ps_arena_take(arena, 0);
    ps_inputs_carve(&unused, arena, shape, workload, pass_rows);
    exchange->logits = take_floats(arena, workload->logit_rows, shape->dims[PS_DIM_VOCAB]);
}

void ps_activations_carve(ps_activations *activations, ps_arena *arena, const ps_shape *shape,
                          const ps_workload *workload, uint32_t pass_rows)
{
    const uint32_t *dims = shape->dims;
    const uint32_t roles = shape->arch->required;
    const uint32_t tile_rows = workload->tile_rows;
    ps_exchange_carve(&activations->exchange, arena, shape, workload, pass_rows);
    activations->ffn_input =
        roles & PS_ROLE(PS_FFN_NORM) ? NULL : take_floats(arena, pass_rows, dims[PS_DIM_WIDTH]);
    activations->picked = take_floats(arena, workload->logit_rows, dims[PS_DIM_WIDTH]);
    activations->normed = take_floats(arena, tile_rows, dims[PS_DIM_WIDTH]);

    ps_arena ffn = *arena;
    activations->up = take_floats(&ffn, tile_rows, dims[PS_DIM_HIDDEN]);
    activations->gate =
        roles & PS_ROLE(PS_FFN_GATE) ? take_floats(&ffn, tile_rows, dims[PS_DIM_HIDDEN]) : NULL;

    activations->q = take_floats(arena, tile_rows, dims[PS_DIM_QUERIES]);
    activations->k = take_floats(arena, tile_rows, dims[PS_DIM_KEYS]);
    activations->v = take_floats(arena, tile_rows, dims[PS_DIM_KEYS]);
    activations->attended = take_floats(arena, tile_rows, dims[PS_DIM_QUERIES]);
    arena->used = PS_MAX(arena->used, ffn.used);
}
