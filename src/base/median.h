/* The middle of a few timings. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

static inline int ps_compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the values, of which there is at least one. */
static inline double ps_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ps_compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
