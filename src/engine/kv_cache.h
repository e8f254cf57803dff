/* Keeps each layer's KV cache or states in their home, and brings the parts that a pass needs to
 * where it attends. */
#pragma once

#include "engine/swapper.h"
#include "forward/inputs.h"
#include "plan/plan.h"

/* Borrowed for life. */
typedef struct {
    const ps_plan *plan;
    const ps_sizes *sizes;
    uint8_t *const *memory; /* by tier, of the sizes in the plan */
    const ps_shape *shape;
    const ps_workload *workload;
    const ps_gpu_link *link; /* or NULL */
} ps_kv_config;

typedef struct ps_kv ps_kv;

ps_status ps_kv_create(ps_kv **out, const ps_kv_config *config, ps_error *err);
void ps_kv_destroy(ps_kv *kv);

/* Finds what the pass reads and writes, and sets the layout's cached_slots. */
void ps_kv_survey(ps_kv *kv, const ps_pass *pass, ps_pass_layout *layout);

/* Between passes. */
uint8_t *ps_kv_home(const ps_kv *kv, uint32_t unit);

ps_status ps_kv_begin_pass(ps_kv *kv, bool cpu_attends, ps_error *err);
/* For each unit that has a cache, in order: the executor that has that, and where. */
ps_status ps_kv_acquire(ps_kv *kv, uint32_t unit, ps_executor_id *holder, uint8_t **kv_cache,
                        ps_error *err);
ps_status ps_kv_release(ps_kv *kv, uint32_t unit, ps_error *err);
/* As ps_swapper_finish. */
ps_status ps_kv_end_pass(ps_kv *kv, uint64_t *moved_bytes, ps_error *err);
