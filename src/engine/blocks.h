/* The arithmetic of a transformer: one tile of rows through one unit, as operations on a queue. */
#pragma once

#include "base/device.h"
#include "engine/carry.h"
#include "engine/inputs.h"
#include "model/model.h"

/* All memory is the device's. */
typedef struct ps_workbench {
    const ps_device_api *api;
    ps_queue *queue;
    const ps_shape *shape;
    ps_activations activations;
    ps_inputs inputs;
    ps_f16 *kv;       /* [layer][keys, values][kv_values] */
    size_t kv_values; /* in all the pages of one layer's keys */
    /* For the CPU beside a GPU, which has the KV and does the attending; else NULL. */
    const struct ps_workbench *gpu;
    ps_carrier carrier; /* a GPU's */
} ps_workbench;

/* For the output's units, the tile counts among the rows that want logits. */
ps_status ps_block_run(const ps_workbench *bench, const ps_unit *unit, const uint8_t *image,
                       const ps_tile *tile, ps_error *err);
