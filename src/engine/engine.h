/* Carries out a plan: takes its memory once, fills the homes, and runs passes. One thread uses it.
 */
#pragma once

#include "engine/sizing.h"
#include "engine/stats.h"
#include "prefetch/topology.h"

/* All borrowed for the engine's life. */
typedef struct ps_engine_config {
    const ps_model *model;
    ps_device *device;
    ps_device *cpu; /* as the sizing had it */
    const ps_topology *topology;
    const ps_sizing *sizing;
    const ps_plan *plan;
    ps_profile profile;       /* the rates that are known: the engine times the rest */
    const float *expert_heat; /* as an earlier engine left it, or NULL; only read at the start */
    ps_trace *trace;          /* or NULL */
    const ps_monitor *monitor;
    bool loads_in_pass; /* a dense model's homes are filled as the first pass comes to them */
    /* Called whenever the engine has timed some rates, which it may replace; or NULL. */
    void (*steady_rates)(const struct ps_engine_config *config, ps_profile *timed);
} ps_engine_config;

typedef struct ps_engine ps_engine;

ps_status ps_engine_create(ps_engine **out, const ps_engine_config *config, ps_error *err);
void ps_engine_destroy(ps_engine *engine);

const ps_engine_config *ps_engine_setting(const ps_engine *engine);

/* Before a pass of the model's own draft, which is on the same device and borrows its output matrix
 * for life. The model's workload gives hidden states. */
void ps_engine_lend(const ps_engine *engine, ps_engine *own_draft);

/* With the rates that were given, and those timed at load. */
const ps_cost_model *ps_engine_costs(const ps_engine *engine);

/* For an MoE model, by expert: its decayed uses, and the passes that have called for it. */
const float *ps_engine_expert_heat(const ps_engine *engine);
const uint64_t *ps_engine_expert_uses(const ps_engine *engine);

/* Takes 1 to plan->pass_rows rows through the model, and stores their KV in their sequences' pages.
 * Rows that are refused change nothing. After any other failure, every later pass fails too. */
ps_status ps_engine_pass(ps_engine *engine, const ps_pass *given, ps_pass_results *results,
                         ps_stats *stats, ps_error *err);

/* A row of the last pass after the output's norm, [width], if it wanted its logits later or the
 * workload gives hidden states. It lasts until the next pass. */
const float *ps_engine_hidden(const ps_engine *engine, uint32_t row);

/* The logits of up to logit_rows of the last pass's rows that wanted them later, by their numbers
 * in it. They replace that pass's other logits. Adds only time to the stats. */
ps_status ps_engine_deferred_logits(ps_engine *engine, const uint32_t *rows, uint32_t n_rows,
                                    const float **logits, ps_stats *stats, ps_error *err);
