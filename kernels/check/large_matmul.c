/* The fused matmul takes its widest tiles only where they fill the card, which no quick case does
 * on a real one. So each type is run at such sizes. The reference would take minutes; instead the
 * results must have the bits of the matvec kernel. */
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "kernels/check/first_start.h"
#include "kernels/check/placement.h"
#include "kernels/check/require.h"
#include "kernels/check/weights.h"

enum { N_IN = 512 };

/* A tile of 64 rows, and two of 128. Both are ragged, and fill 192 multiprocessors. */
static const struct {
    uint32_t n_rows, n_out;
} sizes[] = {{61, 49163}, {147, 12299}};

typedef struct {
    ps_device *device;
    trial trial;
    placement placement;
    float *lengths;
    uint8_t *twins;
} large_case;

/* As in a model, x comes from an operation that may write its codes too. Types take these in turn.
 * The bias serves as gains and gates. */
static ps_op make_input(const ps_matmul_op *op)
{
    float *x = (float *)op->x;
    const float *factors = op->matmuls->bias;
    const ps_op makers[] = {
        {PS_OP_NORM, .norm = {x, x, factors, .n_rows = op->n_rows, .width = N_IN, .scale = 1}},
        {PS_OP_ACTIVATE, .activate = {x, .n = (size_t)op->n_rows * N_IN, .function = PS_SILU}},
        {PS_OP_GATE, .gate = {x, factors, op->n_rows, N_IN, .is_by_row = true}},
    };
    return makers[op->matmuls->type % PS_COUNT(makers)];
}

static void restore(large_case *w, const char *name)
{
    const size_t index = trial_find(&w->trial, name);
    placement_rewrite(&w->placement, index, w->trial.buffers[index].data);
}

/* The twin takes a few rows at a time, and so also quantises them itself. */
static const void *run(large_case *w, uint32_t subject)
{
    const ps_matmul_op *whole = &w->placement.op.matmul;
    const ps_op maker = make_input(whole);
    const uint32_t step = subject == PS_PLAIN ? PS_MATVEC_ROWS : whole->n_rows;
    first_start_take(w->device, PS_PLAIN);
    restore(w, "x");
    restore(w, "y0");
    first_start_take(w->device, subject);
    require_ok(w->device->api->run(w->placement.queue, &maker, &err));
    for (size_t row = 0; row < whole->n_rows; row += step) {
        ps_op op = w->placement.op;
        op.matmul.n_rows = PS_MIN(step, whole->n_rows - row);
        op.matmul.x += row * N_IN;
        op.matmul.matmuls[0].y += row * whole->matmuls->y_stride;
        require_ok(w->device->api->run(w->placement.queue, &op, &err));
    }
    return placement_read(&w->placement, trial_find(&w->trial, "y0"));
}

static void check_type(large_case *w, const ps_paths *subjects, ps_type type)
{
    static const ps_path paths[] = {PS_PATH_MMA, PS_PATH_DP4A};
    ps_matmul *matmul = w->placement.op.matmul.matmuls;
    const size_t bytes = w->trial.buffers[trial_find(&w->trial, "y0")].bytes;
    first_start_take(w->device, PS_PLAIN);
    matmul->type = type;
    weights_fill(&w->trial.random, type, w->trial.buffers[trial_find(&w->trial, "weights")].data,
                 w->lengths, matmul->n_out, N_IN, false);
    restore(w, "weights");
    memcpy(w->twins, run(w, PS_PLAIN), bytes);
    for (size_t i = 0; i < PS_COUNT(paths); i++)
        require(!subjects->steps[paths[i]] || memcmp(run(w, paths[i]), w->twins, bytes) == 0,
                "a large matmul of %s: its bits differ from the plain kernel's",
                ps_quant_find(type)->name);
}

static void check_size(const first_start *start, uint32_t n_rows, uint32_t n_out)
{
    large_case *w = allocate(sizeof *w);
    w->device = start->device;
    w->lengths = allocate(n_out * sizeof(float));
    w->twins = allocate(sizeof(float) * n_rows * n_out);
    /* No quantised type takes more bytes than Q8_0. */
    const matrix_shape matmul = {PS_Q8_0, n_out, .bias = true, .accumulate = true};
    build_shape(&w->trial, w->device, "matmul/",
                (case_shape){.matmul = {n_rows, N_IN, .matmuls = {matmul}}});
    placement_create(&w->placement, w->device, &w->trial, false);
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
        const ps_quant *quant = ps_quant_find(type);
        if (quant && quant->decode_block && ps_is_quantised(type))
            check_type(w, &start->subjects, type);
    }
    first_start_take(w->device, PS_PLAIN);
    placement_destroy(&w->placement);
    trial_destroy(&w->trial);
    free(w->lengths);
    free(w->twins);
    free(w);
}

void check_large_matmuls(const first_start *start)
{
    const bool has_fused = ps_paths_have_fused_matmul(&start->subjects);
    for (size_t i = 0; has_fused && i < PS_COUNT(sizes); i++)
        check_size(start, sizes[i].n_rows, sizes[i].n_out);
}
