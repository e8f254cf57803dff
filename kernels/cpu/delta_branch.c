/* Branches of trees. The state is only read. A row needs the S of its parent, which is made in the
 * thread's own memory from the ancestors' notes. Rows are visited depth first, so that most need
 * only one note added to a matrix that is still at hand. */
#include "kernels/cpu/delta.h"

enum { BLOCK = 256, NONE = -1 }; /* a block is the rows that are put in order together */

static float *find_branch_note(const delta_job *job, const ps_delta_tree *tree, size_t branch)
{
    return find_note(job->view, tree->notes + branch);
}

static int32_t find_parent(const delta_job *job, const ps_delta_tree *tree, size_t branch)
{
    return job->op->delta_branch.parents[tree->parents + branch];
}

/* This operation's own notes may not have their inputs yet. */
static filter_inputs find_branch_inputs(const delta_job *job, const ps_delta_tree *tree, size_t i)
{
    const ps_delta_shape shape = job->view->shape;
    filter_inputs inputs = {0};
    size_t tap = shape.n_taps;
    for (int32_t b = (int32_t)(tree->first_branch + i); tap > 0 && b >= 0;
         b = find_parent(job, tree, b)) {
        const size_t row = (size_t)tree->first_row + b - tree->first_branch;
        inputs.at[--tap] = (uint32_t)b < tree->first_branch
                               ? find_branch_note(job, tree, b)
                               : job->rows->input + row * PS_DELTA_CHANNELS(shape);
    }
    for (size_t age = 0; tap > 0; age++)
        inputs.at[--tap] = find_old_input(job->view, tree->state, age);
    return inputs;
}

static void note_input(float *note, const filter_strip *filter, const filter_inputs *inputs)
{
    memcpy(note + filter->first_channel, inputs->at[filter->n_taps - 1] + filter->first_channel,
           filter->size * sizeof *note);
}

/* An item is [chunk][key head][tree]. Trees of fewer rows than the most have empty ones. */
static void make_branch_keys(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const delta_job *job = any;
    const ps_delta_branch_op *op = &job->op->delta_branch;
    const size_t size = job->size, n_keys = op->view.shape.n_key_heads;
    for (size_t item = first; item < end; item++) {
        const ps_delta_tree *tree = &op->trees[item % op->n_trees];
        const size_t head = item / op->n_trees % n_keys,
                     start = item / op->n_trees / n_keys * CHUNK;
        if (start >= tree->n_rows)
            continue;
        filter_strip filters[2];
        ISA(delta_load_filter)(&filters[0], job, head);
        ISA(delta_load_filter)(&filters[1], job, n_keys + head);
        for (size_t i = start; i < PS_MIN(start + CHUNK, tree->n_rows); i++) {
            const filter_inputs inputs = find_branch_inputs(job, tree, i);
            float *k = find_keys(job, head, tree->first_row + i);
            float *note = find_branch_note(job, tree, tree->first_branch + i);
            ISA(delta_make_keys)(k, job, filters, &inputs);
            note_input(note, &filters[0], &inputs);
            note_input(note, &filters[1], &inputs);
            memcpy(note + PS_DELTA_NOTE_KEYS(op->view.shape) + head * size, k, size * sizeof *k);
        }
    }
}

/* One head of one tree. */
typedef struct {
    const delta_job *job;
    const ps_delta_tree *tree;
    size_t head;
    delta_scratch scratch;
    filter_strip filter;

    /* The matrices at hand, each with the branch that it comes after. The first is the state's, and
     * each branch is an ancestor of the next. */
    float *matrices[1 + MATRICES];
    int32_t after[1 + MATRICES];
    size_t n_held;

    /* The block's rows, from its first branch. Siblings are listed from the last to the first,
     * which is the likeliest and so has most descendants. Roots are children of row BLOCK. */
    int32_t first_branch;
    int16_t children[BLOCK + 1], siblings[BLOCK];
} head_tree;

static int32_t ancestor(const head_tree *h, int32_t branch, size_t n_steps)
{
    for (; n_steps > 0; n_steps--)
        branch = find_parent(h->job, h->tree, branch);
    return branch;
}

/* Drops the matrices off the branch's path, and counts the notes that the last one lacks. */
static size_t back_up(head_tree *h, int32_t branch)
{
    for (size_t n_lacked = 0;; n_lacked++, branch = ancestor(h, branch, 1)) {
        while (h->after[h->n_held - 1] > branch)
            h->n_held--;
        if (h->after[h->n_held - 1] == branch)
            return n_lacked;
    }
}

static delta_term find_term(const head_tree *h, int32_t branch)
{
    return ISA(delta_noted_term)(h->job->view, h->tree->notes + branch, h->head);
}

