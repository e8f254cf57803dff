/* Reduces a model and a workload, on one device, to the sizes that a plan is made from. */
#pragma once

#include "base/device.h"
#include "engine/activations.h"
#include "model/model.h"
#include "plan/plan.h"

typedef struct {
    const ps_model *model;
    const ps_device *device;
    const ps_device *cpu; /* to work beside a GPU; NULL if none will */
    ps_mode mode;
    ps_workload workload;
    size_t
        held_bytes; /* RAM that the caller holds for the model, which the budget must cover too */
} ps_sizing_request;

typedef struct {
    ps_workload workload; /* with its ubatch_rows settled */
    /* By tier, for the side that computes there. One that does not has no rows. */
    ps_op_limits op_limits[PS_DISK];
    uint32_t scratch_rows[PS_DISK];
    ps_tier device_tier;
    size_t bounce_bytes; /* of a GPU's ps_gpu_link, counted as workspace in RAM */
    ps_sizes sizes;
    ps_unit_size units[];
} ps_sizing;

ps_unit_size ps_unit_size_of(const ps_unit *unit, const ps_shape *shape);

/* Sets the limits that routing on a GPU needs. */
void ps_sizing_limit_routing(ps_op_limits *limits, const ps_shape *shape,
                             const ps_workload *workload, const ps_sizes *sizes);

/* The result is freed with free(). */
ps_status ps_sizing_create(ps_sizing **out, const ps_sizing_request *request, ps_error *err);

static inline ps_side_duty ps_sizing_duty(const ps_sizing *sizing, ps_tier tier)
{
    return (ps_side_duty){sizing->scratch_rows[tier], tier == sizing->device_tier, tier == PS_RAM};
}
