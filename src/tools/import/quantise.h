/* Which type each tensor of a quantised import gets, and the encoders of those types. */
#pragma once

#include "tools/import/tensors.h"

/* Gives each tensor its type in a file of `quant`, which is PS_Q4_0 or PS_Q8_0. */
void ps_import_choose_types(ps_import_tensors *tensors, ps_type quant);

/* The index of the first NaN or infinity, or `count`. */
size_t ps_import_find_non_finite(const float *values, size_t count);

/* Finite values, in whole blocks, to PS_Q4_0 or PS_Q8_0. Returns the index of the first block's
 * worth that is too large for an f16 scale, or `count`. */
size_t ps_import_encode(ps_type type, void *blocks, const float *values, size_t count);
