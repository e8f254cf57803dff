/* A gated delta net. A layer's memory is its states, and then the notes of trees. */
#include "engine/step.h"

static ps_delta_view view(const ps_station *station)
{
    const ps_workbench *bench = station->attender;
    const ps_delta_shape shape = bench->shape->delta;
    float *states = (float *)station->kv_cache;
    const size_t n_floats = ps_cached_states(bench->workload) * PS_DELTA_STATE_FLOATS(shape);
    const bool has_notes = bench->workload->n_state_slots && bench->workload->tree_slots;
    return (ps_delta_view){shape, states, bench->activations.transient_state,
                           has_notes ? states + n_floats : NULL};
}

ps_status ps_delta_begin(const ps_station *station, ps_error *err)
{
    const ps_delta_inputs *inputs = &station->attender->inputs.delta;
    const ps_delta_keep_op keep = {view(station), inputs->paths, inputs->path_notes,
                                   station->layout->n_paths};
    return keep.n_paths
               ? ps_bench_run(station->attender, (ps_op){PS_OP_DELTA_KEEP, .delta_keep = keep}, err)
               : PS_OK;
}

static ps_status recur(const ps_station *station, const ps_ubatch *ubatch, ps_error *err)
{
    const ps_workbench *bench = station->attender;
    const ps_delta_inputs *inputs = &bench->inputs.delta;
    float *const *b = bench->activations.mixing;
    const ps_delta_rows rows = {
        .taps = ps_station_constant(station, PS_DELTA_TAPS),
        .decay_rates = ps_station_constant(station, PS_DELTA_RATES),
        .alpha_biases = ps_station_constant(station, PS_DELTA_ALPHA_BIASES),
        .eps = bench->shape->norm_eps,
        .n_rows = ubatch->n_rows,
        .input = b[PS_CHANNELS],
        .alpha = b[PS_ALPHA],
        .beta = b[PS_BETA],
        .out = b[PS_RECALLED],
    };
    for (uint32_t i = 0; i < ubatch->n_waves; i++) {
        const ps_wave *wave = &station->layout->waves[ubatch->first_wave + i];
        const ps_delta_op op = {view(station), rows, inputs->runs + wave->first_run, wave->n_runs,
                                wave->max_run_rows};
        PS_TRY(ps_bench_run(bench, (ps_op){PS_OP_DELTA, .delta = op}, err));
    }
    const ps_delta_branch_op op = {view(station),
                                   rows,
                                   inputs->trees + ubatch->first_tree,
                                   inputs->parents,
                                   ubatch->n_trees,
                                   ubatch->max_tree_rows};
    return op.n_trees ? ps_bench_run(bench, (ps_op){PS_OP_DELTA_BRANCH, .delta_branch = op}, err)
                      : PS_OK;
}

ps_status ps_delta_block(const ps_step *s)
{
    static const ps_mixer mixer = {recur, {PS_CHANNELS, PS_ALPHA, PS_BETA}, PS_RECALLED};
    const ps_shape *shape = s->bench->shape;
    float *normed = s->bench->activations.normed;
    float *const *b = s->bench->activations.mixing;
    PS_TRY(ps_step_norm(s, PS_DELTA_NORM, (ps_norm_op){s->x, .y = normed}));
    PS_TRY(ps_step_multiply(s, normed,
                            (ps_step_target[]){{PS_DELTA_IN, b[PS_CHANNELS]},
                                               {PS_DELTA_GATE, b[PS_Z]},
                                               {PS_DELTA_ALPHA, b[PS_ALPHA]},
                                               {PS_DELTA_BETA, b[PS_BETA]}}));
    PS_TRY(ps_step_mix(s, &mixer));
    PS_TRY(
        ps_step_norm(s, PS_DELTA_HEAD_NORM,
                     (ps_norm_op){b[PS_RECALLED], b[PS_RECALLED], .n_rows = shape->delta.n_heads}));
    const ps_activate_op gate = {b[PS_Z], b[PS_RECALLED],
                                 (size_t)s->ubatch->n_rows * shape->dims[PS_DIM_DELTA_VALUES],
                                 PS_SILU};
    PS_TRY(ps_bench_run(s->bench, (ps_op){PS_OP_ACTIVATE, .activate = gate}, s->err));
    return ps_step_add_matmul(s, PS_DELTA_OUT, b[PS_Z]);
}
