/* Branches of trees. The state is only read, once for a chunk of rows, and each row then adds what
 * its ancestors' notes say. */
#include "kernels/cpu/delta.h"

static float *find_branch_note(const delta_job *job, const ps_delta_tree *tree, size_t branch)
{
    return find_note(job->view, tree->notes + branch);
}

static int32_t find_parent(const delta_job *job, const ps_delta_tree *tree, size_t branch)
{
    return job->op->delta_branch.parents[tree->parents + branch];
}

/* This operation's own notes may not have their inputs yet. */
static delta_inputs find_branch_inputs(const delta_job *job, const ps_delta_tree *tree, size_t i)
{
    const ps_delta_shape shape = job->view->shape;
    delta_inputs inputs = {0};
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

static void note_input(float *note, const delta_filter *filter, const delta_inputs *inputs)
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
        delta_filter filters[2];
        ISA(delta_load_filter)(&filters[0], job, head);
        ISA(delta_load_filter)(&filters[1], job, n_keys + head);
        for (size_t i = start; i < PS_MIN(start + CHUNK, tree->n_rows); i++) {
            const delta_inputs inputs = find_branch_inputs(job, tree, i);
            float *k = find_keys(job, head, tree->first_row + i);
            float *note = find_branch_note(job, tree, tree->first_branch + i);
            ISA(delta_make_keys)(k, job, filters, &inputs);
            note_input(note, &filters[0], &inputs);
            note_input(note, &filters[1], &inputs);
            memcpy(note + PS_DELTA_NOTE_KEYS(op->view.shape) + head * size, k, size * sizeof *k);
        }
    }
}

/* `recalled` comes as S'k and S'q, and leaves with the decay and the ancestors' terms. */
static void recall_ancestors(float *recalled, const delta_job *job, const ps_delta_tree *tree,
                             size_t head, size_t i, float g)
{
    const ps_delta_shape shape = job->view->shape;
    const size_t size = job->size;
    const size_t key_at = PS_DELTA_NOTE_KEYS(shape) + head % shape.n_key_heads * size;
    const float *k = find_keys(job, head, tree->first_row + i), *q = k + job->key_step;
    _Alignas(CACHE_LINE) float sums[2 * PS_MAX_DELTA_HEAD] = {0};
    for (int32_t b = find_parent(job, tree, tree->first_branch + i); b >= 0;
         b = find_parent(job, tree, b)) {
        const float *note = find_branch_note(job, tree, b);
        const float *u = note + PS_DELTA_NOTE_UPDATES(shape) + head * size;
        const float decay = decay_of(g);
        const vf k_weight = v_splat(decay * dot_heads(k, note + key_at, size));
        const vf q_weight = v_splat(decay * dot_heads(q, note + key_at, size));
        for (size_t j = 0; j < size; j += WORDS) {
            v_store(sums + j, v_fma(k_weight, v_load(u + j), v_load(sums + j)));
            v_store(sums + size + j, v_fma(q_weight, v_load(u + j), v_load(sums + size + j)));
        }
        g += note[PS_DELTA_NOTE_DECAYS(shape) + head];
    }
    const vf decay = v_exp(v_splat(g));
    for (size_t j = 0; j < 2 * size; j += WORDS)
        v_store(recalled + j, v_fma(decay, v_load(recalled + j), v_load(sums + j)));
}

static void grow_head(const delta_job *job, const ps_delta_tree *tree, size_t head, float *recalled)
{
    const ps_delta_shape shape = job->view->shape;
    const size_t size = job->size;
    const float *matrix = find_matrix(job->view, tree->state, head);
    delta_filter filter;
    ISA(delta_load_filter)(&filter, job, (size_t)2 * shape.n_key_heads + head);
    for (size_t i = 0; i < tree->n_rows; i++) {
        const size_t row = tree->first_row + i;
        const float *k = find_keys(job, head, row);
        if (i % CHUNK == 0)
            ISA(delta_recall)(recalled, job, k, PS_MIN(CHUNK, tree->n_rows - i), matrix);
        float *own = recalled + i % CHUNK * 2 * size;
        float *note = find_branch_note(job, tree, tree->first_branch + i);
        float *u = note + PS_DELTA_NOTE_UPDATES(shape) + head * size;
        const float g = note[PS_DELTA_NOTE_DECAYS(shape) + head] = find_g(job, row, head);
        const delta_inputs inputs = find_branch_inputs(job, tree, i);
        note_input(note, &filter, &inputs);
        ISA(delta_convolve)(u, &filter, &inputs);
        recall_ancestors(own, job, tree, head, i, g);
        ISA(delta_finish_row)(u, job, row, head, own, dot_heads(k, k + job->key_step, size));
    }
}

/* An item is [head][tree]. */
static void grow_heads(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    const delta_job *job = any;
    const ps_delta_branch_op *op = &job->op->delta_branch;
    float *recalled = ISA(delta_scratch)(job, thread).recalled;
    for (size_t item = first; item < end; item++)
        grow_head(job, &op->trees[item % op->n_trees], item / op->n_trees, recalled);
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
