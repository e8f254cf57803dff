#pragma once

#include "kernels/check/placement.h"

/* The seconds that the operations take together on the placement's queue, by the device's clock. */
double time_ops(const placement *p, const ps_op *ops, size_t n_ops);

/* Prints one line: the best time of the trial's operation, and its rates. */
void bench_trial(ps_device *device, const trial *t, const char *name);
