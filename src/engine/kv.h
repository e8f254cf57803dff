/* Keeps each layer's KV in its home, and brings the pages that a pass needs to where it attends. */
#pragma once

#include "engine/ferry.h"
#include "engine/inputs.h"

/* Borrowed for life. */
typedef struct {
    const ps_plan *plan;
    const ps_sizes *sizes;
    uint8_t *memory[PS_DISK]; /* by tier, of the sizes in the plan */
    size_t page_bytes;        /* of one layer */
    uint32_t n_pages;
    ps_device *gpu; /* or NULL */
    const ps_carrier *carrier;
} ps_kv_config;

typedef struct ps_kv ps_kv;

ps_status ps_kv_create(ps_kv **out, const ps_kv_config *config, ps_error *err);
void ps_kv_destroy(ps_kv *kv);

/* Finds the pages that the pass reads and writes, and sets the layout's kept_slots. */
void ps_kv_survey(ps_kv *kv, const ps_pass *pass, ps_pass_layout *layout);

ps_status ps_kv_begin_pass(ps_kv *kv, bool cpu_attends, ps_error *err);
/* For each unit that attends, in order: the side that has its pages, and where. */
ps_status ps_kv_acquire(ps_kv *kv, uint32_t unit, ps_tier *side, uint8_t **pages, ps_error *err);
ps_status ps_kv_release(ps_kv *kv, uint32_t unit, ps_error *err);
/* As ps_ferry_land. */
ps_status ps_kv_end_pass(ps_kv *kv, uint64_t *moved_bytes, ps_error *err);
