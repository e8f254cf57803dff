/* Runs of rows, a chunk at a time; decoding is a chunk of one row. The keys are made first, since
 * heads share them. Then a head's matrix stays in one thread's cache for all of a run. */
#include "kernels/cpu/delta.h"

enum { KEYS_LEAD = 3 }; /* rows: making their keys takes about as long as RAM does to answer */

static void prefetch_input(const delta_job *job, const delta_filter *filter, size_t row)
{
    prefetch_head(job->rows->input,
                  row * PS_DELTA_CHANNELS(job->view->shape) + filter->first_channel, job->size);
}

static delta_inputs find_run_inputs(const delta_job *job, const ps_delta_run *run, size_t i)
{
    const ps_delta_shape shape = job->view->shape;
    delta_inputs inputs = {0};
    for (size_t age = 0; age < shape.n_taps; age++)
        inputs.at[shape.n_taps - 1 - age] =
            age <= i ? job->rows->input + (run->first_row + i - age) * PS_DELTA_CHANNELS(shape)
                     : find_old_input(job->view, run->from, age - i - 1);
    return inputs;
}

/* An item is [chunk][key head][run]. Runs of fewer rows than the most have empty ones. */
static void make_run_keys(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const delta_job *job = any;
    const ps_delta_op *op = &job->op->delta;
    const size_t size = job->size, step = job->key_step, n_keys = op->view.shape.n_key_heads;
    for (size_t item = first; item < end; item++) {
        const ps_delta_run *run = &op->runs[item % op->n_runs];
        const size_t head = item / op->n_runs % n_keys, start = item / op->n_runs / n_keys * CHUNK;
        if (start >= run->n_rows)
            continue;
        delta_filter filters[2];
        ISA(delta_load_filter)(&filters[0], job, head);
        ISA(delta_load_filter)(&filters[1], job, n_keys + head);
        float *keys = find_keys(job, head, run->first_row + start);
        for (size_t i = 0; i < PS_MIN(CHUNK, run->n_rows - start); i++) {
            const delta_inputs inputs = find_run_inputs(job, run, start + i);
            float *k = keys + 2 * i * step, *q = k + step;
            for (size_t f = 0; f < 2; f++)
                prefetch_input(job, &filters[f], run->first_row + start + i + KEYS_LEAD);
            ISA(delta_make_keys)(k, job, filters, &inputs);
            for (size_t j = 0; j < CHUNK; j++) {
                k[size + j] = j < i ? dot_heads(k, keys + 2 * j * step, size) : 0;
                q[size + j] = j <= i ? dot_heads(q, keys + 2 * j * step, size) : 0;
            }
        }
    }
}

/* One head of one run. */
typedef struct {
    const delta_job *job;
    const ps_delta_run *run;
    size_t head;
    const float *next; /* the matrix that the thread reads after this one, or NULL */
    delta_scratch scratch;
    delta_filter filter;
} head_run;

/* Finds each row's u and `out` in turn, from S'k and S'q: a triangular solve. Leaves each u decayed
 * to the end of the chunk, and returns the chunk's own decay. */
