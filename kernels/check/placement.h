/* A trial's buffers in a device's memory, each in an allocation of its own:
 *
 *     input     | guard | skew | data |            reading past it leaves the allocation
 *     output    | guard | skew | data | guard |
 *
 * The workspace is laid out as an output. */
#pragma once

#include "kernels/check/trial.h"

typedef struct {
    uint8_t *memory;
    uint8_t *mirror; /* its copy in the staging memory */
    size_t lead, data_bytes, bytes;
} allocation;

typedef struct {
    ps_device *device;
    ps_queue *queue;
    ps_event *done;
    ps_op op; /* points into the device's memory */
    ps_matmul_op parts[PS_MAX_PARTS];
    allocation allocations[MAX_BUFFERS + 1];
    size_t n_allocations;
    void *staging;
    size_t staging_bytes;
    bool is_pinned;
    uint8_t poison;
} placement;

/* An awkward placement has skewed buffers, wider limits and other rubbish in its workspace. */
void placement_create(placement *p, ps_device *device, const trial *t, bool awkward);

/* Runs the operation and its sequels, and checks the guards. results[i] is then buffer i, in host
 * memory. */
void placement_run(placement *p, const trial *t, const void **results, const char *label);
/* Likewise, with each part of a grouped matmul as an operation of its own. */
void placement_run_apart(placement *p, const void **results, const char *label);

/* Buffer i in host memory, until the next call that takes it. */
const void *placement_read(placement *p, size_t i);
/* Replaces all of buffer i. */
void placement_rewrite(placement *p, size_t i, const void *data);
/* Makes another allocation like that of buffer i, for the caller to free. */
void placement_copy(placement *p, size_t i, uint8_t **out);

void placement_destroy(placement *p);
