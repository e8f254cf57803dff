#include "schedule/speculate/forest.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

ps_status ps_forest_create(ps_forest *forest, uint32_t capacity, ps_error *err)
{
    *forest = (ps_forest){.nodes = calloc(capacity, sizeof(ps_node)),
                          .capacity = capacity,
                          .ranking = calloc(capacity, sizeof(ps_node *))};
    return forest->nodes && forest->ranking ? PS_OK : ps_fail_memory(err, "a tree of guesses");
}

void ps_forest_free(ps_forest *forest)
{
    free(forest->nodes);
    free(forest->ranking);
}

static ps_node leaf(int32_t token, int32_t parent)
{
    return (ps_node){token, parent, PS_NO_NODE, PS_NO_NODE, .branches = {PS_NO_NODE, PS_NO_NODE}};
}

void ps_forest_plant(ps_forest *forest, int32_t token)
{
    assert(forest->n_roots == forest->n_nodes && forest->n_nodes < forest->capacity);
    ps_node *root = &forest->nodes[forest->n_nodes++];
    *root = leaf(token, PS_NO_NODE);
    root->root = forest->n_roots++;
    root->chance = root->reach = 1;
}

int32_t ps_forest_child(const ps_forest *forest, int32_t parent, int32_t token)
{
    int32_t child = forest->nodes[parent].first_child;
    while (child != PS_NO_NODE && forest->nodes[child].token != token)
        child = forest->nodes[child].next_sibling;
    return child;
}

int32_t ps_forest_grow(ps_forest *forest, int32_t parent, int32_t token, double chance)
{
    ps_node *above = &forest->nodes[parent];
    int32_t child = ps_forest_child(forest, parent, token);
    if (child == PS_NO_NODE) {
        if (forest->n_nodes == forest->capacity)
            return PS_NO_NODE;
        child = (int32_t)forest->n_nodes++;
        forest->nodes[child] = leaf(token, parent);
        forest->nodes[child].next_sibling = above->first_child;
        above->first_child = child;
    }
    ps_node *node = &forest->nodes[child];
    node->root = above->root;
    node->depth = above->depth + 1;
    node->chance = fmin(node->chance + chance, 1);
    node->reach = above->reach * node->chance;
    return child;
}

static int by_reach(const void *left, const void *right)
{
    const ps_node *a = *(const ps_node *const *)left;
    const ps_node *b = *(const ps_node *const *)right;
    if (a->reach != b->reach)
        return a->reach > b->reach ? -1 : 1;
    return (a > b) - (a < b);
}

uint32_t ps_forest_rank(ps_forest *forest)
{
    const uint32_t count = forest->n_nodes - forest->n_roots;
    for (uint32_t i = 0; i < count; i++) {
        ps_node *node = &forest->nodes[forest->n_roots + i];
        node->reach = forest->nodes[node->parent].reach * node->chance;
        forest->ranking[i] = node;
    }
    qsort(forest->ranking, count, sizeof(ps_node *), by_reach);
    return count;
}

void ps_forest_path(const ps_forest *forest, const ps_node *node, int32_t *tokens)
{
    for (; node->depth; node = &forest->nodes[node->parent])
        tokens[node->depth - 1] = node->token;
}
