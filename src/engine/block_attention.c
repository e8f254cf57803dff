/* Attention, to all of a sequence or to a window. A window has a page table of its own. */
#include <math.h>

#include "engine/step.h"

static bool has_window(const ps_station *station)
{
    return station->unit->cache_kind == PS_CACHE_WINDOW;
}

static ps_kv_view view_kv(const ps_station *station)
{
    const ps_workbench *bench = station->attender;
    return (ps_kv_view){
        .kv_cache = station->kv_cache,
        .transient = bench->activations.transient_kv,
        .types = bench->workload->kv_types,
        .page_table = has_window(station) ? bench->inputs.window.table : bench->inputs.page_table,
        .n_heads = bench->shape->n_heads,
        .n_kv_heads = bench->shape->n_kv_heads,
        .head_size = bench->shape->dims[PS_DIM_HEAD],
    };
}

static ps_status move(const ps_station *station, const ps_slot_move *moves,
                      const ps_move_group *groups, uint32_t n_groups, ps_error *err)
{
    const ps_move_op op = {view_kv(station), moves, groups, n_groups};
    return n_groups ? ps_bench_run(station->attender, (ps_op){PS_OP_MOVE, .move = op}, err) : PS_OK;
}

ps_status ps_attention_begin(const ps_station *station, ps_error *err)
{
    const ps_inputs *inputs = &station->attender->inputs;
    return move(station, inputs->moves, inputs->move_groups, station->layout->n_move_groups, err);
}

ps_status ps_window_end(const ps_station *station, ps_error *err)
{
    const ps_window_inputs *window = &station->attender->inputs.window;
    const ps_pass_layout *layout = station->layout;
    const uint32_t n_first = layout->n_checkpoint_copies;
    PS_TRY(move(station, window->moves, window->copies, n_first, err));
    return move(station, window->moves, window->copies + n_first, layout->n_copies - n_first, err);
}

ps_status ps_block_attend(const ps_station *station, const ps_ubatch *ubatch, ps_error *err)
{
    const ps_workbench *bench = station->attender;
    const ps_shape *shape = bench->shape;
    float *const *b = bench->activations.mixing;
    ps_kv_view kv = view_kv(station);
    kv.rows = bench->inputs.kv_rows + ubatch->first_row;
    kv.n_rows = ubatch->n_rows;
    const ps_rope_store_op store = {
        .kv = kv,
        .q = b[PS_Q],
        .k = b[PS_K],
        .v = b[PS_V],
        .rope_cos_sin =
            bench->inputs.rope_cos_sin + (size_t)ubatch->first_row * shape->rope.n_rope_pairs * 2,
        .n_rope_pairs = shape->rope.n_rope_pairs,
        .style = shape->arch->rope_style,
    };
    PS_TRY(ps_bench_run(bench, (ps_op){PS_OP_ROPE_STORE, .rope_store = store}, err));

    const ps_attend_op mix = {
        .kv = kv,
        .masks = bench->inputs.masks,
        .groups = bench->inputs.groups + ubatch->first_group,
        .n_groups = ubatch->n_groups,
        .max_group_rows = ubatch->max_group_rows,
        .max_slots = ubatch->max_slots,
        .q = b[PS_Q],
        .out = b[PS_ATTENDED],
        .scale = 1 / sqrtf((float)kv.head_size),
        .firsts = has_window(station) ? bench->inputs.window.firsts + ubatch->first_row : NULL,
        .max_span = ubatch->max_span,
        .sinks = ps_station_constant(station, PS_ATTN_SINKS),
    };
    return ps_bench_run(bench, (ps_op){PS_OP_ATTEND, .attend = mix}, err);
}

/* Where there are gates, each head of the queries is followed by its own, and their norm takes the
 * queries out from among them. */
static ps_status project(const ps_step *s, const float *normed)
{
    const ps_shape *shape = s->bench->shape;
    float *const *b = s->bench->activations.mixing;
    const uint32_t gap = shape->arch->gates_attention ? shape->dims[PS_DIM_HEAD] : 0;
    float *q = b[gap ? PS_GATED_Q : PS_Q];
    PS_TRY(ps_step_multiply(s, normed,
                            (ps_step_target[PS_MAX_MATMULS]){
                                {PS_ATTN_Q, q}, {PS_ATTN_K, b[PS_K]}, {PS_ATTN_V, b[PS_V]}}));
    if (ps_step_has(s, PS_ATTN_Q_NORM))
        PS_TRY(ps_step_norm(s, PS_ATTN_Q_NORM,
                            (ps_norm_op){q, b[PS_Q], .n_rows = shape->n_heads, .x_gap = gap}));
    if (ps_step_has(s, PS_ATTN_K_NORM))
        PS_TRY(ps_step_norm(s, PS_ATTN_K_NORM,
                            (ps_norm_op){b[PS_K], b[PS_K], .n_rows = shape->n_kv_heads}));
    return PS_OK;
}

ps_status ps_attention_block(const ps_step *s)
{
    static const ps_mixer mixer = {ps_block_attend, {PS_Q, PS_K, PS_V}, PS_ATTENDED};
    const ps_shape *shape = s->bench->shape;
    const ps_activations *a = &s->bench->activations;

    /* A parallel FFN's input is taken now, before attention adds to x. */
    float *normed = ps_has_parallel_ffn(shape) ? ps_step_ffn_input(s) : a->normed;
    PS_TRY(ps_step_norm(s, PS_ATTN_NORM, (ps_norm_op){s->x, .y = normed}));
    if (ps_step_has(s, PS_ATTN_NORM_2)) {
        normed = a->normed;
        PS_TRY(ps_step_norm(s, PS_ATTN_NORM_2, (ps_norm_op){s->x, .y = normed}));
    }
    PS_TRY(project(s, normed));
    PS_TRY(ps_step_mix(s, &mixer));
    if (shape->arch->gates_attention) {
        const uint32_t size = shape->dims[PS_DIM_HEAD];
        const ps_gate_op gate = {a->mixing[PS_ATTENDED], a->mixing[PS_GATED_Q] + size,
                                 s->ubatch->n_rows * shape->n_heads, size, .gate_stride = 2 * size};
        PS_TRY(ps_bench_run(s->bench, (ps_op){PS_OP_GATE, .gate = gate}, s->err));
    }
    return ps_step_add_matmul(s, PS_ATTN_OUT, a->mixing[PS_ATTENDED]);
}
