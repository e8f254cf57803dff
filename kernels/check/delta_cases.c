/* Runs, branches and accepted paths of a delta-net layer. States, notes and rows that an operation
 * has no business with hold NaN, and must keep their bits. */
#include "kernels/check/delta_cases.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "kernels/ref/ref.h"

sequence_kind kind_of(const delta_shape *shape)
{
    return shape->runs->n_rows ? RUNS : shape->trees->n_rows ? TREES : PATHS;
}

/* With several runs, a row that is nobody's comes before every second one, and at the end. */
sequence_counts count_sequences(const delta_shape *shape)
{
    sequence_counts counts = {0};
    for (size_t s = 0; s < MAX_DELTA_SEQUENCES; s++) {
        const uint32_t n = shape->runs[s].n_rows + shape->trees[s].n_rows + shape->paths[s].n_rows;
        if (!n)
            break;
        counts.n_sequences++;
        counts.n_rows += n + shape->trees[s].n_earlier;
        counts.max_rows = PS_MAX(counts.max_rows, n);
        const size_t length = strlen(counts.text);
        snprintf(counts.text + length, sizeof counts.text - length, "%c%u", s ? '+' : '=', n);
    }
    if (kind_of(shape) == RUNS && counts.n_sequences > 1)
        counts.n_rows += counts.n_sequences / 2 + 1;
    return counts;
}

void add_state_pools(trial *t, const delta_shape *shape, float **fields[2], size_t state_floats,
                     buffer_role role, buffer *pools[2])
{
    size_t counts[2] = {0};
    for (size_t s = 0; s < MAX_DELTA_SEQUENCES; s++) {
        const uint32_t numbers[] = {shape->runs[s].from, shape->runs[s].to, shape->trees[s].state,
                                    shape->paths[s].state};
        for (size_t i = 0; i < PS_COUNT(numbers); i++) {
            size_t *count = &counts[numbers[i] >= PS_TRANSIENT_STATE];
            if (numbers[i] != NONE)
                *count = PS_MAX(*count, (size_t)(numbers[i] & ~PS_TRANSIENT_STATE) + 1);
        }
    }
    const size_t bytes = state_floats * sizeof(float);
    pools[0] = trial_add(t, "states", fields[0], role, counts[0] * bytes, 16);
    pools[1] = counts[1] ? trial_add(t, "transient", fields[1], role, counts[1] * bytes, 16) : NULL;
}

void add_delta_runs(trial *t, const delta_shape *shape, const ps_delta_run **field)
{
    const uint32_t n_runs = count_sequences(shape).n_sequences;
    ps_delta_run *runs = trial_add_items(t, "runs", field, n_runs, 16);
    for (uint32_t i = 0, n_rows = 0; i < n_runs; i++) {
        runs[i] = (ps_delta_run){n_rows + i % 2, shape->runs[i].n_rows, shape->runs[i].from,
                                 shape->runs[i].to};
        n_rows = runs[i].first_row + runs[i].n_rows;
    }
}

static int32_t draw_parent(trial *t, tree_form form, uint32_t branch)
{
    if (form == RANDOM_TREE)
        return (int32_t)ps_random_below(&t->random, branch + 1) - 1;
    return (int32_t)(form == CHAIN ? branch : branch / 3) - 1;
}

/* Rows, notes and parents are each numbered differently. */
void add_delta_trees(trial *t, const delta_shape *shape, const ps_delta_tree **field,
                     const int32_t **parents_field)
{
    const sequence_counts counts = count_sequences(shape);
    ps_delta_tree *trees = trial_add_items(t, "trees", field, counts.n_sequences, 4);
    int32_t *parents = trial_add_items(t, "parents", parents_field, counts.n_rows + 2, 4);
    for (uint32_t i = 0, first = 0; i < counts.n_sequences; i++) {
        const uint32_t n_earlier = shape->trees[i].n_earlier;
        const uint32_t n_branches = n_earlier + shape->trees[i].n_rows;
        trees[i] = (ps_delta_tree){.first_row = first + n_earlier,
                                   .n_rows = shape->trees[i].n_rows,
                                   .first_branch = n_earlier,
                                   .state = shape->trees[i].state,
                                   .notes = 1 + counts.n_rows - first - n_branches,
                                   .parents = first + 2};
        for (uint32_t b = 0; b < n_branches; b++)
            parents[trees[i].parents + b] = draw_parent(t, shape->trees[i].form, b);
        first += n_branches;
    }
}

