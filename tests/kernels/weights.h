/* Random weights of any type. */
#pragma once

#include "base/quant.h"
#include "base/random.h"

/* Fills n_rows rows, and gives the Euclidean length of each. */
void weights_fill(ps_random *random, ps_type type, void *weights, float *lengths, size_t n_rows,
                  size_t n_in);
