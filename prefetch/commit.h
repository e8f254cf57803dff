/* Makes the kernel back host memory with RAM now, rather than at its first use, when other programs
 * may have taken that RAM. It changes no byte, so the memory may be in use meanwhile. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/monitor.h"

enum { PS_COMMIT_SPANS = 2 };

/* Whole pages, borrowed until the commit is destroyed. */
typedef struct {
    uint8_t *memory;
    size_t bytes;
} ps_commit_span;

typedef struct ps_commit ps_commit;

/* A few megabytes are committed at once, and *out is then NULL, which all the calls below take. */
ps_status ps_commit_create(ps_commit **out, const ps_commit_span spans[PS_COMMIT_SPANS],
                           ps_error *err);

/* The work goes on in a thread of its own. Further calls do nothing. */
void ps_commit_start(ps_commit *commit);

/* After the start: waits until all is committed, or the user asks to stop. */
ps_status ps_commit_wait(ps_commit *commit, const ps_monitor *monitor, ps_error *err);

/* Stops it where it is. */
void ps_commit_destroy(ps_commit *commit);
