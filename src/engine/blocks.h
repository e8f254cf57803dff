/* The arithmetic of a transformer: one tile of rows through one unit, as operations on a queue. */
#pragma once

#include "base/device.h"
#include "engine/inputs.h"
#include "model/model.h"
#include "prefetch/streamer.h"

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
    ps_event *awaited;
} ps_workbench;

/* Queues a copy of activations towards `to`, between pinned memory and a GPU's. An upload is a
 * multiple of PS_WIDTH_STEP values. The host leaves its memory alone until it has waited. */
ps_status ps_block_carry(const ps_workbench *gpu, ps_tier to, float *host, float *device,
                         size_t n_values, ps_error *err);
ps_status ps_block_wait(const ps_workbench *gpu, ps_error *err);

/* For the output's units, the tile counts among the rows that want logits. */
ps_status ps_block_run(const ps_workbench *bench, const ps_unit *unit, const uint8_t *image,
                       const ps_tile *tile, ps_error *err);
