/* One micro-batch's way through one unit, and the operations that blocks are made of. */
#pragma once

#include "forward/inputs.h"
#include "model/model.h"
#include "prefetch/link.h"

/* What one model has on one executor. All the memory is that executor's. */
typedef struct {
    ps_device *device; /* NULL if the model computes nothing there */
    ps_queue *queue;
    ps_gpu_link *link; /* NULL on the CPU */
    const ps_shape *shape;
    const ps_workload *workload;
    ps_activations activations;
    ps_inputs inputs;
    uint8_t *constants; /* the model's */
} ps_context;

static inline ps_status ps_run(const ps_context *context, ps_op op, ps_error *err)
{
    return context->device->api->run(context->queue, &op, err);
}

typedef struct {
    const ps_context *context; /* where the unit's weights are */
    const ps_unit *unit;
    const uint8_t *image;
    const ps_ubatch *ubatch;
    float *x; /* the micro-batch's memory, which begins with its residual stream */
    ps_error *err;

    /* Where the layer's cache is. That may be another executor, or NULL when only the weights are
     * being timed. */
    const ps_context *kv_context;
    uint8_t *kv_cache;
    const ps_pass_layout *layout;

    /* For the output. */
    uint32_t n_joined; /* later slices that lie right behind the unit, and are multiplied with it */
    uint32_t n_top;    /* likeliest tokens in each row's log-probabilities */
    bool is_normed;    /* the rows have been through the output's norm before */
} ps_step;

static inline const ps_layer *ps_step_layer(const ps_step *s)
{
    return &s->context->shape->layers[s->unit->layer];
}

static inline bool ps_step_has(const ps_step *s, ps_role role)
{
    return ps_unit_tensor(s->unit, role)->weight.bytes;
}

/* That executor's copy; NULL if the unit lacks it. */
const float *ps_constant(const ps_context *context, const ps_unit *unit, ps_role role);

/* The micro-batch's second plane, where it has one for the FFN; else scratch. */
float *ps_step_ffn_input(const ps_step *s);

/* Runs the operation with the role's weights. Each of the micro-batch's rows is `op.n_rows`
 * vectors, normed apart; one if that is 0. */
ps_status ps_step_norm(const ps_step *s, ps_role role, ps_norm_op op);

/* Describes y = x W' for the role's matrix, without running it. */
ps_matmul ps_step_matmul(const ps_step *s, ps_role role, float *y);

typedef struct {
    ps_role role;
    float *y;
} ps_projection;

/* Multiplies one input by several matrices. The list ends at the first without a `y`. */
ps_status ps_step_project(const ps_step *s, const float *x,
                          const ps_projection projections[PS_MAX_MATMULS]);
#define PS_PROJECT(s, x, ...) ps_step_project(s, x, (ps_projection[PS_MAX_MATMULS]){__VA_ARGS__})

/* Multiplies by the role's matrix, and adds the result to the residual stream. If the unit has a
 * norm after its block, the result goes through that first. */
ps_status ps_step_add_to_residual(const ps_step *s, ps_role role, const float *x);

/* Copy buffers to the executor that has the layer's cache, and back from it. They do nothing if the
 * weights are there too. */
ps_status ps_step_send(const ps_step *s, ps_buffer first, ps_buffer last);
ps_status ps_step_fetch(const ps_step *s, ps_buffer buffer);
