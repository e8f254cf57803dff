/* The work that penstock hands to this program when it first meets a card. protocol.h has what it
 * prints. */
#pragma once

#include "kernels/check/protocol.h"
#include "kernels/check/suite.h"

typedef struct {
    ps_device *device;
    ps_paths subjects;  /* to judge or to time */
    ps_paths trusted;   /* found right earlier */
    const char *filter; /* only operations whose name contains this; "large" for large_matmul.c */
} first_start;

/* judge.c: each subject against its twin, on a few of the quick cases. */
void judge_paths(void *start);
/* timing.c: each subject and the twins, on the shapes of real models. */
void time_paths(void *start);

/* large_matmul.c: part of that, since it too has real sizes. */
void check_large_matmuls(const first_start *start);

/* Runs judge_paths or time_paths, and reports how it ended. After a failure the device is not fit
 * to close. */
bool first_start_run(first_start *start, void (*work)(void *start));

/* Makes the device take that path alone, or for PS_PLAIN none, and says so. */
void first_start_take(ps_device *device, uint32_t subject);

/* picks.c: leaves the few cases that together have every trait that matters to the path. */
void pick_cases(case_list *list, ps_path path);
