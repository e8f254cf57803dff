/* The workspace of a delta-net layer, and the steps that every row takes. */
#include "kernels/cpu/delta.h"

static size_t scratch_floats(size_t size)
{
    return (2 + CHUNK + MATRICES * size) * size;
}

size_t ISA(delta_workspace_bytes)(const ps_op_limits *limits, uint32_t n_threads)
{
    const size_t size = limits->delta.head_size;
    const size_t n_keys = (size_t)2 * limits->n_rows * limits->delta.n_key_heads;
    return (n_threads * scratch_floats(size) + n_keys * size) * sizeof(float);
}

delta_job ISA(delta_plan)(const ps_cpu_context *context, const ps_op *op, const ps_delta_view *view,
                          const ps_delta_rows *rows, uint32_t max_rows)
{
    const size_t size = view->shape.head_size;
    float *threads = context->workspace;
    return (delta_job){.op = op,
                       .view = view,
                       .rows = rows,
                       .size = size,
                       .max_chunks = (uint32_t)ps_div_up(max_rows, CHUNK),
                       .threads = threads,
                       .keys = threads + context->n_threads * scratch_floats(size)};
}

delta_scratch ISA(delta_scratch)(const delta_job *job, uint32_t thread)
{
    float *own = job->threads + thread * scratch_floats(job->size);
    return (delta_scratch){own, own + job->size * 2, own + job->size * (2 + CHUNK)};
}

void ISA(delta_load_filter)(filter_strip *filter, const delta_job *job, size_t head)
{
    ISA(filter_load)(filter, job->rows->taps, job->view->shape.n_taps, head * job->size, job->size);
}

void ISA(delta_make_keys)(float *keys, const delta_job *job, const filter_strip filters[2],
                          const filter_inputs *inputs)
{
    const size_t size = job->size;
    float *k = keys, *q = keys + size;
    ISA(filter_apply)(q, &filters[0], inputs);
    ISA(filter_apply)(k, &filters[1], inputs);
    scale_head(q, q, 1 / sqrtf((dot_heads(q, q, size) + job->rows->eps) * (float)size), size);
    scale_head(k, k, 1 / sqrtf(dot_heads(k, k, size) + job->rows->eps), size);
}

delta_row ISA(delta_start_row)(const delta_job *job, size_t row, size_t head, float *u)
{
    const ps_delta_rows *rows = job->rows;
    const size_t size = job->size, at = row * job->view->shape.n_heads + head;
    const size_t gate = PS_DELTA_GATE_AT(job->view->shape, row, head);
    const float *keys = find_keys(job, PS_DELTA_KEY_HEAD(job->view->shape, head), row);
    const float alpha = rows->alpha[gate] + rows->alpha_biases[head];
    const float g = rows->decay_rates[head] * (PS_MAX(alpha, 0) + log1pf(expf(-fabsf(alpha))));
    return (delta_row){.keys = keys,
                       .u = u,
                       .out = rows->out + at * size,
                       .g = g,
                       .decay = decay_of(g),
                       .beta = v_sigmoid(v_splat(rows->beta[gate]))[0],
                       .k_dot_q = dot_heads(keys + size, keys, size)};
}

delta_term ISA(delta_noted_term)(const ps_delta_view *view, size_t note, size_t head)
{
    const ps_delta_shape shape = view->shape;
    const float *at = find_note(view, note);
    return (delta_term){at + PS_DELTA_NOTE_KEYS(shape) +
                            PS_DELTA_KEY_HEAD(shape, head) * shape.head_size,
                        at + PS_DELTA_NOTE_UPDATES(shape) + head * shape.head_size,
                        decay_of(at[PS_DELTA_NOTE_DECAYS(shape) + head])};
}

/* The first heads see to the channels of q and k too. Going from the oldest, an input is read
 * before its place is taken. */
void ISA(delta_store_inputs)(float *stored, const ps_delta_shape *shape, size_t head,
                             const filter_inputs *inputs)
{
    const size_t size = shape->head_size, n_keys = shape->n_key_heads;
    const size_t heads[] = {2 * n_keys + head, n_keys + head, head};
    for (size_t tap = 1; tap < shape->n_taps; tap++) {
        float *to = stored + PS_DELTA_MATRIX_FLOATS(*shape) + (tap - 1) * PS_DELTA_CHANNELS(*shape);
        for (size_t i = 0; i < (head < n_keys ? PS_COUNT(heads) : 1); i++) {
            if (inputs->at[tap])
                memcpy(to + heads[i] * size, inputs->at[tap] + heads[i] * size, size * sizeof *to);
            else
                memset(to + heads[i] * size, 0, size * sizeof *to);
        }
    }
}
