/* A device set up to run, and time, the operations of a layer on made-up weights. */
#pragma once

#include "base/timer.h"
#include "plan/plan.h"

enum {
    PS_PROBE_MAX_ROUNDS = 7,
    /* An FFN can be cut down to some of its outputs. Its rows keep their real length, so caches
     * behave as they do for the whole. */
    PS_FFN_PARTS = 32,
};

typedef struct {
    uint32_t n_embd, n_ff, n_heads, n_kv_heads, head_size, n_slots;
} ps_probe_layer;

/* How large and how long a probe is. */
typedef struct {
    ps_probe_layer layer;
    uint32_t max_rows;
    uint32_t least_parts; /* of an FFN for a micro-batch of rows; a quick device gets more */
    uint32_t n_rounds;
    double sample_seconds;              /* that one timing should last */
    size_t pool_bytes[PS_MEMORY_TIERS]; /* of weights, by tier, where there is room */
    size_t pinned_bytes; /* the pool in RAM beside a GPU, all of which it tries to pin */
    size_t piece_bytes;  /* pinned, and copied, at a time */
    size_t file_bytes;   /* the least that times a disk */
} ps_probe_scale;

/* Starts zeroed. */
typedef struct {
    ps_device *device;
    const ps_probe_scale *scale;
    uint32_t n_rows; /* in a micro-batch */
    ps_queue *queue;
    ps_timer timer;

    /* Weights are taken from all of the pool in turn, so none is still in a cache. */
    uint8_t *pool;
    size_t pool_bytes, next;

    uint8_t *scratch; /* the rest of these, in this order */
    uint32_t *page_table;
    ps_kv_row *kv_rows;
    ps_row_group *groups;
    float *normed, *up, *gate, *out;
    uint8_t *workspace;
} ps_microbench;

/* True for every type with kernels but MXFP4, whose scales lie at any offset. */
bool ps_microbench_can_time(uint32_t type);

/* What a microbenchmark takes of its device's memory, beside the pool. */
size_t ps_microbench_scratch_bytes(ps_device *device, const ps_probe_scale *scale);

/* Borrows `pool`, in the device's memory, and fills it. A GPU's is filled by way of `piece`, which
 * is pinned and ends up filled too. Close the microbenchmark after a failure as well. */
ps_status ps_microbench_open(ps_microbench *bench, ps_device *device, const ps_probe_scale *scale,
                             uint8_t *pool, size_t pool_bytes, uint8_t *piece, ps_error *err);
void ps_microbench_close(ps_microbench *bench);

/* FFNs in a row, each of `n_parts`; with none, they have next to no weights. */
typedef struct {
    ps_type type;
    uint32_t n_rows, n_parts, n_units;
} ps_ffn_sample;

ps_unit_size ps_microbench_ffn_size(const ps_microbench *bench, ps_type type, uint32_t n_parts);
ps_status ps_microbench_time_ffns(ps_microbench *bench, ps_ffn_sample sample, double *seconds,
                                  ps_error *err);

/* Of one layer, for the last micro-batch of a prompt of the layer's n_slots. */
ps_status ps_microbench_time_attention(ps_microbench *bench, double *seconds, ps_error *err);