/* Paths take every second note, or its neighbour. */
void add_delta_paths(trial *t, const delta_shape *shape, const ps_delta_path **field,
                     const uint32_t **numbers_field)
{
    const sequence_counts counts = count_sequences(shape);
    uint32_t *numbers = trial_add_items(t, "numbers", numbers_field, counts.n_rows, 4);
    for (uint32_t i = 0; i < counts.n_rows; i++)
        numbers[i] = 2 * i + ps_random_below(&t->random, 2);
    ps_delta_path *paths = trial_add_items(t, "paths", field, counts.n_sequences, 4);
    for (uint32_t i = 0, first = counts.n_rows; i < counts.n_sequences; i++) {
        first -= shape->paths[i].n_rows;
        paths[i] = (ps_delta_path){shape->paths[i].state, first, shape->paths[i].n_rows};
    }
}

enum { CHUNK_ROWS = 64 /* the most whose g a kernel may sum before it takes differences */ };

typedef struct {
    trial *trial;
    delta_input input;
    ps_delta_shape shape;
    buffer *pools[2]; /* cached and transient states; NULL if unused */
    buffer *notes, *out;
} layer;

/* For u, S'q and the entries of S, which are all of the order of 1. Each rests on float32 sums over
 * a head and over the rows before, which are good to about 2^-19. A chunk's decays may come from
 * differences of sums of g: where those are large and the differences are not, they lose digits. */
static float tolerance(const layer *l)
{
    return l->input == DELTA_ABRUPT ? CHUNK_ROWS * 100 * 0x1p-24F : 0x1p-16F;
}

static void allow(const buffer *b, size_t first, size_t n, float within)
{
    for (size_t i = first; i < first + n; i++)
        b->within[i] = within;
}

static layer add_states(trial *t, const delta_shape *shape, ps_delta_view *view, buffer_role role)
{
    *view = (ps_delta_view){.shape = shape->layer};
    t->limits.delta = shape->layer;
    layer l = {t, shape->input, shape->layer};
    add_state_pools(t, shape, (float **[]){&view->states, &view->transient},
                    PS_DELTA_STATE_FLOATS(shape->layer), role, l.pools);
    return l;
}

static size_t state_offset(const layer *l, uint32_t number)
{
    return (number & ~PS_TRANSIENT_STATE) * PS_DELTA_STATE_FLOATS(l->shape);
}

static void fill_state(const layer *l, uint32_t number)
{
    if (number == NONE)
        return;
    float *state = (float *)l->pools[number >= PS_TRANSIENT_STATE]->data + state_offset(l, number);
    trial_fill(l->trial, state, PS_DELTA_STATE_FLOATS(l->shape), 1);
    l->trial->bytes_moved += (double)(PS_DELTA_STATE_FLOATS(l->shape) * sizeof(float));
}

/* Its inputs are only copied, so they must be exact. */
static void allow_state(const layer *l, uint32_t number)
{
    if (number == NONE)
        return;
    allow(l->pools[number >= PS_TRANSIENT_STATE], state_offset(l, number),
          PS_DELTA_MATRIX_FLOATS(l->shape), tolerance(l));
    l->trial->bytes_moved += (double)(PS_DELTA_STATE_FLOATS(l->shape) * sizeof(float));
}

/* An alpha, or -g once it has been through softplus. Plain heads remember from 1 to 100 rows. */
static float draw_alpha(const layer *l, size_t head)
{
    const float noise = trial_uniform(l->trial, 2);
    if (l->input == DELTA_PLAIN)
        return noise - (float)((head + 1) % 3 * 2);
    const bool forgets = l->input == DELTA_FORGETFUL ||
                         (l->input == DELTA_ABRUPT && ps_random_below(&l->trial->random, 6) == 0);
    return noise + (forgets ? 100.0F : -12.0F);
}

