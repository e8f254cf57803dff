/* The file of results: locked, and added to a whole line at a time. Editors heed no lock, so each
 * function that changes it first checks that it still has that name, and is as it was left. */
#pragma once

#include <jansson.h>

#include "base/monitor.h"
#include "model/sha.h"
#include "serve/batch/lines.h"

/* Starts zeroed. */
typedef struct {
    ps_lines lines; /* for reading it back; writes go straight to the descriptor */
    bool is_file;   /* or else a pipe or a device, which cannot be read back */
    bool had_name;  /* when it was opened: a descriptor may stand for a file too */
    uint64_t bytes;
    ps_sha sha; /* of what a file should hold, from its cut on */
} ps_output;

/* Creates it if need be, and changes nothing in it. It may name a descriptor, as "-" does. */
ps_status ps_output_open(ps_output *output, const char *path, const ps_monitor *monitor,
                         ps_error *err);
void ps_output_close(ps_output *output);

/* Keeps the first `bytes`, and sees that they end in a newline. */
ps_status ps_output_cut(ps_output *output, uint64_t bytes, ps_error *err);

/* Consumes `record`, which may be the NULL of a failed allocation. */
ps_status ps_output_append(ps_output *output, json_t *record, ps_error *err);

/* Prints the next part of a record. False when out of memory. */
typedef bool ps_output_printer(void *context, FILE *out, bool *is_done);

/* For a record that may be too large to hold whole. A failure takes it out of a file again. */
ps_status ps_output_print(ps_output *output, ps_output_printer *print, void *context,
                          ps_error *err);

/* Asked about each of the output's lines, when it has just been read. */
typedef ps_status ps_output_filter(void *context, bool *keeps, ps_error *err);

/* Replaces the file with a copy of some of its lines, in one step. */
ps_status ps_output_rewrite(ps_output *output, ps_output_filter *filter, void *context,
                            ps_error *err);

/* The last call. Waits for the disk, since some filesystems only now report that they are full, and
 * checks every byte of a file. */
ps_status ps_output_sync(ps_output *output, ps_error *err);
