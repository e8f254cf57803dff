/* Where everything lives: a pure function of sizes and budgets. */
#pragma once

#include "prefetch/streamer.h"

typedef enum {
    PS_USE_WEIGHTS,
    PS_USE_RINGS,
    PS_USE_KV,
    PS_USE_ACTIVATIONS,
    PS_USE_WORKSPACE,
    PS_USES,
} ps_use;

typedef struct {
    uint64_t bytes;      /* of weights */
    uint64_t span;       /* of memory */
    uint64_t n_products; /* multiply-adds for one row */
    uint32_t layer;      /* n_layers for the output's units */
    uint32_t lane;
} ps_unit_size;

/* All that a plan knows of a model and its workload. Arrays by tier leave out the disk. */
typedef struct {
    const ps_unit_size *units; /* in the order of a pass */
    uint32_t n_units, n_layers;
    uint64_t table_bytes; /* embeddings, which stay in the file */

    uint64_t kv_bytes;
    uint64_t kv_slot_bytes, kv_slot_products; /* for one row to attend to one slot in all layers */
    uint64_t workspace_bytes[PS_DISK];
    uint64_t activation_bytes[PS_DISK];         /* whatever the pass's size */
    uint64_t activation_bytes_per_row[PS_DISK]; /* and for each of its rows */
    uint32_t tile_rows;
    uint32_t max_rows; /* the workload has no use for a larger pass */
} ps_sizes;

enum { PS_FILL_BUDGET = -1 };

typedef struct {
    ps_tier device_tier; /* where the arithmetic happens: VRAM, or RAM for the CPU */
    struct {
        uint64_t bytes;
        const char *origin; /* the limit that set it, in a few words */
        bool is_chosen;     /* by the user */
    } budgets[PS_DISK];
    int32_t resident_layers; /* in VRAM; PS_FILL_BUDGET for as many as fit */
    uint32_t ring_depth;     /* slots in each lane; 1 gives a single slot, and no overlap */
} ps_limits;

typedef struct {
    ps_tier *homes; /* by unit */
    uint64_t bytes[PS_USES][PS_TIERS];
    ps_ring_shape rings[PS_DISK];
    uint32_t pass_rows;        /* a multiple of tile_rows, or max_rows */
    uint32_t layers[PS_TIERS]; /* by the home of their farthest unit */
} ps_plan;

/* A budget that is too small fails with the least that works. */
ps_status ps_plan_make(ps_plan *plan, const ps_sizes *sizes, const ps_limits *limits,
                       ps_error *err);
void ps_plan_free(ps_plan *plan);

uint64_t ps_plan_total(const ps_plan *plan, ps_tier tier);
