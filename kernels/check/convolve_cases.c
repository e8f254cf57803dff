/* Runs, branches and accepted paths of a convolution. States, notes and rows that an operation has
 * no business with hold NaN, and must keep their bits. States and notes are copies, so exact. */
#include "base/size.h"
#include "kernels/check/delta_cases.h"

static void fill_state(trial *t, uint32_t number)
{
    const ps_convolve_op *op = &t->op.convolve;
    const size_t n = PS_CONVOLUTION_HISTORY(op->shape) * op->shape.n_channels;
    if (number == NONE)
        return;
    float *pool = number >= PS_TRANSIENT_STATE ? op->transient : op->states;
    trial_fill(t, pool + (number & ~PS_TRANSIENT_STATE) * n, n, 2);
    t->bytes_moved += 2.0 * sizeof(float) * (double)n;
}

/* A sum is below 8 and rounded four times, and a fast exp is good to about 2^-20. */
static void fill_rows(trial *t, size_t first, size_t n_rows)
{
    const ps_convolve_op *op = &t->op.convolve;
    const size_t at = first * op->shape.n_channels, n = n_rows * op->shape.n_channels;
    trial_fill(t, (float *)op->input + at, n, 2);
    float *within = t->buffers[trial_find(t, "out")].within + at;
    for (size_t i = 0; i < n; i++)
        within[i] = 8 * 0x1p-20F;
    t->flops += 2.0 * op->shape.n_taps * (double)n;
    t->bytes_moved += 2.0 * sizeof(float) * (double)n;
}

static void build_convolve(trial *t, const case_shape *any)
{
    const delta_shape *shape = &any->delta;
    const sequence_kind kind = kind_of(shape);
    const sequence_counts counts = count_sequences(shape);
    const size_t n = shape->convolution.n_channels, row_bytes = n * sizeof(float);
    ps_convolve_op *op = &t->op.convolve;
    t->op = (ps_op){PS_OP_CONVOLVE, .convolve = {shape->convolution}};
    buffer *pools[2];
    add_state_pools(t, shape, (float **[]){&op->states, &op->transient},
                    PS_CONVOLUTION_HISTORY(op->shape) * n, kind == TREES ? INPUT : OUTPUT_F32,
                    pools);
    if (kind == PATHS) {
        op->n_paths = counts.n_sequences;
        add_delta_paths(t, shape, &op->paths, &op->path_notes);
        trial_add(t, "notes", &op->notes, INPUT, 2 * row_bytes * counts.n_rows, 16);
        for (size_t i = 0; i < counts.n_rows; i++)
            trial_fill(t, op->notes + op->path_notes[i] * n, n, 2);
        for (size_t i = 0; i < op->n_paths; i++)
            fill_state(t, op->paths[i].state);
        return;
    }

    t->limits.n_rows = op->n_rows = counts.n_rows;
    op->max_rows = counts.max_rows;
    trial_add_floats(t, "taps", &op->taps, INPUT, n * op->shape.n_taps, t->device->weight_alignment,
                     1);
    trial_add(t, "input", &op->input, INPUT, op->n_rows * row_bytes, 16);
    trial_add(t, "out", &op->out, OUTPUT_F32, op->n_rows * row_bytes, 16);
    if (kind == RUNS) {
        op->n_runs = counts.n_sequences;
        add_delta_runs(t, shape, &op->runs);
    } else {
        op->n_trees = counts.n_sequences;
        add_delta_trees(t, shape, &op->trees, &op->parents);
        trial_add(t, "notes", &op->notes, OUTPUT_F32, (op->n_rows + 1) * row_bytes, 16);
    }
    for (size_t i = 0; i < op->n_runs; i++) {
        fill_state(t, op->runs[i].from);
        fill_rows(t, op->runs[i].first_row, op->runs[i].n_rows);
    }
    for (size_t i = 0; i < op->n_trees; i++) {
        const ps_delta_tree tree = op->trees[i];
        fill_state(t, tree.state);
        trial_fill(t, op->notes + tree.notes * n, tree.first_branch * n, 2);
        fill_rows(t, tree.first_row, tree.n_rows);
    }
}

/* clang-format off */

