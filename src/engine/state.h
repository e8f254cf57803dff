/* The inside of an engine, for engine.c, pass.c and calibrate.c. */
#pragma once

#include "base/stopwatch.h"
#include "engine/blocks.h"
#include "engine/embed.h"
#include "engine/engine.h"
#include "engine/kv_cache.h"
#include "engine/moe.h"
#include "engine/weight_loader.h"
#include "prefetch/commit.h"

/* The GPU or the CPU. Beside a GPU that does all the work, the CPU's side has no device, and only
 * the twins among its activations. */
typedef struct {
    ps_device *device;
    uint8_t *memory; /* the tier's arena */
    size_t memory_bytes;
    uint8_t *homes, *experts, *rings, *kv;
    void *workspace;
    ps_workbench bench;
    ps_event *began, *ended;
    ps_stopwatch *watch;
} ps_side;

struct ps_engine {
    ps_engine_config config;
    ps_profile profile;
    ps_cost_model costs;

    ps_file *files;
    uint32_t n_files;
    ps_side sides[PS_DISK];
    ps_side *near; /* the GPU's, if there is one */
    ps_gpu_link link;
    ps_commit *commit;
    uint8_t *bounce;
    uint8_t *pinned; /* the bounce buffer or the host's activations and KV, whichever is */

    ps_weight_loader *loader;
    const ps_weight_loader *lender; /* of the units that are borrowed */
    ps_moe *moe;                    /* NULL for a dense model */
    ps_embedder *embedder;
    ps_kv *kv;
    ps_swapper *ubatch_swapper; /* if a pass can have more micro-batches than the GPU holds */
    ps_pass_layout layout;
    bool is_warm, has_failed;
};

enum { PS_TIMING_ROUNDS = 3 }; /* of which the median counts */

/* Brings any GPU up to its full clocks, if that has not been done for this engine. */
ps_status ps_engine_warm_up(ps_engine *engine, ps_error *err);

/* Times the rates that engine->profile lacks. Call it before any pass. */
ps_status ps_engine_calibrate(ps_engine *engine, ps_error *err);

/* Its step for homes that could not be pinned, which waits until all are filled. Between passes. */
ps_status ps_engine_calibrate_staging(ps_engine *engine, ps_error *err);

/* Two of its steps, for the rates that only experts, or KV in RAM, have a use for. */
ps_status ps_engine_calibrate_experts(ps_engine *engine, ps_error *err);
ps_status ps_engine_calibrate_far_kv(ps_engine *engine, ps_error *err);

ps_status ps_side_start_timing(ps_side *side, ps_error *err);
/* Waits for the side's queue, and gives its time since the start. */
ps_status ps_side_finish_timing(ps_side *side, double *seconds, ps_error *err);
