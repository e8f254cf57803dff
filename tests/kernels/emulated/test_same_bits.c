/* A result of quantised weights has the same bits from every kernel that op.h binds to one order of
 * sums: the GPU's for few rows, its fused ones, and the CPU's with FMA. So has an
 * activation, and therefore a whole expert. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "kernels/check/placement.h"
#include "kernels/check/suite.h"
#include "kernels/cpu/cpu.h"
#include "tests/support/emulated.h"

enum { SHAPES_A_TYPE = 6 };

static ps_device *gpu;
static case_list list = {.filter = "", .is_for_gpu = true};

static int start(void **state)
{
    (void)state;
    gpu = open_emulated_gpu();
    list_matmul_cases(&list);
    list_head_matmul_cases(&list);
    return 0;
}

static int stop(void **state)
{
    (void)state;
    gpu->api->close(gpu);
    return 0;
}

/* For any number of rows. PS_PATHS takes none. */
static void take_only(ps_path path)
{
    gpu->paths = (ps_paths){0};
    if (path < PS_PATHS)
        gpu->paths.steps[path] = UINT16_MAX;
}

static void compare(ps_device *device, trial *t, const void *const *wanted, const char *label,
                    const char *cause)
{
    static placement p;
    const void *results[MAX_BUFFERS];
    placement_create(&p, device, t, false);
    placement_run(&p, t, results, label);
    trial_require_same_bits(t, wanted, results, label, cause);
    placement_destroy(&p);
}

static void compare_cpus(trial *t, const void *const *wanted, const char *label)
{
    static const char *const isas[] = {"avx2", "avx512"};
    for (size_t i = 0; i < PS_COUNT(isas); i++) {
        ps_device *cpu;
        ps_error err;
        if (ps_cpu_open(&cpu, 1, isas[i], &err) != PS_OK) {
            require(i > 0, "%s", err.message); /* the emulator needs AVX2 too */
            continue;
        }
        compare(cpu, t, wanted, label, isas[i]);
        cpu->api->close(cpu);
    }
}

static void compare_kernels(const check_case *item, bool with_matvec, bool with_cpu)
{
    static trial t;
    static placement first;
    const void *wanted[MAX_BUFFERS];
    take_only(PS_PATH_MMA);
    build_trial(&t, gpu, item, 1);
    placement_create(&first, gpu, &t, false);
    placement_run(&first, &t, wanted, item->name);

    take_only(PS_PATH_DP4A);
    compare(gpu, &t, wanted, item->name, "dp4a");
    take_only(PS_PATHS);
    if (with_matvec)
        compare(gpu, &t, wanted, item->name, "the matvec kernel");
    if (with_cpu)
        compare_cpus(&t, wanted, item->name);
    trial_judge(&t, wanted, item->name);
    placement_destroy(&first);
    trial_destroy(&t);
}

static void random_shapes_of_every_type(void **state)
{
    (void)state;
    static const uint32_t most_rows[SHAPES_A_TYPE] = {1, 4, 8, 32, 32, 150};
    ps_random random = {14};
    check_case item = list.cases[0];
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
        const ps_quant *quant = ps_quant_find(type);
        for (size_t i = 0;
             quant && quant->decode_block && ps_is_quantised(type) && i < SHAPES_A_TYPE; i++) {
            const uint32_t n_rows = most_rows[i] - ps_random_below(&random, most_rows[i]) / 2;
            const uint32_t most_blocks = (n_rows > 8 ? 1280 : 4608) / quant->block_values;
            const uint32_t n_in = quant->block_values * (1 + ps_random_below(&random, most_blocks));
            const uint32_t options = ps_random_below(&random, 16);
            const matrix_shape product = {type,
                                          1 + ps_random_below(&random, n_rows > 32 ? 300 : 40),
                                          options & 1, options & 2, .has_scale = options & 8};
            item.shape.matmul =
                (matmul_shape){n_rows, n_in, options & 4 ? X_WILD : X_PLAIN, {product}};
            snprintf(item.name, sizeof item.name, "%s:%u/in=%u/rows=%u", quant->name, product.n_out,
                     n_in, n_rows);
            compare_kernels(&item, n_rows <= PS_MATVEC_ROWS, true);
        }
    }
}

static void tables_of_experts(void **state)
{
    (void)state;
    size_t n_compared = 0;
    for (const check_case *item = list.cases; item < list.cases + list.n_cases; item++) {
        if (strncmp(item->name, "experts/", strlen("experts/")) == 0) {
            compare_kernels(item, true, false);
            n_compared++;
        }
    }
    assert_true(n_compared > 0);
}

/* Quantising these inputs loses nothing, but every sum is rounded as ever. */
static void heads(void **state)
{
    (void)state;
    size_t n_compared = 0;
    for (const check_case *item = list.cases; item < list.cases + list.n_cases; item++) {
        if (strncmp(item->name, "head_matmul/", strlen("head_matmul/")) == 0 &&
            ps_is_quantised(item->shape.head_matmul.type)) {
            compare_kernels(item, true, true);
            n_compared++;
        }
    }
    assert_true(n_compared > 0);
}

/* Within reach of the limits of the clamp, and of where e^x is taken for zero. */
static void activations(void **state)
{
    (void)state;
    static trial t;
    static placement first;
    for (ps_activation function = PS_SILU; function <= PS_CLAMPED_GLU; function++) {
        for (uint32_t reach = 1; reach <= 100; reach *= 10) {
            const void *wanted[MAX_BUFFERS];
            const activate_shape shape = {20000, function, true, (float)reach};
            build_shape(&t, gpu, "activate/", (case_shape){.activate = shape});
            for (size_t i = 0; i < shape.n; i++) /* a NaN's bits are each device's own */
                if (isnan(t.op.activate.x[i] + t.op.activate.up[i]))
                    t.op.activate.x[i] = ((float *)t.op.activate.up)[i] = -0.0F;
            placement_create(&first, gpu, &t, false);
            placement_run(&first, &t, wanted, "activate");
            compare_cpus(&t, wanted, "activate");
            placement_destroy(&first);
            trial_destroy(&t);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_shapes_of_every_type),
        cmocka_unit_test(tables_of_experts),
        cmocka_unit_test(heads),
        cmocka_unit_test(activations),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
