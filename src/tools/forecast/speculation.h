/* A draft's memory and time, for forecast.c. */
#pragma once

#include "tools/forecast/forecast.h"

/* Gives the prediction the sizes of the job, with all that the draft takes beside it. False, with a
 * remark, if memory ran out. */
bool ps_speculation_size(ps_prediction *prediction, const ps_scenario *scenario,
                         ps_outline_job job);

/* Sets the rest of prediction->guessing, once it has a plan. Returns the load of a pass that would
 * be `plain` without guesses. */
ps_pass_load ps_speculation_time(ps_prediction *prediction, const ps_scenario *scenario,
                                 ps_pass_load plain);
