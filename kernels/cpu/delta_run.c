/* Runs of rows, a chunk at a time; decoding is a chunk of one row. The keys are made first, since
 * heads share them. Then a head's matrix stays in one thread's cache for all of a run. */
#include "kernels/cpu/delta.h"

enum { KEYS_LEAD = 3 }; /* rows: making their keys takes about as long as RAM does to answer */

static void prefetch_input(const delta_job *job, const filter_strip *filter, size_t row)
{
    prefetch_head(job->rows->input,
                  row * PS_DELTA_CHANNELS(job->view->shape) + filter->first_channel, job->size);
}

static filter_inputs find_run_inputs(const delta_job *job, const ps_delta_run *run, size_t i)
{
    const ps_delta_shape shape = job->view->shape;
    filter_inputs inputs = {0};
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
    const size_t size = job->size, n_keys = op->view.shape.n_key_heads;
    for (size_t item = first; item < end; item++) {
        const ps_delta_run *run = &op->runs[item % op->n_runs];
        const size_t head = item / op->n_runs % n_keys, start = item / op->n_runs / n_keys * CHUNK;
        if (start >= run->n_rows)
            continue;
        filter_strip filters[2];
        ISA(delta_load_filter)(&filters[0], job, head);
        ISA(delta_load_filter)(&filters[1], job, n_keys + head);
        float *keys = find_keys(job, head, run->first_row + start);
        for (size_t i = 0; i < PS_MIN(CHUNK, run->n_rows - start); i++) {
            const filter_inputs inputs = find_run_inputs(job, run, start + i);
            for (size_t f = 0; f < 2; f++)
                prefetch_input(job, &filters[f], run->first_row + start + i + KEYS_LEAD);
            ISA(delta_make_keys)(keys + 2 * i * size, job, filters, &inputs);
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
    filter_strip filter;
} head_run;

static void start_rows(delta_row *rows, const head_run *h, size_t start, size_t n_rows)
{
    const delta_job *job = h->job;
    const size_t size = job->size;
    for (size_t i = 0; i < n_rows; i++) {
        const size_t row = h->run->first_row + start + i;
        const filter_inputs inputs = find_run_inputs(job, h->run, start + i);
        prefetch_input(job, &h->filter, row + CHUNK);
        prefetch_head(job->rows->out, ((row + CHUNK) * job->view->shape.n_heads + h->head) * size,
                      size);
        rows[i] = ISA(delta_start_row)(job, row, h->head, h->scratch.updates + i * size);
        ISA(filter_apply)(rows[i].u, &h->filter, &inputs);
    }
}

/* Finishes all the rows, and leaves in `to` the matrix before the last, if there are several.
 * Between rows a strip is packed, since the matrix's own stride would use few sets of the cache. */
static void finish_rows(const head_run *h, const delta_row *rows, size_t n_rows, float *to,
                        float *from)
{
    const size_t size = h->job->size;
    float *recalled = h->scratch.recalled;
    const delta_strip packed = {h->scratch.matrices + size * size, PS_MIN(STRIP_COLUMNS, size)};
    ISA(delta_recall)(recalled, rows[0].keys, from, size);
    for (size_t column = 0; column < size; column += STRIP_COLUMNS) {
        delta_strip before = {from ? from + column : NULL, size};
        for (size_t i = 0; i + 1 < n_rows; i++) {
            const delta_strip after = i + 2 < n_rows ? packed : (delta_strip){to + column, size};
            finish_row(&rows[i], recalled, size, column, PS_MIN(column + STRIP_COLUMNS, size));
            ISA(delta_add_and_recall)
            (after, before, term_of(&rows[i]), recalled, rows[i + 1].keys, column, size);
            before = after;
        }
    }
    finish_row(&rows[n_rows - 1], recalled, size, 0, size);
}

static void run_head(const head_run *h)
{
    const delta_job *job = h->job;
    const ps_delta_run *run = h->run;
    float *matrix = find_matrix(job->view, run->from, h->head);
    float *stored = find_matrix(job->view, run->to, h->head);
    float *to = stored ? stored : h->scratch.matrices;
    for (size_t start = 0; start < run->n_rows; start += CHUNK, matrix = to) {
        const size_t n_rows = PS_MIN(CHUNK, run->n_rows - start);
        const bool is_last = start + n_rows == run->n_rows;
        delta_row rows[CHUNK];
        start_rows(rows, h, start, n_rows);
        finish_rows(h, rows, n_rows, to, matrix);
        if (!stored && is_last)
            return;
        const delta_term last = term_of(&rows[n_rows - 1]);
        ISA(delta_add)(to, n_rows > 1 ? to : matrix, &last, 1, job->size, is_last ? h->next : NULL);
    }
    const filter_inputs inputs = find_run_inputs(job, run, run->n_rows - 1);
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
