/* The norm of one row, for the operations that include one. */
#pragma once

#include "kernels/cpu/kernels.h"

/* With the bits of a ps_norm_op. `y` may be `x`. */
void ISA(rms_norm)(float *y, const float *x, const float *gain, uint32_t width, float eps,
                   float scale);
