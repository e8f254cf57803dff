#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/ref/ref.h"

/* A state while rows are added to it. */
typedef struct {
    ps_delta_shape shape;
    double *matrices, *inputs;
} state;

static float *stored(const ps_delta_view *view, uint32_t number)
{
    return (number & PS_TRANSIENT_STATE ? view->transient : view->states) +
           (number & ~PS_TRANSIENT_STATE) * PS_DELTA_STATE_FLOATS(view->shape);
}

static float *note_at(const ps_delta_view *view, uint32_t number)
{
    return view->notes + number * PS_DELTA_NOTE_FLOATS(view->shape);
}

static state load(const ps_delta_view *view, uint32_t number)
{
    const size_t count = PS_DELTA_STATE_FLOATS(view->shape);
    double *values = calloc(count, sizeof *values);
    if (!values)
        abort();
    for (size_t i = 0; number != PS_NO_STATE && i < count; i++)
        values[i] = stored(view, number)[i];
    return (state){view->shape, values, values + PS_DELTA_MATRIX_FLOATS(view->shape)};
}

static void store_and_free(state s, const ps_delta_view *view, uint32_t number)
{
    for (size_t i = 0; number != PS_NO_STATE && i < PS_DELTA_STATE_FLOATS(s.shape); i++)
        stored(view, number)[i] = (float)s.matrices[i];
    free(s.matrices);
}

static void remember_input(state s, const float *input)
{
    const size_t n = PS_DELTA_CHANNELS(s.shape), n_older = (s.shape.n_taps - 2) * n;
    memmove(s.inputs, s.inputs + n, n_older * sizeof *s.inputs);
    for (size_t i = 0; i < n; i++)
        s.inputs[n_older + i] = input[i];
}

static void convolve(state s, const float *taps, const float *input, size_t head, double *out)
{
    const size_t n_taps = s.shape.n_taps;
    for (size_t i = 0; i < s.shape.head_size; i++) {
        const size_t channel = head * s.shape.head_size + i;
        double sum = (double)taps[(channel + 1) * n_taps - 1] * input[channel];
        for (size_t tap = 0; tap + 1 < n_taps; tap++)
            sum +=
                taps[channel * n_taps + tap] * s.inputs[tap * PS_DELTA_CHANNELS(s.shape) + channel];
        out[i] = sum / (1 + exp(-sum));
    }
}

static void normalise(double *head, size_t size, double eps)
{
    double squares = eps;
    for (size_t i = 0; i < size; i++)
        squares += head[i] * head[i];
    for (size_t i = 0; i < size; i++)
        head[i] /= sqrt(squares);
}

/* Column j of the matrix, times x. */
static double recall(const double *matrix, size_t size, const double *x, size_t j)
{
    double sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += matrix[i * size + j] * x[i];
    return sum;
}

static void update(double *matrix, size_t size, double g, const double *k, const double *u)
{
    const double decay = exp(g);
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < size; j++)
            matrix[i * size + j] = decay * matrix[i * size + j] + k[i] * u[j];
}

