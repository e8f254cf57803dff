/* Random weights of any type. */
#pragma once

#include <stdbool.h>

#include "base/quant.h"
#include "base/random.h"

/* Fills n_rows rows, and gives the Euclidean length of each. In extreme weights, a block's codes
 * are all the highest or all the lowest. */
void weights_fill(ps_random *random, ps_type type, void *weights, float *lengths, size_t n_rows,
                  size_t n_in, bool extreme);
