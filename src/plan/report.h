/* A plan, for people. */
#pragma once

#include <stdio.h>

#include "plan/cost.h"

extern const char *const ps_use_names[PS_USES];

/* The table of memory by use and tier, and where the layers are. */
void ps_report_memory(FILE *out, const ps_plan *plan, const ps_sizes *sizes,
                      const ps_limits *limits);

/* The most tokens a second that each of the link and the disk allows, with the arithmetic, and what
 * `auto` does about it. */
void ps_report_bounds(FILE *out, const ps_cost_model *costs);

typedef struct {
    char text[24];
} ps_rate_text;

/* About three digits, never an exponent. */
ps_rate_text ps_rate_format(double rate);
/* Likewise, in the unit that suits: "7.09 s", "6.69 min". */
ps_rate_text ps_seconds_format(double seconds);