/* `note` may be NULL. */
static void add_row(state s, const ps_delta_rows *rows, size_t row, float *note)
{
    const size_t size = s.shape.head_size, n_keys = s.shape.n_key_heads;
    const float *input = rows->input + row * PS_DELTA_CHANNELS(s.shape);
    for (size_t h = 0; h < s.shape.n_heads; h++) {
        double q[PS_MAX_DELTA_HEAD] = {0}, k[PS_MAX_DELTA_HEAD] = {0}, u[PS_MAX_DELTA_HEAD] = {0};
        const size_t key_head = PS_DELTA_KEY_HEAD(s.shape, h);
        convolve(s, rows->taps, input, key_head, q);
        convolve(s, rows->taps, input, n_keys + key_head, k);
        convolve(s, rows->taps, input, 2 * n_keys + h, u);
        normalise(q, size, rows->eps);
        normalise(k, size, rows->eps);

        const size_t at = row * s.shape.n_heads + h, gate = PS_DELTA_GATE_AT(s.shape, row, h);
        const double alpha = (double)rows->alpha[gate] + rows->alpha_biases[h];
        const double g = rows->decay_rates[h] * (fmax(alpha, 0) + log1p(exp(-fabs(alpha))));
        double *matrix = s.matrices + h * size * size;
        for (size_t j = 0; j < size; j++)
            u[j] =
                (u[j] - exp(g) * recall(matrix, size, k, j)) / (1 + exp(-(double)rows->beta[gate]));
        update(matrix, size, g, k, u);
        for (size_t j = 0; j < size; j++)
            rows->out[at * size + j] = (float)(recall(matrix, size, q, j) / sqrt((double)size));
        for (size_t j = 0; note && j < size; j++) {
            note[PS_DELTA_NOTE_KEYS(s.shape) + key_head * size + j] = (float)k[j];
            note[PS_DELTA_NOTE_UPDATES(s.shape) + h * size + j] = (float)u[j];
            note[PS_DELTA_NOTE_DECAYS(s.shape) + h] = (float)g;
        }
    }
    if (note)
        memcpy(note, input, PS_DELTA_CHANNELS(s.shape) * sizeof *note);
    remember_input(s, input);
}

static void add_note(state s, const float *note)
{
    const size_t size = s.shape.head_size;
    for (size_t h = 0; h < s.shape.n_heads; h++) {
        double k[PS_MAX_DELTA_HEAD] = {0}, u[PS_MAX_DELTA_HEAD] = {0};
        for (size_t j = 0; j < size; j++) {
            k[j] = note[PS_DELTA_NOTE_KEYS(s.shape) + PS_DELTA_KEY_HEAD(s.shape, h) * size + j];
            u[j] = note[PS_DELTA_NOTE_UPDATES(s.shape) + h * size + j];
        }
        update(s.matrices + h * size * size, size, note[PS_DELTA_NOTE_DECAYS(s.shape) + h], k, u);
    }
    remember_input(s, note);
}

void ps_ref_delta(const ps_delta_op *op)
{
    for (const ps_delta_run *run = op->runs; run < op->runs + op->n_runs; run++) {
        const state s = load(&op->view, run->from);
        for (uint32_t i = 0; i < run->n_rows; i++)
            add_row(s, &op->rows, run->first_row + i, NULL);
        store_and_free(s, &op->view, run->to);
    }
}

static void add_ancestors(state s, const ps_delta_branch_op *op, const ps_delta_tree *tree,
                          int32_t branch)
{
    const int32_t *parents = op->parents + tree->parents;
    for (int32_t added = -1; added != parents[branch];) {
        int32_t next = parents[branch];
        while (parents[next] != added)
            next = parents[next];
        add_note(s, note_at(&op->view, tree->notes + (uint32_t)next));
        added = next;
    }
}

void ps_ref_delta_branch(const ps_delta_branch_op *op)
{
    for (const ps_delta_tree *tree = op->trees; tree < op->trees + op->n_trees; tree++) {
        for (uint32_t i = 0; i < tree->n_rows; i++) {
            const uint32_t branch = tree->first_branch + i;
            const state s = load(&op->view, tree->state);
            add_ancestors(s, op, tree, (int32_t)branch);
            add_row(s, &op->rows, tree->first_row + i, note_at(&op->view, tree->notes + branch));
            store_and_free(s, &op->view, PS_NO_STATE);
        }
    }
}

void ps_ref_delta_keep(const ps_delta_keep_op *op)
{
    for (const ps_delta_path *path = op->paths; path < op->paths + op->n_paths; path++) {
        const state s = load(&op->view, path->state);
        for (uint32_t i = 0; i < path->count; i++)
            add_note(s, note_at(&op->view, op->notes[path->first + i]));
        store_and_free(s, &op->view, path->state);
    }
}