static void add_rows(layer *l, ps_delta_rows *rows, uint32_t n_rows)
{
    trial *t = l->trial;
    const ps_delta_shape shape = l->shape;
    const size_t n_channels = PS_DELTA_CHANNELS(shape), skew = t->device->weight_alignment;
    const size_t gate_bytes =
        sizeof(float) * (PS_DELTA_GATE_AT(shape, n_rows - 1, (size_t)shape.n_heads - 1) + 1);
    *rows = (ps_delta_rows){.eps = 1e-6F, .n_rows = n_rows};
    t->limits.n_rows = n_rows;
    trial_add_floats(t, "taps", &rows->taps, INPUT, n_channels * shape.n_taps, skew, 1);
    float *rates =
        trial_add_floats(t, "rates", &rows->decay_rates, INPUT, shape.n_heads, skew, 0.5F)->data;
    for (size_t h = 0; h < shape.n_heads; h++)
        rates[h] -= 1;
    trial_add_floats(t, "biases", &rows->alpha_biases, INPUT, shape.n_heads, skew, 1);
    trial_add(t, "input", &rows->input, INPUT, sizeof(float) * n_rows * n_channels, 16);
    trial_add(t, "alpha", &rows->alpha, INPUT, gate_bytes, 4);
    trial_add(t, "beta", &rows->beta, INPUT, gate_bytes, 4);
    l->out = trial_add(t, "out", &rows->out, OUTPUT_F32,
                       sizeof(float) * n_rows * shape.n_heads * shape.head_size, 16);
}

static void fill_rows(const layer *l, const ps_delta_rows *rows, size_t first, size_t n_rows)
{
    trial *t = l->trial;
    const ps_delta_shape shape = l->shape;
    const size_t n_channels = PS_DELTA_CHANNELS(shape);
    const size_t n_keyed = (size_t)2 * shape.n_key_heads * shape.head_size;
    const bool repeats = l->input == DELTA_REPEATED;
    for (size_t r = first; r < first + n_rows; r++) {
        float *input = (float *)rows->input + r * n_channels;
        trial_fill(t, input, n_channels, 1.5F);
        for (size_t i = 0; repeats && r > first && i < n_keyed; i++)
            input[i] = rows->input[first * n_channels + i] + input[i] / 1000;
        for (size_t h = 0; h < shape.n_heads; h++) {
            ((float *)rows->alpha)[PS_DELTA_GATE_AT(shape, r, h)] = draw_alpha(l, h);
            ((float *)rows->beta)[PS_DELTA_GATE_AT(shape, r, h)] =
                trial_uniform(t, 4) + (repeats ? 10.0F : 0);
        }
    }
}

static void allow_rows(const layer *l, size_t first, size_t n_rows)
{
    const size_t width = (size_t)l->shape.n_heads * l->shape.head_size;
    allow(l->out, first * width, n_rows * width, tolerance(l) / sqrtf((float)l->shape.head_size));
    l->trial->flops += 6.0 * (double)(n_rows * PS_DELTA_MATRIX_FLOATS(l->shape));
    l->trial->bytes_moved +=
        (double)(n_rows * (PS_DELTA_CHANNELS(l->shape) + width) * sizeof(float));
}

static void build_runs(trial *t, const case_shape *any)
{
    const delta_shape *shape = &any->delta;
    const sequence_counts counts = count_sequences(shape);
    ps_delta_op *op = &t->op.delta;
    t->op = (ps_op){PS_OP_DELTA,
                    .delta = {.n_runs = counts.n_sequences, .max_run_rows = counts.max_rows}};
    layer l = add_states(t, shape, &op->view, OUTPUT_F32);
    add_delta_runs(t, shape, &op->runs);
    add_rows(&l, &op->rows, counts.n_rows);
    for (const ps_delta_run *run = op->runs; run < op->runs + op->n_runs; run++) {
        fill_state(&l, run->from);
        fill_rows(&l, &op->rows, run->first_row, run->n_rows);
        allow_rows(&l, run->first_row, run->n_rows);
        allow_state(&l, run->to);
    }
}

static void add_notes(layer *l, ps_delta_view *view, buffer_role role, size_t n_notes)
{
    const size_t bytes = n_notes * PS_DELTA_NOTE_FLOATS(l->shape) * sizeof(float);
    l->notes = trial_add(l->trial, "notes", &view->notes, role, bytes, 16);
}

/* The input is a copy. k is below 1, after a sum over the head and a fast exp. So is g as a share
 * of its size, or of 1, which softplus may add to the exp before its logarithm. */
