/* Brings each unit of a pass to the side that will run it, by the pass's split. It has a streamer
 * for the GPU and one for the CPU, whose rings share memory and so take turns. */
#pragma once

#include "engine/inputs.h"
#include "model/model.h"
#include "plan/placement.h"

/* Borrowed for the weight loader's life. Arrays are by tier; a side that is absent has no device.
 */
typedef struct {
    const ps_model *model;
    const ps_sizes *sizes;
    const ps_plan *plan;
    ps_device *devices[PS_DISK];
    ps_queue *queues[PS_DISK];
    uint8_t *homes[PS_DISK],
        *rings[PS_DISK]; /* of the sizes in the plan; evictable units come first */
    ps_file *files;
    ps_trace *trace;
    const ps_monitor *monitor;
} ps_weight_loader_config;

typedef struct ps_weight_loader ps_weight_loader;

ps_status ps_weight_loader_create(ps_weight_loader **out, const ps_weight_loader_config *config,
                                  ps_error *err);
void ps_weight_loader_destroy(ps_weight_loader *loader);

/* Fills every home now, before any request. Otherwise each is filled when its unit is first used.
 */
ps_status ps_weight_loader_preload(ps_weight_loader *loader, ps_error *err);
ps_loading ps_weight_loader_loading(const ps_weight_loader *loader);

/* Of a unit that has been used. NULL for one at home on disk. */
const uint8_t *ps_weight_loader_home(const ps_weight_loader *loader, uint32_t unit);
/* The unit's home if that is pinned RAM; else NULL. */
const uint8_t *ps_weight_loader_pinned_home(const ps_weight_loader *loader, uint32_t unit);

/* Requests the first `n_units`, and the start of a pass after them, split as `next`. That is a
 * guess: what a wrong one fetched is dropped, and counted in *traffic like any change of ring
 * residents. */
ps_status ps_weight_loader_begin_pass(ps_weight_loader *loader, ps_split split, uint32_t n_units,
                                      ps_split next, ps_traffic *traffic, ps_error *err);

/* Instead of a pass: readies a split, for units that are then requested one by one. */
ps_status ps_weight_loader_settle(ps_weight_loader *loader, ps_split split, ps_traffic *traffic,
                                  ps_error *err);
ps_status ps_weight_loader_request(ps_weight_loader *loader, uint32_t unit, ps_error *err);

/* Where the unit runs, by the current split. */
ps_tier ps_weight_loader_side(const ps_weight_loader *loader, uint32_t unit);

/* Slices of the output matrix that lie end to end, and stay there, can be used as one unit. This
 * gives how many can from `first` on, for these micro-batches and by the current split: at least 1.
 * If there are more, it describes them in *joined, whose image is the first one's. `lender` has the
 * units that are borrowed. Each of the slices must still be acquired and released, before any is
 * used. */
uint32_t ps_weight_loader_join(const ps_weight_loader *loader, const ps_weight_loader *lender,
                               uint32_t first, const ps_ubatch *ubatches, uint32_t n_ubatches,
                               ps_unit *joined);

/* In the order requested, one at a time. The image is in that side's memory. */
ps_status ps_weight_loader_acquire(ps_weight_loader *loader, uint32_t unit, const uint8_t **image,
                                   ps_traffic *traffic, ps_error *err);
ps_status ps_weight_loader_release(ps_weight_loader *loader, uint32_t unit, ps_error *err);
