#pragma once

#include "kernels/check/trial.h"

/* Prints one line: the best time of the trial's operation, and its rates. */
void bench_trial(ps_device *device, const trial *t, const char *name);
