/* Adds the notes of paths to their states, a chunk of them in one pass. */
#include "kernels/cpu/delta.h"

static void keep_head(const delta_job *job, const ps_delta_path *path, size_t head)
{
    const ps_delta_view *view = job->view;
    const ps_delta_shape shape = view->shape;
    const uint32_t *numbers = job->op->delta_keep.notes + path->first;
    float *matrix = find_matrix(view, path->state, head);
    for (size_t start = 0; start < path->count; start += CHUNK) {
        const size_t n_terms = PS_MIN(CHUNK, path->count - start);
        delta_term terms[CHUNK];
        for (size_t i = 0; i < n_terms; i++)
            terms[i] = ISA(delta_noted_term)(view, numbers[start + i], head);
        ISA(delta_add)(matrix, matrix, terms, n_terms, job->size, NULL);
    }
    filter_inputs inputs = {0};
    for (size_t age = 0; age + 1 < shape.n_taps; age++)
        inputs.at[shape.n_taps - 1 - age] =
            age < path->count ? find_note(view, numbers[path->count - 1 - age])
                              : find_old_input(view, path->state, age - path->count);
    ISA(delta_store_inputs)(find_state(view, path->state), &shape, head, &inputs);
}

/* An item is [head][path]. */
static void keep_heads(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const delta_job *job = any;
    const ps_delta_keep_op *op = &job->op->delta_keep;
    for (size_t item = first; item < end; item++)
        keep_head(job, &op->paths[item % op->n_paths], item / op->n_paths);
}

void ISA(delta_keep)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_delta_keep_op *op = &any->delta_keep;
    const delta_job job = ISA(delta_plan)(context, any, &op->view, NULL, 0);
    ps_pool_run(context->pool, keep_heads, &job, op->view.shape.n_heads * op->n_paths,
                grain_for(job.size * job.size));
}
