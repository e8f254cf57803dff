/* What the kernel will let this process have. `root` is "" except in tests. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    uint64_t ram_bytes;     /* that can be taken now; the page cache and ZFS's count as free */
    const char *ram_origin; /* the limit that applied, in a few words */
    uint32_t n_cpus;        /* the control group's quota, rounded up; UINT32_MAX for none */
    uint64_t ram_budget;    /* for a plan; the rest is left to the program and the machine */
} ps_host_limits;

ps_status ps_host_limits_read(ps_host_limits *limits, const char *root, ps_error *err);
