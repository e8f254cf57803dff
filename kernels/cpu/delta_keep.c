/* Adds the notes of paths to their states, a chunk of them in one product. */
#include "kernels/cpu/delta.h"

static void keep_head(const delta_job *job, const ps_delta_path *path, size_t head,
                      delta_scratch scratch)
{
    const ps_delta_view *view = job->view;
    const ps_delta_shape shape = view->shape;
    const uint32_t *numbers = job->op->delta_keep.notes + path->first;
    const size_t size = job->size;
    const size_t key_at = PS_DELTA_NOTE_KEYS(shape) + head % shape.n_key_heads * size;
    float *matrix = find_matrix(view, path->state, head), *keys = scratch.recalled;
    for (size_t start = 0; start < path->count; start += CHUNK) {
        const size_t n_rows = PS_MIN(CHUNK, path->count - start);
        float g = 0;
        for (size_t i = n_rows; i-- > 0;) {
            const float *note = find_note(view, numbers[start + i]);
            memcpy(keys + i * size, note + key_at, size * sizeof *keys);
            scale_head(scratch.updates + i * size,
                       note + PS_DELTA_NOTE_UPDATES(shape) + head * size, decay_of(g), size);
            g += note[PS_DELTA_NOTE_DECAYS(shape) + head];
        }
        const delta_product update = {.to = matrix,
                                      .from = matrix,
                                      .factor = decay_of(g),
                                      .a = keys,
                                      .row_step = 1,
                                      .term_step = size,
                                      .b = scratch.updates,
                                      .n_rows = size,
                                      .n_terms = n_rows,
                                      .width = size};
        ISA(delta_multiply)(&update);
    }
    delta_inputs inputs = {0};
    for (size_t age = 0; age + 1 < shape.n_taps; age++)
        inputs.at[shape.n_taps - 1 - age] =
            age < path->count ? find_note(view, numbers[path->count - 1 - age])
                              : find_old_input(view, path->state, age - path->count);
    ISA(delta_store_inputs)(find_state(view, path->state), &shape, head, &inputs);
}

/* An item is [head][path]. */
static void keep_heads(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    const delta_job *job = any;
    const ps_delta_keep_op *op = &job->op->delta_keep;
    for (size_t item = first; item < end; item++)
        keep_head(job, &op->paths[item % op->n_paths], item / op->n_paths,
                  ISA(delta_scratch)(job, thread));
}

void ISA(delta_keep)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_delta_keep_op *op = &any->delta_keep;
    const delta_job job = ISA(delta_plan)(context, any, &op->view, NULL, 0);
    ps_pool_run(context->pool, keep_heads, &job, op->view.shape.n_heads * op->n_paths,
                grain_for(job.size * job.size));
}