static void allow_note(const layer *l, size_t number)
{
    const ps_delta_shape shape = l->shape;
    const size_t at = number * PS_DELTA_NOTE_FLOATS(shape), size = shape.head_size;
    const bool forgets = l->input == DELTA_FORGETFUL || l->input == DELTA_ABRUPT;
    allow(l->notes, at + PS_DELTA_NOTE_KEYS(shape), shape.n_key_heads * size, 0x1p-18F);
    allow(l->notes, at + PS_DELTA_NOTE_UPDATES(shape), shape.n_heads * size, tolerance(l));
    allow(l->notes, at + PS_DELTA_NOTE_DECAYS(shape), shape.n_heads, forgets ? 0x1p-13F : 0x1p-18F);
}

/* The reference makes the notes of the branches before a tree's first, from rows that are then
 * poisoned again. */
static void take_earlier_branches(const layer *l, const ps_delta_branch_op *op, ps_delta_tree tree)
{
    const ps_delta_shape shape = op->view.shape;
    tree.n_rows = tree.first_branch;
    tree.first_row -= tree.n_rows;
    tree.first_branch = 0;
    ps_delta_branch_op earlier = *op;
    earlier.trees = &tree;
    earlier.n_trees = 1;
    ps_ref_delta_branch(&earlier);

    const size_t in = PS_DELTA_CHANNELS(shape), out = (size_t)shape.n_heads * shape.head_size;
    memset((float *)op->rows.input + tree.first_row * in, 0xFF, tree.n_rows * in * sizeof(float));
    memset((float *)l->out->data + tree.first_row * out, 0xFF, tree.n_rows * out * sizeof(float));
}

static void build_branches(trial *t, const case_shape *any)
{
    const delta_shape *shape = &any->delta;
    const sequence_counts counts = count_sequences(shape);
    ps_delta_branch_op *op = &t->op.delta_branch;
    t->op = (ps_op){PS_OP_DELTA_BRANCH, .delta_branch = {.n_trees = counts.n_sequences,
                                                         .max_tree_rows = counts.max_rows}};
    layer l = add_states(t, shape, &op->view, INPUT);
    add_rows(&l, &op->rows, counts.n_rows);
    add_notes(&l, &op->view, OUTPUT_F32, counts.n_rows + 1);
    add_delta_trees(t, shape, &op->trees, &op->parents);
    for (uint32_t i = 0; i < op->n_trees; i++) {
        const ps_delta_tree tree = op->trees[i];
        const uint32_t n_branches = tree.first_branch + tree.n_rows;
        fill_state(&l, tree.state);
        fill_rows(&l, &op->rows, tree.first_row - tree.first_branch, n_branches);
        take_earlier_branches(&l, op, tree);
        allow_rows(&l, tree.first_row, tree.n_rows);
        for (uint32_t b = tree.first_branch; b < n_branches; b++)
            allow_note(&l, tree.notes + b);
    }
}

static void fill_note(const layer *l, size_t number)
{
    float *note = (float *)l->notes->data + number * PS_DELTA_NOTE_FLOATS(l->shape);
    trial_fill(l->trial, note, PS_DELTA_NOTE_DECAYS(l->shape), 1);
    for (size_t i = PS_DELTA_NOTE_KEYS(l->shape); i < PS_DELTA_NOTE_UPDATES(l->shape); i++)
        note[i] *= sqrtf(3.0F / (float)l->shape.head_size);
    for (size_t h = 0; h < l->shape.n_heads; h++)
        note[PS_DELTA_NOTE_DECAYS(l->shape) + h] = (float)-log1p(exp((double)draw_alpha(l, h)));
    l->trial->flops += 2.0 * (double)PS_DELTA_MATRIX_FLOATS(l->shape);
}

static void build_keep(trial *t, const case_shape *any)
{
    const delta_shape *shape = &any->delta;
    const sequence_counts counts = count_sequences(shape);
    ps_delta_keep_op *op = &t->op.delta_keep;
    t->op = (ps_op){PS_OP_DELTA_KEEP, .delta_keep = {.n_paths = counts.n_sequences}};
    layer l = add_states(t, shape, &op->view, OUTPUT_F32);
    add_notes(&l, &op->view, INPUT, (size_t)2 * counts.n_rows);
    add_delta_paths(t, shape, &op->paths, &op->notes);
    for (uint32_t i = 0; i < counts.n_rows; i++)
        fill_note(&l, op->notes[i]);
    for (uint32_t i = 0; i < op->n_paths; i++) {
        fill_state(&l, op->paths[i].state);
        allow_state(&l, op->paths[i].state);
    }
}

