/* When a fault is due. A point is a place that can fail, and a run may visit it many times.
 *
 *     FAULT_KIND=NAME     what goes wrong
 *     FAULT_LOG=FILE      gets a line for each visit; or, with FAULT_POINT, for the fault alone
 *     FAULT_POINT=NAME    the point that fails,
 *     FAULT_VISIT=N       at its Nth visit
 *     FAULT_LASTS=1       and so does every point from then on
 *
 * Nothing here allocates. */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    const char *kind, *point;
    long visit;
    bool lasts;
    int log;
    atomic_long n_visits;
} fault;

static inline bool fault_start(void)
{
    const char *log = getenv("FAULT_LOG"), *visit = getenv("FAULT_VISIT");
    fault.point = getenv("FAULT_POINT");
    fault.visit = visit ? strtol(visit, NULL, 10) : 1;
    fault.lasts = getenv("FAULT_LASTS");
    fault.log = log ? open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    fault.kind = fault.log >= 0 ? getenv("FAULT_KIND") : NULL;
    return fault.kind;
}

static inline bool fault_is(const char *kind)
{
    return fault.kind && strcmp(fault.kind, kind) == 0;
}

static inline bool fault_is_due(const char *point)
{
    if (fault.lasts && fault.n_visits >= fault.visit)
        return true;
    if (fault.point && (strcmp(point, fault.point) != 0 || ++fault.n_visits != fault.visit))
        return false;
    char line[256];
    if (write(fault.log, line, (size_t)snprintf(line, sizeof line, "%.200s\n", point)) < 0)
        abort();
    return fault.point;
}
