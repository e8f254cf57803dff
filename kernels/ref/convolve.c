#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/ref/ref.h"

static size_t count_floats(const ps_convolve_op *op)
{
    return PS_CONVOLUTION_HISTORY(op->shape) * op->shape.n_channels;
}

static float *find_stored(const ps_convolve_op *op, uint32_t number)
{
    float *pool = number & PS_TRANSIENT_STATE ? op->transient : op->states;
    return pool + (number & ~PS_TRANSIENT_STATE) * count_floats(op);
}

static float *copy_history(const ps_convolve_op *op, uint32_t number)
{
    float *history = calloc(count_floats(op), sizeof *history);
    if (!history)
        abort();
    if (number != PS_NO_STATE)
        memcpy(history, find_stored(op, number), count_floats(op) * sizeof *history);
    return history;
}

static void store_and_free(const ps_convolve_op *op, float *history, uint32_t number)
{
    if (number != PS_NO_STATE)
        memcpy(find_stored(op, number), history, count_floats(op) * sizeof *history);
    free(history);
}

static void append(const ps_convolve_op *op, float *history, const float *input)
{
    const size_t n = op->shape.n_channels, n_kept = count_floats(op) - n;
    memmove(history, history + n, n_kept * sizeof *history);
    memcpy(history + n_kept, input, n * sizeof *history);
}

static void convolve_row(const ps_convolve_op *op, const float *history, size_t row)
{
    const size_t n = op->shape.n_channels, n_taps = op->shape.n_taps;
    for (size_t c = 0; c < n; c++) {
        const float *taps = op->taps + c * n_taps;
        double sum = (double)taps[n_taps - 1] * op->input[row * n + c];
        for (size_t tap = 0; tap + 1 < n_taps; tap++)
            sum += (double)taps[tap] * history[tap * op->shape.dilation * n + c];
        op->out[row * n + c] = (float)(sum / (1 + exp(-sum)));
    }
}

static void convolve_branch(const ps_convolve_op *op, const ps_delta_tree *tree, size_t i)
{
    const size_t n = op->shape.n_channels, row = tree->first_row + i;
    const size_t branch = tree->first_branch + i;
    const int32_t *parents = op->parents + tree->parents;
    float *notes = op->notes + tree->notes * n, *history = copy_history(op, tree->state);
    size_t depth = 0;
    for (int32_t b = parents[branch]; b >= 0; b = parents[b])
        depth++;
    for (; depth > 0; depth--) {
        size_t ancestor = branch;
        for (size_t step = 0; step < depth; step++)
            ancestor = (size_t)parents[ancestor];
        append(op, history, notes + ancestor * n);
    }
    convolve_row(op, history, row);
    memcpy(notes + branch * n, op->input + row * n, n * sizeof *notes);
    free(history);
}

void ps_ref_convolve(const ps_convolve_op *op)
{
    const size_t n = op->shape.n_channels;
    for (size_t r = 0; r < op->n_runs; r++) {
        const ps_delta_run run = op->runs[r];
        float *history = copy_history(op, run.from);
        for (size_t row = run.first_row; row < run.first_row + run.n_rows; row++) {
            convolve_row(op, history, row);
            append(op, history, op->input + row * n);
        }
        store_and_free(op, history, run.to);
    }
    for (size_t t = 0; t < op->n_trees; t++)
        for (size_t i = 0; i < op->trees[t].n_rows; i++)
            convolve_branch(op, &op->trees[t], i);
    for (size_t p = 0; p < op->n_paths; p++) {
        const ps_delta_path path = op->paths[p];
        float *history = copy_history(op, path.state);
        for (size_t i = 0; i < path.count; i++)
            append(op, history, op->notes + op->path_notes[path.first + i] * n);
        store_and_free(op, history, path.state);
    }
}
