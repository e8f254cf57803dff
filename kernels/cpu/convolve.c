/* Causal convolutions. Channels need nothing of each other, so a thread takes a strip of them
 * through all the rows of a sequence, and then stores that strip of the state. */
#include "kernels/cpu/convolve.h"

enum { LEAD_ROWS = 4 }; /* they take about as long as RAM does to answer */

void ISA(filter_load)(filter_strip *filter, const float *all_taps, size_t n_taps,
                      size_t first_channel, size_t size)
{
    const float *taps = all_taps + first_channel * n_taps;
    filter->first_channel = first_channel;
    filter->size = size;
    filter->n_taps = n_taps;
    size_t i = 0;
    for (; n_taps == 4 && i + WORDS <= size; i += WORDS) {
        lane_rows channels;
        UNROLL
        for (size_t lane = 0; lane < LANES; lane++)
            channels.at[lane] = (const uint8_t *)(taps + (i + 4 * lane) * 4);
        vu by_tap[4];
        v_load_transposed(by_tap, channels, 0, 4 * sizeof *taps);
        UNROLL
        for (size_t tap = 0; tap < 4; tap++)
            v_store(filter->taps[tap] + i, (vf)by_tap[tap]);
    }
    for (; i < size; i++)
        for (size_t tap = 0; tap < n_taps; tap++)
            filter->taps[tap][i] = taps[i * n_taps + tap];
}

INLINE void filter_some(float *out, const float *const *taps, const float *const *from, size_t i,
                        size_t n)
{
    vf sum = {0};
    UNROLL
    for (size_t tap = 0; tap < PS_MAX_TAPS; tap++)
        sum = v_fma(v_load_some(taps[tap] + i, n), v_load_some(from[tap] + i, n), sum);
    v_store_some(out + i, sum * v_sigmoid(sum), n);
}

void ISA(filter_apply)(float *out, const filter_strip *filter, const filter_inputs *inputs)
{
    static const float zeros[FILTER_CHANNELS];
    const size_t size = filter->size;
    const float *taps[PS_MAX_TAPS], *from[PS_MAX_TAPS];
    UNROLL
    for (size_t tap = 0; tap < PS_MAX_TAPS; tap++) {
        const bool counts = tap < filter->n_taps && inputs->at[tap];
        taps[tap] = counts ? filter->taps[tap] : zeros;
        from[tap] = counts ? inputs->at[tap] + filter->first_channel : zeros;
    }
    size_t i = 0;
    for (; i + WORDS <= size; i += WORDS)
        filter_some(out, taps, from, i, WORDS);
    if (i < size)
        filter_some(out, taps, from, i, size - i);
}

/* The input that was `age` rows before a state's newest. */
static float *find_stored(const ps_convolve_op *op, uint32_t number, size_t age)
{
    const size_t end =
        ((size_t)(number & ~PS_TRANSIENT_STATE) + 1) * PS_CONVOLUTION_HISTORY(op->shape);
    return (number & PS_TRANSIENT_STATE ? op->transient : op->states) +
           (end - 1 - age) * op->shape.n_channels;
}

static void copy_strip(float *to, const float *from, const filter_strip *strip)
{
    memmove(to + strip->first_channel, from + strip->first_channel, strip->size * sizeof *to);
}

/* The input that was `age` rows before the newest, once the run has had `n_rows`. NULL for zeros.
 */
static const float *find_run_input(const ps_convolve_op *op, const ps_delta_run *run, size_t n_rows,
                                   size_t age)
{
    if (age < n_rows)
        return op->input + (run->first_row + n_rows - 1 - age) * op->shape.n_channels;
    return run->from == PS_NO_STATE ? NULL : find_stored(op, run->from, age - n_rows);
}