/*  {channels, taps, dilation}, and a list of one of these:
 *  runs {rows, from, to}; trees {rows, state, form, earlier branches}; paths {rows, state} */
static const struct {
    case_set set;
    delta_shape shape;
} cases[] = {
    {QUICK, {.convolution = {4, 2, 1}, .runs = {{1, NONE, 0}}}},
    {QUICK, {.convolution = {1028, 4, 3}, .runs = {{1, 1, 1}}}},
    {QUICK, {.convolution = {132, 3, 2}, .runs = {{1, 0, 0}, {1, 1, 3}, {1, 1, NONE}, {1, NONE, TRANSIENT(1)}, {1, TRANSIENT(0), 2}}}},
    {QUICK, {.convolution = {260, 4, 3}, .runs = {{8, 0, 0}, {9, 1, 1}, {10, 2, 2}, {2, NONE, 3}, {4, 4, TRANSIENT(0)}, {17, 4, 5}, {33, 6, 6}}}},
    {QUICK, {.convolution = {36, 4, 8}, .runs = {{23, 0, 0}, {25, 1, 1}, {70, 2, 2}, {7, NONE, NONE}, {40, NONE, 3}}}},
    {QUICK, {.convolution = {520, 2, 5}, .runs = {{67, TRANSIENT(1), TRANSIENT(1)}}}},
    {QUICK, {.convolution = {20, 4, 1}, .runs = {{2, 0, 0}, {3, 1, 1}, {130, 2, 2}}}},
    {QUICK, {.convolution = {8192, 4, 3}, .runs = {{2, 0, 0}}}}, /* Qwen4-35B */
    {WIDE, {.convolution = {10240, 4, 3}, .runs = {{70, 0, 0}, {1, 1, 1}}}},
    {WIDE, {.convolution = {4, 4, 3}, .runs = {{70000, 0, 0}}}},
    {BENCH, {.convolution = {10240, 4, 3}, .runs = {{1, 0, 0}}}},
    {BENCH, {.convolution = {10240, 4, 3}, .runs = {{1024, 0, 0}}}},

    {QUICK, {.convolution = {4, 2, 1}, .trees = {{1, 0}}}},
    {QUICK, {.convolution = {1028, 4, 3}, .trees = {{12, 1, CHAIN}}}},
    {QUICK, {.convolution = {132, 3, 2}, .trees = {{70, TRANSIENT(1), BUSH}}}},
    {QUICK, {.convolution = {36, 4, 3}, .trees = {{9, 2}, {1, 0, CHAIN, 1}, {17, TRANSIENT(0), BUSH, 2}, {5, 1, CHAIN, 40}}}},
    {QUICK, {.convolution = {20, 4, 8}, .trees = {{19, 0, RANDOM_TREE, 11}, {20, 1, CHAIN, 10}}}},
    {WIDE, {.convolution = {8192, 4, 3}, .trees = {{40, 0, RANDOM_TREE, 30}}}},
    {BENCH, {.convolution = {10240, 4, 3}, .trees = {{64, 0}}}},

    {QUICK, {.convolution = {4, 2, 1}, .paths = {{1, 0}}}},
    {QUICK, {.convolution = {1028, 4, 3}, .paths = {{1, 3}, {8, TRANSIENT(1)}, {9, 0}, {10, 1}}}},
    {QUICK, {.convolution = {132, 4, 8}, .paths = {{64, 0}, {5, 1}}}},
    {WIDE, {.convolution = {10240, 4, 3}, .paths = {{4, 0}}}},
    {BENCH, {.convolution = {10240, 4, 3}, .paths = {{4, 0}}}},
};

/* clang-format on */

void list_convolve_cases(case_list *list)
{
    static const char *const kinds[] = {[RUNS] = "run", [TREES] = "branch", [PATHS] = "keep"};
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        const delta_shape *shape = &cases[i].shape;
        add_case(list, cases[i].set, build_convolve, (case_shape){.delta = *shape},
                 "convolve/%s/channels=%u/taps=%u/dilation=%u/rows%s", kinds[kind_of(shape)],
                 shape->convolution.n_channels, shape->convolution.n_taps,
                 shape->convolution.dilation, count_sequences(shape).text);
    }
}
