/* From values to places along an axis, with round ticks. */
#pragma once

#include "tools/html/page.h"

enum { PS_MAX_TICKS = 12 };

typedef struct {
    const ps_axis *axis;
    double least, most; /* of the values; once fitted, the axis's ends */
    double ticks[PS_MAX_TICKS];
    size_t n_ticks;
} ps_ruler;

ps_ruler ps_ruler_start(const ps_axis *axis);
/* False for a missing value. */
bool ps_ruler_admits(const ps_ruler *ruler, double value);
void ps_ruler_include(ps_ruler *ruler, double value);
/* Chooses the ends, and from 3 to PS_MAX_TICKS as the most ticks. */
void ps_ruler_fit(ps_ruler *ruler, size_t most_ticks);
/* From 0 to 1, for a value that was included. */
double ps_ruler_place(const ps_ruler *ruler, double value);
