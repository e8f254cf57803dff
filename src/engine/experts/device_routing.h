/* A layer's experts with their routing on the GPU. The list of picks stays there, and one launch
 * takes a whole table of experts. The results have the bits that round.h gives. */
#pragma once

#include "forward/moe.h"
#include "prefetch/cache/expert_cache.h"

typedef struct {
    ps_expert_cache *expert_cache;
    const ps_context *gpu, *host;
    const ps_expert *experts; /* the layer's */
    const ps_layer *layer;
    uint32_t n_rows; /* of the pass */
} ps_device_routing;

/* Whether these paths, the layer's types and the model's shape all allow it. */
bool ps_device_routing_suits(const ps_device_routing *routing, const ps_paths *paths);

/* Waits until the host's `routed.ends` has those of `n_items` experts, which are whole layers. */
ps_status ps_device_routing_fetch_ends(const ps_context *gpu, const ps_context *host,
                                       uint32_t first_item, uint32_t n_items, ps_error *err);

/* After ps_moe_route: queues the experts' work, and adds the results to the micro-batches. `ends`
 * are the layer's, on the host; the experts with picks are claimed, and those that RAM lacks are
 * expected. Or they are NULL, if VRAM has all the experts for good. */
ps_status ps_device_routing_run(const ps_device_routing *routing, const uint32_t *ends,
                                const ps_monitor *monitor, ps_progress progress, ps_error *err);
