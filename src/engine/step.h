/* One micro-batch's way through one unit, and the operations that blocks are made of. */
#pragma once

#include "engine/blocks.h"

typedef struct {
    const ps_station *station;
    const ps_workbench *bench;
    const ps_unit *unit;
    const ps_ubatch *ubatch;
    float *x;
    ps_error *err;
} ps_step;

static inline bool ps_step_has(const ps_step *s, ps_role role)
{
    return s->unit->weights[role].bytes;
}

/* On the side that attends; NULL if the unit lacks it. */
const float *ps_station_constant(const ps_station *station, ps_role role);

/* The micro-batch's second plane, where it has one for the FFN; else scratch. */
float *ps_step_ffn_input(const ps_step *s);

/* Gives the operation the role's weights. Each of the micro-batch's rows is `op.n_rows` vectors,
 * normed apart; one if that is 0. */
ps_status ps_step_norm(const ps_step *s, ps_role role, ps_norm_op op);

ps_matmul ps_step_matmul(const ps_step *s, ps_role role, float *y);

typedef struct {
    ps_role role;
    float *y;
} ps_step_target;

/* The micro-batch's products of one input. Targets end at the first without a `y`. */
ps_status ps_step_multiply(const ps_step *s, const float *x,
                           const ps_step_target targets[PS_MAX_MATMULS]);

/* Adds the micro-batch's product with a matrix to the residual stream. */
ps_status ps_step_add_matmul(const ps_step *s, ps_role role, const float *x);

/* The part of a block that uses what its layer keeps. It runs where that is. */
typedef struct {
    ps_status (*run)(const ps_station *station, const ps_ubatch *ubatch, ps_error *err);
    ps_buffer inputs[3], output;
} ps_mixer;

ps_status ps_step_mix(const ps_step *s, const ps_mixer *mixer);

ps_status ps_attention_block(const ps_step *s);
ps_status ps_attention_begin(const ps_station *station, ps_error *err);
ps_status ps_window_end(const ps_station *station, ps_error *err);
ps_status ps_delta_block(const ps_step *s);
ps_status ps_delta_begin(const ps_station *station, ps_error *err);
ps_status ps_output_block(const ps_step *s);
