/* Runs a mixture's experts, one layer at a time: learns which are picked, sends for those that are
 * missing, and shares them between the link and the CPU. round.c does the arithmetic where the
 * host routes, and device_routing.c where the GPU does. */
#pragma once

#include "engine/round.h"
#include "engine/tally.h"

/* All borrowed for the mixture's life, except the heat. */
typedef struct {
    const ps_model *model;
    const ps_cost_model *costs;
    const ps_workbench *benches[PS_DISK];
    ps_device *gpu; /* or NULL */
    ps_file *files;
    uint8_t *memory[PS_DISK]; /* of the plan's PS_USE_EXPERTS */
    const float *heat;        /* by expert, from an earlier run; or NULL */
    ps_trace *trace;
    const ps_monitor *monitor;
} ps_mixture_config;

typedef struct ps_mixture ps_mixture;

/* Its depot is yet to be filled. */
ps_status ps_mixture_create(ps_mixture **out, const ps_mixture_config *config, ps_error *err);
/* After the work on the benches' queues has finished. */
void ps_mixture_destroy(ps_mixture *mixture);

/* A bound on the RAM that so many experts' tables take, the model's own included. */
size_t ps_mixture_table_bytes(uint64_t n_experts);

ps_depot *ps_mixture_depot(const ps_mixture *mixture);
/* By expert: the passes that have called for it. */
const uint64_t *ps_mixture_uses(const ps_mixture *mixture);

void ps_mixture_begin_pass(ps_mixture *mixture, ps_pass_load load, ps_split split);
/* Once all the pass's tiles have been through the unit, on `side`: adds its experts' part to them.
 */
ps_status ps_mixture_run(ps_mixture *mixture, uint32_t unit, ps_tier side, ps_progress progress,
                         ps_tally *tally, ps_error *err);
/* Counts the experts of the layers that ran without the host seeing their picks. */
ps_status ps_mixture_end_pass(ps_mixture *mixture, ps_tally *tally, ps_error *err);
