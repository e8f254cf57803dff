/* A file that takes its name only when it is whole.
 *
 * It grows as PATH.penstock-partial, under a lock. So two processes never write the same result at
 * once, and what a killed one left behind is reused by the next. */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "base/monitor.h"

/* A zeroed one only counts what is written to it. */
typedef struct {
    const char *path; /* borrowed */
    char *partial_path;
    FILE *file;
    uint64_t bytes;
    int error; /* errno of the first failed write */
} ps_outfile;

/* Whether writing `path` would destroy that file, under either name. */
bool ps_outfile_would_replace(const char *path, const struct stat *file);

/* Waits for any other process that is writing `path`. Close it even after a failure. */
ps_status ps_outfile_open(ps_outfile *output, const char *path, const ps_monitor *monitor,
                          ps_error *err);
ps_status ps_outfile_check_space(const ps_outfile *output, uint64_t bytes, ps_error *err);

/* A failure is kept for ps_outfile_check and ps_outfile_commit. */
void ps_outfile_write(ps_outfile *output, const void *data, size_t bytes);
ps_status ps_outfile_check(const ps_outfile *output, ps_error *err);
ps_status ps_outfile_commit(ps_outfile *output, ps_error *err);

/* Removes the file unless it was committed. */
void ps_outfile_close(ps_outfile *output);
