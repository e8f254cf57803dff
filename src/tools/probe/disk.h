/* A disk's rate, read as the streamer reads it. */
#pragma once

#include "base/monitor.h"
#include "prefetch/files.h"
#include "tools/probe/figures.h"
#include "tools/probe/microbench.h"

/* Of the file system that holds a file or folder. */
ps_status ps_disk_identify(ps_disk_key *key, const char *path, ps_error *err);

/* Starts zeroed. */
typedef struct {
    ps_disk_key key;
    char path[PATH_MAX];
    ps_file file; /* open if it has a path */
    uint64_t bytes;
    bool is_temporary; /* and so already without a name */
} ps_disk_sample;

/* Opens `path` if it is a large file, else the largest one in that folder. Failing that, it writes
 * a temporary file there. Close it after a failure too. */
ps_status ps_disk_open(ps_disk_sample *disk, const char *path, const ps_probe_scale *scale,
                       const ps_monitor *monitor, ps_error *err);
void ps_disk_close(ps_disk_sample *disk);

/* Overwrites `memory`: touched pages, enough for one read at least. */
ps_status ps_disk_time(ps_disk_sample *disk, const ps_probe_scale *scale, uint8_t *memory,
                       size_t memory_bytes, double *rate, const ps_monitor *monitor, ps_error *err);
