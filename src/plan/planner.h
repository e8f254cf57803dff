/* A plan in the making, for plan.c and the files that each decide one part of it. */
#pragma once

#include "base/size.h"
#include "plan/plan.h"

/* A unit is homeless while its home is PS_DISK. */
typedef struct {
    ps_plan *plan;
    const ps_sizes *sizes;
    const ps_limits *limits;
    bool streams;                  /* some weights are outside the device's tier */
    bool fills;                    /* and weights will take whatever room is left there */
    uint32_t n_far[PS_MAX_CACHES]; /* layers whose KV is in RAM, by their cache */
} ps_planner;

static inline uint64_t ps_planner_room(const ps_planner *p, ps_tier tier)
{
    const uint64_t budget = p->limits->budgets[tier].bytes;
    return budget - PS_MIN(ps_plan_total(p->plan, tier), budget);
}

/* homes.c. Homes are dealt by group: a layer, or one of the output's units. */
uint32_t ps_planner_group_end(const ps_sizes *sizes, uint32_t first);
uint64_t ps_planner_homeless(const ps_planner *p); /* their span */
void ps_planner_give_home(ps_planner *p, uint32_t first, uint32_t end, ps_tier tier);
/* Chooses n_chosen of the first n_groups homeless groups, evenly spread so that the link keeps
 * moving while residents compute. Gives them `tier` (nothing for PS_DISK); returns their span. */
uint64_t ps_planner_spread(ps_planner *p, uint32_t n_chosen, uint32_t n_groups, ps_tier tier);
void ps_planner_fill(ps_planner *p, ps_tier tier);

/* kv_homes.c and pass_size.c. Each takes the least that works; then more, before weights fill the
 * room; and on a GPU settles the rest once the residents are known. */
void ps_planner_least_kv(ps_planner *p);
void ps_planner_grow_kv(ps_planner *p);
void ps_planner_choose_far_kv(ps_planner *p);
void ps_planner_least_pass(ps_planner *p);
uint64_t ps_planner_pass_claim(const ps_planner *p); /* the VRAM that KV should leave it */
void ps_planner_grow_pass(ps_planner *p);
void ps_planner_choose_evictable(ps_planner *p);

/* expert_homes.c. Each does nothing for a dense model. */
void ps_planner_least_experts(ps_planner *p);
void ps_planner_fix_experts(ps_planner *p);            /* those that the user wants in VRAM */
uint64_t ps_planner_expert_claim(const ps_planner *p); /* the span that a cache could use */
void ps_planner_fill_experts(ps_planner *p, ps_tier tier);
