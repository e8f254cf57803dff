/* Reduces a model and a workload, on one device, to the sizes that a plan is made from. */
#pragma once

#include "base/device.h"
#include "engine/row.h"
#include "model/model.h"
#include "plan/plan.h"

typedef struct {
    ps_workload workload; /* with its tile_rows settled */
    ps_op_limits op_limits;
    size_t kv_values; /* in all the pages of one layer's keys */
    ps_sizes sizes;
    ps_unit_size units[];
} ps_sizing;

/* `held_bytes` is RAM that the caller already holds for the model, which the budget must cover
 * too. The result is freed with free(). */
ps_status ps_sizing_create(ps_sizing **out, const ps_model *model, const ps_device *device,
                           ps_workload workload, size_t held_bytes, ps_error *err);
