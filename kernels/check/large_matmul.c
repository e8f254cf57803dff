/* The fused matmul takes its widest tiles only where they fill the card, which no quick case does
 * on a real one. So each type is run once at such a size. The reference would take minutes; instead
 * the results must have the bits of the matvec kernel. */
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "kernels/check/first_start.h"
#include "kernels/check/placement.h"
#include "kernels/check/require.h"
#include "kernels/check/weights.h"

/* Results enough for 256 multiprocessors. */
enum { N_ROWS = 128, N_IN = 512, N_OUT = 32768 };
enum { HALF_ROWS = N_ROWS / 2, HALF_RESULTS = HALF_ROWS * N_OUT };

typedef struct {
    ps_device *device;
    trial trial;
    placement placement;
    float lengths[N_OUT];
    float twins[N_ROWS * N_OUT];
} workbench;

static const float *run(workbench *w, uint32_t subject, const ps_op *ops, size_t n_ops)
{
    ps_error err;
    first_start_take(w->device, subject);
    for (size_t i = 0; i < n_ops; i++)
        require_ok(w->device->api->run(w->placement.queue, &ops[i], &err));
    return placement_read(&w->placement, trial_find(&w->trial, "y0"));
}

static void take_type(workbench *w, ps_type type)
{
    const size_t weights = trial_find(&w->trial, "weights");
    void *data = w->trial.buffers[weights].data;
    first_start_take(w->device, PS_PLAIN);
    weights_fill(&w->trial.random, type, data, w->lengths, N_OUT, N_IN, false);
    placement_rewrite(&w->placement, weights, data);
    w->placement.op.matmul.products[0].type = type;

    ps_op ops[N_ROWS / PS_MATVEC_ROWS];
    for (size_t i = 0; i < N_ROWS / PS_MATVEC_ROWS; i++) {
        ops[i] = w->placement.op;
        ops[i].matmul.n_rows = PS_MATVEC_ROWS;
        ops[i].matmul.x += i * PS_MATVEC_ROWS * N_IN;
        ops[i].matmul.products[0].y += i * PS_MATVEC_ROWS * N_OUT;
    }
    memcpy(w->twins, run(w, PS_PLAIN, ops, N_ROWS / PS_MATVEC_ROWS), sizeof w->twins);
}

static bool have_same_bits(const void *these, const void *those, size_t n_floats)
{
    return memcmp(these, those, n_floats * sizeof(float)) == 0;
}

/* Half of the rows take a lower tile, and fill the card with two copies of the product. Each run
 * must change the second half of y. */
static bool matches_twin(workbench *w, ps_path path)
{
    ps_op half = w->placement.op;
    half.matmul.n_rows = HALF_ROWS;
    half.matmul.n_products = 2;
    half.matmul.products[1] = half.matmul.products[0];
    half.matmul.products[1].y += HALF_RESULTS;
    const float *y = run(w, path, &half, 1);
    return have_same_bits(y, w->twins, HALF_RESULTS) &&
           have_same_bits(y + HALF_RESULTS, w->twins, HALF_RESULTS) &&
           have_same_bits(run(w, path, &w->placement.op, 1), w->twins, (size_t)N_ROWS * N_OUT);
}

void check_large_matmuls(const first_start *start)
{
    static const ps_path paths[] = {PS_PATH_MMA, PS_PATH_DP4A};
    if (!start->subjects.steps[PS_PATH_MMA] && !start->subjects.steps[PS_PATH_DP4A])
        return;
    workbench *w = allocate(sizeof *w);
    w->device = start->device;
    /* No quantised type takes more bytes than Q8_0. */
    build_shape(&w->trial, w->device, "matmul/",
                (case_shape){.matmul = {N_ROWS, N_IN, .products = {{PS_Q8_0, N_OUT}}}});
    placement_create(&w->placement, w->device, &w->trial, false);
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
        const ps_quant *quant = ps_quant_find(type);
        if (!quant || !quant->decode_block || quant->block_values == 1)
            continue;
        take_type(w, type);
        for (size_t i = 0; i < PS_COUNT(paths); i++)
            require(!start->subjects.steps[paths[i]] || matches_twin(w, paths[i]),
                    "a large matmul of %s: its bits differ from the plain kernel's", quant->name);
    }
    first_start_take(w->device, PS_PLAIN);
    placement_destroy(&w->placement);
    trial_destroy(&w->trial);
    free(w);
}
