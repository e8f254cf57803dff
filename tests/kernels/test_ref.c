/* What the definitions of different operations must agree on. */
#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "kernels/ref/ref.h"
#include "tests/support/unit.h"

enum { KEY_HEADS = 2, HEADS = 4, SIZE = 16, TAPS = 4, BRANCHES = 9 };
enum { CHANNELS = (2 * KEY_HEADS + HEADS) * SIZE, WIDTH = HEADS * SIZE };
enum { STATE = WIDTH * SIZE + (TAPS - 1) * CHANNELS, NOTE = 2 * CHANNELS /* or less */ };

static void fill(ps_random *random, float *values, size_t n, float low, float high)
{
    for (size_t i = 0; i < n; i++)
        values[i] = low + (high - low) * (float)ps_random_unit(random);
}

/* Notes, and states between rows, are rounded to float32. */
static void require_close(const float *got, const float *wanted, size_t n)
{
    for (size_t i = 0; i < n; i++)
        require(fabsf(got[i] - wanted[i]) < 1e-6F, "[%zu] is %g, not %g", i, got[i], wanted[i]);
}

static void a_kept_path_of_branches_equals_a_run(void **state)
{
    (void)state;
    static const int32_t parents[BRANCHES] = {-1, -1, 1, 0, 2, 2, 5, 4, 6};
    static const uint32_t path[] = {1, 2, 5, 6, 8};
    static float taps[CHANNELS * TAPS], rates[HEADS], biases[HEADS], input[BRANCHES * CHANNELS];
    static float alpha[BRANCHES * HEADS], beta[BRANCHES * HEADS], notes[BRANCHES * NOTE];
    static float states[2 * STATE], branch_out[BRANCHES * WIDTH], run_out[BRANCHES * WIDTH];
    ps_random random = {1};
    fill(&random, taps, PS_COUNT(taps), -1, 1);
    fill(&random, rates, PS_COUNT(rates), -0.5F, -0.1F);
    fill(&random, biases, PS_COUNT(biases), -1, 1);
    fill(&random, input, PS_COUNT(input), -1, 1);
    fill(&random, alpha, PS_COUNT(alpha), -2, 2);
    fill(&random, beta, PS_COUNT(beta), -2, 2);
    fill(&random, states, STATE, -1, 1);
    const ps_delta_view view = {{KEY_HEADS, HEADS, SIZE, .n_taps = TAPS}, states, NULL, notes};
    ps_delta_rows rows = {taps, rates, biases, 1e-6F, BRANCHES, input, alpha, beta, branch_out};

    const ps_delta_tree tree = {.n_rows = BRANCHES};
    ps_ref_delta_branch(&(ps_delta_branch_op){view, rows, &tree, parents, 1, BRANCHES});

    /* The path's rows close up, and run from the first state to the second. */
    const uint32_t depth = PS_COUNT(path);
    for (size_t i = 0; i < depth; i++) {
        const size_t from = path[i];
        memcpy(input + i * CHANNELS, input + from * CHANNELS, CHANNELS * sizeof *input);
        memcpy(alpha + i * HEADS, alpha + from * HEADS, HEADS * sizeof *alpha);
        memcpy(beta + i * HEADS, beta + from * HEADS, HEADS * sizeof *beta);
    }
    rows.out = run_out;
    ps_ref_delta(&(ps_delta_op){view, rows, &(ps_delta_run){0, depth, 0, 1}, 1, depth});
    for (size_t i = 0; i < depth; i++)
        require_close(branch_out + (size_t)path[i] * WIDTH, run_out + i * WIDTH, WIDTH);

    ps_ref_delta_keep(&(ps_delta_keep_op){view, &(ps_delta_path){0, 0, depth}, path, 1});
    require_close(states, states + STATE, STATE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_kept_path_of_branches_equals_a_run)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
