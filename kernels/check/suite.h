/* The cases as a whole: listing them, and checking them all against kernels/ref. */
#pragma once

#include "kernels/check/cases.h"

/* Fills the list by its set and filter. */
void list_cases(case_list *list);

/* A case has the same inputs for a seed, whatever other cases there are. */
void build_trial(trial *t, const ps_device *device, const check_case *item, uint64_t seed);

/* For a shape that is in no list, as the cases whose names contain `family` are built. */
void build_shape(trial *t, const ps_device *device, const char *family, case_shape shape);

/* Prints TAP, and gives whether all passed. Every case runs on both devices, which may be one. */
bool check_cases(const case_list *list, ps_device *const devices[2], uint64_t seed);
