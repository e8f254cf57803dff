/* The draft tokens for one pass: a tree for each sequence that is generating, ranked all together.
 */
#pragma once

#include "base/error.h"
#include "text/sampler.h"

enum { PS_NO_NODE = -1 };

typedef enum { PS_TARGET, PS_DRAFT, PS_MODELS } ps_model_part;

/* A root is a sequence's last token. The roots come first, and a parent before its children. */
typedef struct {
    int32_t token;
    int32_t parent, first_child, next_sibling;
    uint32_t root, depth;
    double chance;        /* that it is picked if its parent is */
    double repeat_chance; /* the same by repeats alone; 0 if they did not propose it */
    double reach;         /* that its whole path is, as of the last ranking */
    /* Its place among the branches of each model's KV, or PS_NO_NODE if it has not been there. */
    int32_t branches[PS_MODELS];
    const ps_candidates *candidates; /* the draft's, of its child; or NULL */
} ps_node;

typedef struct {
    ps_node *nodes;
    uint32_t n_roots, n_nodes, capacity;
    const ps_node *
        *ranking; /* all but the roots, by reach: so, too, a parent before its children */
} ps_forest;

ps_status ps_forest_create(ps_forest *forest, uint32_t capacity, ps_error *err);
void ps_forest_free(ps_forest *forest);

/* After emptying it, with n_roots = n_nodes = 0. There must be room. */
void ps_forest_plant(ps_forest *forest, int32_t token);

/* Or PS_NO_NODE. */
int32_t ps_forest_child(const ps_forest *forest, int32_t parent, int32_t token);

/* A child that is proposed again gets that much more chance. PS_NO_NODE if the forest is full. */
int32_t ps_forest_grow(ps_forest *forest, int32_t parent, int32_t token, double chance);

/* Returns how many there are. */
uint32_t ps_forest_rank(ps_forest *forest);

/* The node's `depth` tokens after its root. */
void ps_forest_path(const ps_forest *forest, const ps_node *node, int32_t *tokens);