static void convolve_run(const ps_convolve_op *op, const ps_delta_run *run,
                         const filter_strip *strip)
{
    const ps_convolution_shape shape = op->shape;
    for (size_t i = 0; i < run->n_rows; i++) {
        const size_t at = (run->first_row + i) * shape.n_channels + strip->first_channel;
        if (i + LEAD_ROWS < run->n_rows) {
            prefetch_head(op->input, at + (size_t)LEAD_ROWS * shape.n_channels, strip->size);
            prefetch_head(op->out, at + (size_t)LEAD_ROWS * shape.n_channels, strip->size);
        }
        filter_inputs inputs = {0};
        for (size_t back = 0; back < shape.n_taps; back++)
            inputs.at[shape.n_taps - 1 - back] =
                find_run_input(op, run, i + 1, back * shape.dilation);
        ISA(filter_apply)(op->out + at, strip, &inputs);
    }
    /* Going from the oldest, an input is read before its place is taken. */
    for (size_t age = PS_CONVOLUTION_HISTORY(shape); run->to != PS_NO_STATE && age-- > 0;) {
        float *to = find_stored(op, run->to, age);
        if (age >= run->n_rows && run->from == PS_NO_STATE)
            memset(to + strip->first_channel, 0, strip->size * sizeof *to);
        else
            copy_strip(to, find_run_input(op, run, run->n_rows, age), strip);
    }
}

static void convolve_tree(const ps_convolve_op *op, const ps_delta_tree *tree,
                          const filter_strip *strip)
{
    const ps_convolution_shape shape = op->shape;
    const size_t n = shape.n_channels;
    const int32_t *parents = op->parents + tree->parents;
    float *notes = op->notes + tree->notes * n;
    for (size_t i = 0; i < tree->n_rows; i++) {
        const size_t row = tree->first_row + i;
        int32_t branch =
            (int32_t)(tree->first_branch + i); /* -1 and below go back into the state */
        copy_strip(notes + branch * n, op->input + row * n, strip);
        filter_inputs inputs = {0};
        for (size_t tap = shape.n_taps; tap-- > 0;) {
            inputs.at[tap] = branch >= 0 ? notes + branch * n
                                         : find_stored(op, tree->state, (size_t)(-1 - branch));
            for (size_t step = 0; step < shape.dilation; step++)
                branch = branch >= 0 ? parents[branch] : branch - 1;
        }
        ISA(filter_apply)(op->out + row * n + strip->first_channel, strip, &inputs);
    }
}

static void keep_path(const ps_convolve_op *op, const ps_delta_path *path,
                      const filter_strip *strip)
{
    const uint32_t *numbers = op->path_notes + path->first;
    for (size_t age = PS_CONVOLUTION_HISTORY(op->shape); age-- > 0;) {
        const float *input =
            age < path->count
                ? op->notes + (size_t)numbers[path->count - 1 - age] * op->shape.n_channels
                : find_stored(op, path->state, age - path->count);
        copy_strip(find_stored(op, path->state, age), input, strip);
    }
}

static uint32_t count_sequences(const ps_convolve_op *op)
{
    return op->n_runs + op->n_trees + op->n_paths;
}

/* An item is [strip][sequence], so that a long run's are spread among the threads. */
static void convolve_strips(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_convolve_op *op = job;
    for (size_t item = first; item < end; item++) {
        const size_t sequence = item % count_sequences(op);
        filter_strip strip;
        strip.first_channel = item / count_sequences(op) * FILTER_CHANNELS;
        strip.size = PS_MIN(FILTER_CHANNELS, op->shape.n_channels - strip.first_channel);
        if (op->n_paths) {
            keep_path(op, &op->paths[sequence], &strip);
            continue;
        }
        ISA(filter_load)(&strip, op->taps, op->shape.n_taps, strip.first_channel, strip.size);
        if (op->n_runs)
            convolve_run(op, &op->runs[sequence], &strip);
        else
            convolve_tree(op, &op->trees[sequence], &strip);
    }
}

void ISA(convolve)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_convolve_op *op = &any->convolve;
    const size_t item_rows =
        (size_t)op->max_rows * op->shape.n_taps + PS_CONVOLUTION_HISTORY(op->shape);
    ps_pool_run(context->pool, convolve_strips, op,
                count_sequences(op) * (uint32_t)ps_div_up(op->shape.n_channels, FILTER_CHANNELS),
                grain_for(item_rows * FILTER_CHANNELS));
}
