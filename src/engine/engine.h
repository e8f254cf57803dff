/* Carries out a plan: takes its memory once, fills the homes, and runs passes. One thread uses it.
 */
#pragma once

#include "engine/sizing.h"
#include "plan/cost.h"
#include "prefetch/topology.h"

/* All borrowed for the engine's life. */
typedef struct {
    const ps_model *model;
    ps_device *device;
    ps_device *cpu; /* as the sizing had it */
    const ps_topology *topology;
    const ps_sizing *sizing;
    const ps_plan *plan;
    ps_profile profile; /* the rates that are known: the engine times the rest */
    ps_trace *trace;    /* or NULL */
    const ps_monitor *monitor;
} ps_engine_config;

/* The sum of some passes. Starts zeroed. */
typedef struct {
    uint64_t n_rows, n_passes;
    double seconds;        /* by the host's clock */
    double device_seconds; /* by the device's, from inputs sent to logits back */
    double cpu_seconds;    /* that the CPU spent on units */
    uint64_t cpu_bytes;    /* of those units */
    ps_traffic traffic;
    ps_cost predicted;
} ps_tally;

void ps_tally_add(ps_tally *sum, const ps_tally *more);

/* A pass with any prompt rows is of the prefill. Its time is shared out by rows. */
typedef struct {
    ps_tally prefill, decode;
} ps_phases;

typedef struct ps_engine ps_engine;

ps_status ps_engine_create(ps_engine **out, const ps_engine_config *config, ps_error *err);
void ps_engine_destroy(ps_engine *engine);

const ps_engine_config *ps_engine_setting(const ps_engine *engine);

/* With the rates that were given, and those timed at load. */
const ps_cost_model *ps_engine_costs(const ps_engine *engine);

/* How many rows are likely to follow each pass that gives logits, so that the right weights are
 * fetched ahead. At first, one. */
void ps_engine_expect(ps_engine *engine, uint32_t n_rows);

/* Takes 1 to plan->pass_rows rows through the model, and appends them to their sequences.
 * *logits has a row for each row that wants them, in order, and lasts until the next pass.
 * Rows that are refused change nothing. After any other failure, every later pass fails too. */
ps_status ps_engine_pass(ps_engine *engine, const ps_row *rows, uint32_t n_rows,
                         const float **logits, ps_tally *tally, ps_error *err);

/* The slots of KV that a sequence holds, and a way back to fewer. */
uint32_t ps_engine_length(const ps_engine *engine, uint32_t sequence);
void ps_engine_roll_back(ps_engine *engine, uint32_t sequence, uint32_t length);
