/* How long a pass takes. Disk, link and compute work at once, so the slowest sets the pace. */
#pragma once

#include "plan/plan.h"

/* The machine, in bytes or multiply-adds a second. A rate that no pass needs may be 0. */
typedef struct {
    double disk_rate;
    double link_rate;      /* from pinned memory */
    double staging_rate;   /* from pageable into pinned memory */
    double memory_rate;    /* the device reading weights for one row */
    double product_rate;   /* the device on many rows */
    uint64_t staged_bytes; /* of the weights at home in RAM, those that could not be pinned */
} ps_profile;

typedef enum {
    PS_STAGE_DISK,
    PS_STAGE_STAGING,
    PS_STAGE_LINK,
    PS_STAGE_COMPUTE,
    PS_STAGES
} ps_stage;

extern const char *const ps_stage_names[PS_STAGES];

typedef struct {
    uint32_t n_rows, n_logit_rows;
    double mean_slots; /* that a row attends to */
} ps_pass_load;

/* Starts zeroed. */
typedef struct {
    ps_traffic traffic;
    double stage_seconds[PS_STAGES];
    double seconds;
} ps_cost;

ps_cost ps_cost_of_pass(const ps_plan *plan, const ps_sizes *sizes, const ps_profile *profile,
                        ps_pass_load load);
void ps_cost_add(ps_cost *sum, const ps_cost *more);

ps_stage ps_cost_bottleneck(const ps_cost *cost);
