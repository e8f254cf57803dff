/* A causal convolution of some neighbouring channels, which a delta-net layer has too. */
#pragma once

#include "kernels/cpu/kernels.h"

enum { FILTER_CHANNELS = PS_MAX_DELTA_HEAD };

typedef struct {
    _Alignas(CACHE_LINE) float taps[PS_MAX_TAPS][FILTER_CHANNELS];
    size_t first_channel, size, n_taps;
} filter_strip;

/* Whole rows of input that a row's convolution takes, its own last. NULL stands for zeros. */
typedef struct {
    const float *at[PS_MAX_TAPS];
} filter_inputs;

/* `all_taps` is [channels][n_taps]. */
void ISA(filter_load)(filter_strip *filter, const float *all_taps, size_t n_taps,
                      size_t first_channel, size_t size);
/* With the SiLU. `out` is [size]. */
void ISA(filter_apply)(float *out, const filter_strip *filter, const filter_inputs *inputs);

/* Rows lie too far apart for the hardware to follow. `first` may be past the end. */
INLINE void prefetch_head(const float *values, size_t first, size_t size)
{
    for (size_t i = 0; i < size * sizeof *values; i += CACHE_LINE)
        prefetch_far(values, first * sizeof *values + i);
}
