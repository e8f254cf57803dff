/* A draft's time, for forecast.c. */
#pragma once

#include "tools/forecast/forecast.h"

/* Sets the rest of prediction->speculation, once it has a plan. Returns the load of a pass that
 * would be `plain` without draft tokens. */
ps_pass_load ps_speculation_time(ps_prediction *prediction, const ps_scenario *scenario,
                                 ps_pass_load plain);
