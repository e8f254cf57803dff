/* The arithmetic of a transformer: one micro-batch of rows through one unit, as operations on a
 * queue. */
#pragma once

#include "base/device.h"
#include "engine/inputs.h"
#include "model/model.h"
#include "prefetch/link.h"

/* All memory is the device's. */
typedef struct {
    const ps_device_api *api;
    ps_queue *queue;
    const ps_shape *shape;
    const ps_workload *workload;
    ps_activations activations;
    ps_inputs inputs;
    uint8_t *constants; /* the model's */
    bool is_host;
    ps_gpu_link *link; /* a GPU's */
} ps_workbench;

static inline ps_status ps_bench_run(const ps_workbench *bench, ps_op op, ps_error *err)
{
    return bench->api->run(bench->queue, &op, err);
}

/* A unit, ready for micro-batches. */
typedef struct {
    const ps_workbench *bench;
    const ps_unit *unit;
    const uint8_t *image;
    /* The side that attends, and what the layer keeps there. With no side, nothing attends: that
     * is for timing, where no rows are described. */
    const ps_workbench *attender;
    uint8_t *kv_cache;
    const ps_pass_layout *layout;
    uint32_t n_top; /* in each score */
    bool is_normed; /* the rows have been through the output's first unit before */
} ps_station;

/* `x` is the micro-batch's memory. The output's first unit leaves it normed, for the others. */
ps_status ps_block_run(const ps_station *station, const ps_ubatch *ubatch, float *x, ps_error *err);

/* The attender's part alone: from its q, k and v to its `attended`. */
ps_status ps_block_attend(const ps_station *station, const ps_ubatch *ubatch, ps_error *err);

/* For a unit that keeps anything, before its first micro-batch and after its last. */
ps_status ps_block_begin(const ps_station *station, ps_error *err);
ps_status ps_block_end(const ps_station *station, ps_error *err);
