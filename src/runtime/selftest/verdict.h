/* What a card has shown of its fast paths, and what follows from that. docs/internals/selftest.md
 * gives the method. Nothing here touches a file or the card. */
#pragma once

#include "kernels/check/protocol.h"
#include "plan/cost.h"

typedef enum {
    PS_UNJUDGED,
    PS_FOUND_RIGHT,
    PS_FOUND_WRONG,
    PS_FOUND_HANGING,
    PS_FOUND_CRASHING,
    PS_FINDINGS,
} ps_finding;

extern const char *const ps_finding_names[PS_FINDINGS];

typedef struct {
    ps_finding finding;
    char detail[256];
} ps_path_finding;

typedef struct {
    double bytes, n_weights;                    /* of a matmul */
    double seconds[PS_SUBJECTS][PS_ROW_POINTS]; /* 0 where it was not timed */
} ps_op_times;

/* Starts zeroed. The twins have a finding only if they were wrong where a path was right. */
typedef struct {
    ps_path_finding findings[PS_SUBJECTS];
    ps_op_times times[PS_TIMED_OPS];
} ps_verdict;

/* Less any that relies on one that is not among them. */
ps_paths ps_paths_usable(ps_paths paths);

/* Of the `allowed` paths, those found right, at the steps where they are not slower than what would
 * run in their place. */
ps_paths ps_verdict_choose(const ps_verdict *verdict, const ps_paths *allowed);

/* What the operation takes with those paths taken; 0 if that is unknown. */
double ps_verdict_seconds(const ps_verdict *verdict, const ps_paths *taken, ps_timed_op op,
                          uint32_t point);

/* For the cost model: of quantised weights or of 16-bit floats, whichever most of the mix is. Zeros
 * for F32, and if nothing was timed. */
ps_row_curve ps_verdict_curve(const ps_verdict *verdict, const ps_paths *taken,
                              const ps_type_mix *mix);

/* Whether anything was wrong, hung or crashed. */
bool ps_verdict_has_faults(const ps_verdict *verdict);

typedef struct {
    char text[1024];
} ps_verdict_text;

/* Steps as rows, such as "5-8, 513+". */
ps_verdict_text ps_steps_format(uint32_t steps);

/* What was left out of `allowed` and why, such as "mma (wrong results)"; empty if nothing was. */
ps_verdict_text ps_verdict_left_out(const ps_verdict *verdict, const ps_paths *allowed,
                                    bool tells_of_speed);