static float solve_chunk(const head_run *h, size_t start, size_t n_rows)
{
    const delta_job *job = h->job;
    const size_t size = job->size;
    float *updates = h->scratch.updates;
    float total = 0, exponents[CHUNK] = {0}, decays[CHUNK], weights[2][CHUNK];
    for (size_t i = 0; i < n_rows; i++) {
        const size_t row = h->run->first_row + start + i;
        const float *k_dots = find_keys(job, h->head, row) + size, *q_dots = k_dots + job->key_step;
        const float g = find_g(job, row, h->head);
        total += g;
        vf positions = {0};
        UNROLL
        for (int j = 0; j < WORDS; j++)
            positions[j] = (float)j;
        for (size_t j = 0; j < CHUNK; j += WORDS, positions += (float)WORDS) {
            const vf exponent = v_select(positions < (float)i, v_load(exponents + j) + g, (vf){0});
            const vf decay = v_exp(exponent);
            v_store(exponents + j, exponent);
            v_store(decays + j, decay);
            v_store(weights[0] + j, decay * v_load(k_dots + j));
            v_store(weights[1] + j, decay * v_load(q_dots + j));
        }
        const delta_inputs inputs = find_run_inputs(job, h->run, start + i);
        prefetch_input(job, &h->filter, row + CHUNK);
        prefetch_head(job->rows->out, ((row + CHUNK) * job->view->shape.n_heads + h->head) * size,
                      size);
        ISA(delta_convolve)(updates + i * size, &h->filter, &inputs);

        float *recalled = h->scratch.recalled + 2 * i * size;
        const delta_product earlier_rows = {.to = recalled,
                                            .from = recalled,
                                            .factor = decay_of(total),
                                            .a = weights[0],
                                            .row_step = CHUNK,
                                            .term_step = 1,
                                            .b = updates,
                                            .n_rows = 2,
                                            .n_terms = i,
                                            .width = size};
        ISA(delta_multiply)(&earlier_rows);
        ISA(delta_finish_row)(updates + i * size, job, row, h->head, recalled, q_dots[i]);
    }
    for (size_t i = 0; i + 1 < n_rows; i++)
        scale_head(updates + i * size, updates + i * size, decays[i], size);
    return decay_of(total);
}

static void run_head(const head_run *h)
{
    const delta_job *job = h->job;
    const ps_delta_run *run = h->run;
    const size_t size = job->size, step = job->key_step;
    const float *matrix = find_matrix(job->view, run->from, h->head);
    float *stored = find_matrix(job->view, run->to, h->head);
    for (size_t start = 0; start < run->n_rows; start += CHUNK) {
        const size_t n_rows = PS_MIN(CHUNK, run->n_rows - start);
        const float *keys = find_keys(job, h->head, run->first_row + start);
        ISA(delta_recall)(h->scratch.recalled, job, keys, n_rows, matrix);
        const float decay = solve_chunk(h, start, n_rows);
        const bool is_last = start + n_rows == run->n_rows;
        if (!stored && is_last)
            return;
        float *to = stored ? stored : h->scratch.matrix;
        const delta_product update = {.to = to,
                                      .from = matrix,
                                      .factor = decay,
                                      .a = keys,
                                      .row_step = 1,
                                      .term_step = 2 * step,
                                      .b = h->scratch.updates,
                                      .next = is_last ? h->next : NULL,
                                      .n_rows = size,
                                      .n_terms = n_rows,
                                      .width = size};
        ISA(delta_multiply)(&update);
        matrix = to;
    }
    const delta_inputs inputs = find_run_inputs(job, run, run->n_rows - 1);
    ISA(delta_store_inputs)(find_state(job->view, run->to), &job->view->shape, h->head, &inputs);
}

/* An item is [head][run], so that a long run's are spread among the threads. */
static void run_heads(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    const delta_job *job = any;
    const ps_delta_op *op = &job->op->delta;
    head_run h = {.job = job, .scratch = ISA(delta_scratch)(job, thread)};
    for (size_t item = first; item < end; item++) {
        h.run = &op->runs[item % op->n_runs];
        h.head = item / op->n_runs;
        const uint32_t next_state =
            item + 1 < end ? op->runs[(item + 1) % op->n_runs].from : PS_NO_STATE;
        h.next = find_matrix(job->view, next_state, (item + 1) / op->n_runs);
        ISA(delta_load_filter)(&h.filter, job, (size_t)2 * op->view.shape.n_key_heads + h.head);
        run_head(&h);
    }
}

void ISA(delta)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_delta_op *op = &any->delta;
    const ps_delta_shape shape = op->view.shape;
    const delta_job job = ISA(delta_plan)(context, any, &op->view, &op->rows, op->max_run_rows);
    const size_t chunk_values = PS_MIN(op->max_run_rows, CHUNK) * job.size;
    ps_pool_run(context->pool, make_run_keys, &job, job.max_chunks * shape.n_key_heads * op->n_runs,
                grain_for(chunk_values * 4 * shape.n_taps));
    ps_pool_run(context->pool, run_heads, &job, shape.n_heads * op->n_runs,
                grain_for(chunk_values * job.size));
}
