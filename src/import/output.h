/* A file that takes its name only when it is whole.
 *
 * It grows as PATH.penstock-partial, under a lock. So two processes never write the same result at
 * once, and what a killed one left behind is reused by the next. */
#pragma once

#include <stdio.h>

#include "base/monitor.h"

/* A zeroed one only counts what is written to it. */
typedef struct {
    const char *path; /* borrowed */
    char *partial_path;
    FILE *file;
    uint64_t bytes;
    int error; /* errno of the first failed write */
} ps_output;

/* Waits for any other process that is writing `path`. Close it even after a failure. */
ps_status ps_output_open(ps_output *output, const char *path, const ps_monitor *monitor,
                         ps_error *err);
ps_status ps_output_check_space(const ps_output *output, uint64_t bytes, ps_error *err);

/* A failure is kept for ps_output_check and ps_output_commit. */
void ps_output_write(ps_output *output, const void *data, size_t bytes);
ps_status ps_output_check(const ps_output *output, ps_error *err);
ps_status ps_output_commit(ps_output *output, ps_error *err);

/* Removes the file unless it was committed. */
void ps_output_close(ps_output *output);