/* S'k and S'q, with the S that comes after `parent`. */
static void recall_after(head_tree *h, int32_t parent, const float *keys)
{
    const size_t size = h->job->size;
    size_t n_lacked = back_up(h, parent);
    float *from = h->matrices[h->n_held - 1];
    if (!n_lacked) {
        ISA(delta_recall)(h->scratch.recalled, keys, from, size);
        return;
    }
    /* A matrix is overwritten on the way to its last child, or if there is no room for another. */
    const int32_t child = ancestor(h, parent, n_lacked - 1) - h->first_branch;
    const bool is_wanted = h->n_held == 1 || child < 0 || h->siblings[child] != NONE;
    h->n_held += is_wanted && h->n_held <= MATRICES;
    h->after[h->n_held - 1] = parent;
    float *to = h->matrices[h->n_held - 1];
    for (; n_lacked > 1; from = to) {
        const size_t n_terms = PS_MIN(CHUNK, n_lacked - 1);
        n_lacked -= n_terms;
        delta_term terms[CHUNK];
        int32_t branch = ancestor(h, parent, n_lacked);
        for (size_t i = n_terms; i-- > 0; branch = ancestor(h, branch, 1))
            terms[i] = find_term(h, branch);
        ISA(delta_add)(to, from, terms, n_terms, size, NULL);
    }
    const delta_term last = find_term(h, parent);
    for (size_t column = 0; column < size; column += STRIP_COLUMNS)
        ISA(delta_add_and_recall)
    ((delta_strip){to + column, size}, (delta_strip){from + column, size}, last,
     h->scratch.recalled, keys, column, size);
}

static void grow_branch(head_tree *h, int32_t branch)
{
    const delta_job *job = h->job;
    const ps_delta_shape shape = job->view->shape;
    const size_t i = branch - h->tree->first_branch;
    float *note = find_branch_note(job, h->tree, branch);
    const delta_row row =
        ISA(delta_start_row)(job, h->tree->first_row + i, h->head,
                             note + PS_DELTA_NOTE_UPDATES(shape) + h->head * job->size);
    note[PS_DELTA_NOTE_DECAYS(shape) + h->head] = row.g;
    const filter_inputs inputs = find_branch_inputs(job, h->tree, i);
    note_input(note, &h->filter, &inputs);
    ISA(filter_apply)(row.u, &h->filter, &inputs);
    recall_after(h, ancestor(h, branch, 1), row.keys);
    finish_row(&row, h->scratch.recalled, job->size, 0, job->size);
}

static int32_t parent_in_block(const head_tree *h, int32_t row)
{
    const int32_t parent = ancestor(h, h->first_branch + row, 1) - h->first_branch;
    return parent < 0 ? BLOCK : parent;
}

static void grow_block(head_tree *h, int32_t n_rows)
{
    h->children[BLOCK] = NONE;
    for (int32_t row = 0; row < n_rows; row++) {
        int16_t *list = &h->children[parent_in_block(h, row)];
        h->children[row] = NONE;
        h->siblings[row] = *list;
        *list = (int16_t)row;
    }
    for (int32_t row = h->children[BLOCK]; row != BLOCK;) {
        grow_branch(h, h->first_branch + row);
        if (h->children[row] != NONE) {
            row = h->children[row];
            continue;
        }
        while (row != BLOCK && h->siblings[row] == NONE)
            row = parent_in_block(h, row);
        row = row == BLOCK ? BLOCK : h->siblings[row];
    }
}

/* An item is [head][tree]. */
static void grow_heads(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    const delta_job *job = any;
    const ps_delta_branch_op *op = &job->op->delta_branch;
    head_tree h = {.job = job, .scratch = ISA(delta_scratch)(job, thread), .after = {NONE}};
    for (size_t i = 0; i < MATRICES; i++)
        h.matrices[1 + i] = h.scratch.matrices + i * job->size * job->size;
    for (size_t item = first; item < end; item++) {
        h.tree = &op->trees[item % op->n_trees];
        h.head = item / op->n_trees;
        h.matrices[0] = find_matrix(job->view, h.tree->state, h.head);
        h.n_held = 1;
        ISA(delta_load_filter)(&h.filter, job, (size_t)2 * op->view.shape.n_key_heads + h.head);
        for (uint32_t start = 0; start < h.tree->n_rows; start += BLOCK) {
            h.first_branch = (int32_t)(h.tree->first_branch + start);
            grow_block(&h, (int32_t)PS_MIN(BLOCK, h.tree->n_rows - start));
        }
    }
}

void ISA(delta_branch)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_delta_branch_op *op = &any->delta_branch;
    const ps_delta_shape shape = op->view.shape;
    const delta_job job = ISA(delta_plan)(context, any, &op->view, &op->rows, op->max_tree_rows);
    const size_t chunk_values = PS_MIN(op->max_tree_rows, CHUNK) * job.size;
    ps_pool_run(context->pool, make_branch_keys, &job,
                job.max_chunks * shape.n_key_heads * op->n_trees,
                grain_for(chunk_values * 4 * shape.n_taps));
    ps_pool_run(context->pool, grow_heads, &job, shape.n_heads * op->n_trees,
                grain_for(chunk_values * job.size));
}
