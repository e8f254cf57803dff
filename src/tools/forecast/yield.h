/* What a draft is assumed to give. One number fixes it all: the yield, which is the tokens a pass
 * from a tree of PS_YIELD_NODES. docs/internals/cost-model.md has the evidence. */
#pragma once

#include "forward/row.h"

enum {
    PS_YIELD_NODES = 256,
    PS_BEST_KNOWN_YIELD = 28, /* that has been published, for a draft of any kind */
};

#define PS_USUAL_YIELD 6.5

typedef struct {
    double doubt;       /* 0 for a draft that is always right */
    double first_right; /* the chance that its likeliest token is */
} ps_yield_curve;

/* For a yield above 1, up to PS_MAX_DEPTH. */
ps_yield_curve ps_yield_curve_fit(double yield);

/* Tokens a pass, for a sequence with that many draft tokens. A mean count may be a fraction. */
double ps_yield_of_chain(ps_yield_curve curve, double n_nodes);
double ps_yield_of_tree(ps_yield_curve curve, double n_nodes);

/* The draft's passes, to grow such a tree. */
double ps_yield_tree_steps(ps_yield_curve curve, double n_nodes);