/* clang-format off */

#define QWEN_27B {16, 48, 128, 4}

/*          {key heads, heads, size, taps, is grouped}, input, and a list of one of these:
 *          runs {rows, from, to}; trees {rows, state, form, earlier branches}; paths {rows, state} */
static const struct {
    case_set set;
    delta_shape shape;
} cases[] = {
    {QUICK, {{1, 1, 16, 2}, .runs = {{1, NONE, 0}}}},
    {QUICK, {{2, 6, 128, 4}, .runs = {{1, 1, 1}}}},
    {QUICK, {{3, 3, 48, 3}, .runs = {{1, 0, 0}, {1, 1, 3}, {1, 1, NONE}, {1, NONE, TRANSIENT(1)}, {1, TRANSIENT(0), 2}}}},
    {QUICK, {{1, 2, 64, 4}, .runs = {{2, 0, 0}, {3, NONE, 1}, {1, 2, 2}, {2, 3, TRANSIENT(0)}, {4, 3, 4}}}},
    {QUICK, {{1, 2, 112, 2}, .runs = {{5, TRANSIENT(1), TRANSIENT(1)}, {7, NONE, NONE}}}},
    {QUICK, {{2, 4, 32, 4}, .runs = {{15, 0, 0}, {16, NONE, 1}, {17, 2, 3}, {1, 2, 4}, {2, 5, 5}, {9, 2, NONE}}}},
    {QUICK, {{1, 3, 16, 3}, .runs = {{31, 0, TRANSIENT(0)}, {32, 1, 1}, {33, NONE, NONE}, {64, 0, 2}, {65, NONE, 3}}}},
    {QUICK, {{1, 2, 128, 4}, .runs = {{67, 0, 0}}}},
    {QUICK, {{1, 1, 80, 4}, .runs = {{35, NONE, 1}}}},
    {QUICK, {{1, 1, 96, 2}, .runs = {{18, 0, 1}}}},
    {QUICK, {{1, 2, 32, 4}, DELTA_FORGETFUL, .runs = {{70, 0, 0}, {1, 1, 1}}}},
    {QUICK, {{1, 2, 16, 4}, DELTA_LASTING, .runs = {{200, 0, 0}, {1, 1, 1}}}},
    {QUICK, {{1, 2, 32, 3}, DELTA_ABRUPT, .runs = {{131, 0, 0}, {3, 1, 1}}}},
    {QUICK, {{1, 2, 64, 4}, DELTA_REPEATED, .runs = {{130, 0, 0}}}},
    {QUICK, {{2, 12, 16, 4}, .runs = {{40, 0, 0}, {1, 1, 1}, {0, 2, 3}, {8, 4, 4}, {17, 5, 5}}}},
    {QUICK, {{1, 1, 16, 4}, .runs = {{1, 0, 0}, {17, 1, 1}, {1, 2, 2}, {1, 3, 3}, {1, 4, 4}, {1, 5, 5}, {1, 6, 6}, {1, 7, 7}, {1, 8, 8}, {1, 9, 9}, {1, 10, 10}, {1, 11, 11}, {1, 12, 12}, {1, 13, 13}, {1, 14, 14}, {1, 15, 15}, {1, 16, 16}, {97, 17, 17}, {33, 18, 18}}}},
    {QUICK, {{2, 6, 32, 4, true}, .runs = {{1, 0, 0}, {3, NONE, 1}, {35, 2, 2}}}},
    {QUICK, {{2, 20, 16, 3, true}, .runs = {{34, 0, 0}}}},
    {QUICK, {{16, 32, 128, 4}, .runs = {{1, 0, 0}}}}, /* Qwen4-35B */
    {WIDE, {{16, 32, 128, 4, true}, .runs = {{33, 0, 0}, {1, 1, 1}}}},
    {WIDE, {QWEN_27B, .runs = {{40, 0, 0}}}},
    {WIDE, {QWEN_27B, .runs = {{1, 0, 0}, {2, 1, 1}}}},
    {WIDE, {{2, 4, 128, 4}, .runs = {{300, NONE, 0}, {1, 1, 1}}}},
    {BENCH, {QWEN_27B, .runs = {{1, 0, 0}}}},
    {BENCH, {QWEN_27B, .runs = {{1, 0, 0}, {1, 1, 1}, {1, 2, 2}, {1, 3, 3}, {1, 4, 4}, {1, 5, 5}}}},
    {BENCH, {QWEN_27B, .runs = {{4, 0, 0}}}},
    {BENCH, {QWEN_27B, .runs = {{128, 0, 0}}}},
    {BENCH, {QWEN_27B, .runs = {{512, 0, 0}}}},
    {BENCH, {QWEN_27B, DELTA_ABRUPT, .runs = {{128, 0, 0}}}},

    {QUICK, {{1, 1, 16, 2}, .trees = {{1, 0}}}},
    {QUICK, {{2, 6, 128, 4}, .trees = {{5, 1}}}},
    {QUICK, {{1, 2, 32, 4}, .trees = {{64, 0, CHAIN}}}},
    {QUICK, {{1, 3, 48, 3}, .trees = {{70, TRANSIENT(1), BUSH}}}},
    {QUICK, {{3, 3, 16, 4}, .trees = {{9, 2}, {1, 0, CHAIN, 1}, {17, TRANSIENT(0), BUSH, 2}, {3, 1, CHAIN, 40}}}},
    {QUICK, {{1, 1, 112, 2}, .trees = {{19, 0, RANDOM_TREE, 11}}}},
    {QUICK, {{1, 2, 64, 4}, DELTA_FORGETFUL, .trees = {{12, 0, CHAIN, 3}}}},
    {QUICK, {{1, 1, 80, 3}, DELTA_LASTING, .trees = {{33, 0}}}},
    {QUICK, {{1, 2, 16, 4}, DELTA_ABRUPT, .trees = {{40, 0, CHAIN, 24}}}},
    {QUICK, {{1, 1, 32, 4}, DELTA_REPEATED, .trees = {{64, 0, CHAIN}}}},
    {QUICK, {{3, 6, 32, 4, true}, .trees = {{7, 0, BUSH, 4}, {3, 1, CHAIN}}}},
    {WIDE, {QWEN_27B, .trees = {{2, 0, CHAIN, 1}}}},
    {WIDE, {{1, 2, 128, 4}, .trees = {{140, 0, RANDOM_TREE, 130}, {20, 1, CHAIN}}}},
    {BENCH, {QWEN_27B, .trees = {{4, 0, CHAIN}}}},
    {BENCH, {QWEN_27B, .trees = {{64, 0, CHAIN}}}},
    {BENCH, {QWEN_27B, .trees = {{128, 0}}}},

    {QUICK, {{1, 1, 16, 2}, .paths = {{1, 0}}}},
    {QUICK, {{2, 6, 128, 4}, .paths = {{5, 1}}}},
    {QUICK, {{3, 3, 48, 4}, .paths = {{1, 3}, {2, TRANSIENT(1)}, {3, 0}, {4, 1}}}},
    {QUICK, {{1, 2, 80, 3}, DELTA_LASTING, .paths = {{64, 0}, {1, 1}}}},
    {QUICK, {{1, 2, 32, 4}, DELTA_ABRUPT, .paths = {{35, 0}}}},
    {QUICK, {{1, 1, 112, 2}, DELTA_FORGETFUL, .paths = {{9, 0}}}},
    {QUICK, {{3, 6, 32, 4, true}, .paths = {{5, 0}}}},
    {WIDE, {QWEN_27B, .paths = {{2, 0}}}},
    {BENCH, {QWEN_27B, .paths = {{1, 0}}}},
    {BENCH, {QWEN_27B, .paths = {{8, 0}}}},
};

/* clang-format on */

void list_delta_cases(case_list *list)
{
    static const char *const inputs[] = {"plain", "forgetful", "lasting", "abrupt", "repeated"};
    static const struct {
        const char *name;
        build_fn *build;
    } kinds[] = {{"run", build_runs}, {"branch", build_branches}, {"keep", build_keep}};
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        const delta_shape *shape = &cases[i].shape;
        const sequence_kind kind = kind_of(shape);
        add_case(list, cases[i].set, kinds[kind].build, (case_shape){.delta = *shape},
                 "delta/%s/heads=%u:%u/size=%u/taps=%u/rows%s/%s%s", kinds[kind].name,
                 shape->layer.n_heads, shape->layer.n_key_heads, shape->layer.head_size,
                 shape->layer.n_taps, count_sequences(shape).text, inputs[shape->input],
                 shape->layer.is_grouped ? "/neighbours" : "");
    }
}
