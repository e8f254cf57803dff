/* Brings cargo that lives in RAM to berths on a GPU, and takes back what has changed. Each way has
 * a queue of its own, so both overlap the arithmetic:
 *
 *     up        wait(left)  copies  record(arrived)
 *     compute                       wait(arrived)  kernels  record(used)
 *     down                                                  wait(used)  copies  record(left)
 *
 * Where the cargo could not be pinned it goes by the carrier instead, and nothing overlaps. */
#pragma once

#include "engine/carry.h"

/* Bytes that move. They lie as far into the berth as into the cargo. */
typedef struct {
    size_t at, bytes;
} ps_stretch;

typedef struct {
    const ps_stretch *stretches;
    size_t count;
} ps_manifest;

typedef struct ps_ferry ps_ferry;

/* Borrows the carrier, whose queue is the one that computes. */
ps_status ps_ferry_create(ps_ferry **out, ps_device *device, const ps_carrier *carrier,
                          ps_error *err);
void ps_ferry_destroy(ps_ferry *ferry);

/* Once the host has waited for the last pass: at most PS_TILE_BERTHS, used in turn. */
void ps_ferry_moor(ps_ferry *ferry, uint8_t *berths, size_t berth_bytes, uint32_t n_berths);

/* Whether a berth is free for another fetch. */
bool ps_ferry_has_room(const ps_ferry *ferry);
ps_status ps_ferry_fetch(ps_ferry *ferry, uint8_t *cargo, ps_manifest manifest, ps_error *err);

/* These bracket the work on the oldest cargo that was fetched. */
ps_status ps_ferry_begin_use(ps_ferry *ferry, uint8_t **memory, ps_error *err);
ps_status ps_ferry_end_use(ps_ferry *ferry, ps_manifest changed, ps_error *err);

/* The computing queue's later work waits until all is back in RAM. Adds the bytes that have moved
 * since the last call. Accepts NULL. */
ps_status ps_ferry_land(ps_ferry *ferry, uint64_t *bytes, ps_error *err);
