/* From timings to rates, on a device whose clock follows known ones; and from rates to a model's.
 */
#include "tests/support/unit.h"

#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "kernels/cpu/cpu.h"
#include "tools/probe/kernels.h"

enum { POOL_BYTES = 24 << 20 };

static const ps_probe_scale scale = {
    .layer = {4096, 14336, .n_heads = 32, .n_kv_heads = 8, .head_size = 128, .n_slots = 128},
    .max_rows = 8,
    .least_parts = 1,
    .n_rounds = 3,
    .sample_seconds = 0.02,
};

static void expect_near(double found, double wanted, double share)
{
    require(fabs(found / wanted - 1) <= share, "found %g, wanted %g", found, wanted);
}

static ps_kernel_rates draw_rates(ps_random *random)
{
    ps_kernel_rates rates = {.attention_rate = 1e10 * (1 + ps_random_unit(random)),
                             .unit_seconds = 1e-4 * (1 + ps_random_unit(random))};
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++)
        if (ps_microbench_can_time(type))
            rates.types[type] = (ps_type_rates){2e10 * (1 + 4 * ps_random_unit(random)),
                                                2e10 * (1 + ps_random_unit(random))};
    return rates;
}

/* Its operations only move its clock, by what the cost model says of them. */
static struct {
    ps_kernel_rates rates;
    double now, slowdown;
} model;

static double op_seconds(const ps_op *op)
{
    if (op->kind == PS_OP_ATTEND) {
        const ps_kv_view *kv = &op->attend.kv;
        ps_pass_load load = {kv->n_rows, .n_sequences = 1};
        for (uint32_t row = 0; row < kv->n_rows; row++)
            load.mean_slots += (double)kv->rows[row].n_trunk / kv->n_rows;
        const ps_kv_size kept = {.slot_bytes = 4UL * kv->n_kv_heads * kv->head_size,
                                 .slot_macs = 2UL * kv->n_heads * kv->head_size};
        const ps_processor processor = {model.rates.types[PS_BANDWIDTH_TYPE].memory_rate,
                                        .attention_rate = model.rates.attention_rate};
        return ps_cost_attention_seconds(&processor, &kept, load);
    }
    double seconds = op->kind == PS_OP_NORM ? model.rates.unit_seconds : 0;
    for (uint32_t i = 0; op->kind == PS_OP_MATMUL && i < op->matmul.n_matmuls; i++) {
        const ps_matmul *product = &op->matmul.matmuls[i];
        const ps_type_rates rates = model.rates.types[product->type];
        const uint64_t n = (uint64_t)product->n_out * op->matmul.n_in;
        const ps_unit_size unit = {ps_quant_bytes(product->type, n), .n_macs = n};
        seconds += ps_cost_unit_seconds(
            &(ps_processor){rates.memory_rate, .matmul_rate = rates.matmul_rate}, &unit,
            op->matmul.n_rows, op->matmul.n_rows);
    }
    return seconds;
}

static ps_status model_run(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)err;
    model.now += model.slowdown * op_seconds(op);
    return PS_OK;
}

static ps_status model_seconds(ps_event *from, ps_event *to, double *seconds, ps_error *err)
{
    (void)from, (void)to, (void)err;
    *seconds = model.now;
    model.now = 0;
    return PS_OK;
}

static ps_microbench open_microbench(void)
{
    ps_device *cpu;
    void *pool;
    ps_microbench bench;
    ps_error err;
    assert_ok(ps_cpu_open(&cpu, 1, NULL, &err));
    assert_ok(cpu->api->memory_alloc(cpu, &pool, POOL_BYTES, &err));
    assert_ok(ps_microbench_open(&bench, cpu, &scale, pool, POOL_BYTES, NULL, &err));
    return bench;
}

static void close_microbench(ps_microbench *bench)
{
    ps_microbench_close(bench);
    bench->device->api->memory_free(bench->device, bench->pool);
    bench->device->api->close(bench->device);
}

static void known_rates_are_recovered_despite_a_slow_round(void **state)
{
    (void)state;
    ps_microbench bench = open_microbench();
    static ps_device_api api;
    api = *bench.device->api;
    api.run = model_run;
    api.event_seconds = model_seconds;
    bench.device->api = &api;

    ps_random random = {1};
    for (uint32_t trial = 0; trial < 20; trial++) {
        static ps_kernel_timings timings;
        ps_error err;
        model.rates = draw_rates(&random);
        model.slowdown = 1;
        assert_ok(ps_kernels_warm_up(&timings, &bench, NULL, &err));
        for (uint32_t round = 0; round < scale.n_rounds; round++) {
            model.slowdown = round == trial % scale.n_rounds ? 5 : 1;
            assert_ok(ps_kernels_time(&timings, &bench, round, &err));
        }
        ps_kernel_rates found = {0};
        ps_kernels_fit(&found, &timings, &bench);
        /* The emptiest FFN has 50 KB of weights, whose 2.5 µs at most count as the unit's. */
        expect_near(found.unit_seconds, model.rates.unit_seconds, 0.03);
        expect_near(found.attention_rate, model.rates.attention_rate, 0.01);
        for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
            if (!ps_microbench_can_time(type))
                continue;
            expect_near(found.types[type].memory_rate, model.rates.types[type].memory_rate, 0.015);
            expect_near(found.types[type].matmul_rate, model.rates.types[type].matmul_rate, 0.01);
        }
    }
    close_microbench(&bench);
}

static void expect_ordinary(const float *values, size_t count, const char *what)
{
    size_t n_normal = 0;
    for (size_t i = 0; i < count; i++) {
        require(isnormal(values[i]) || values[i] == 0, "%s: %g", what, values[i]);
        n_normal += values[i] != 0;
    }
    require(n_normal > count / 2, "%s: mostly zeros", what);
}

/* Processors slow down on subnormal numbers, and draw less power on zeros. */
static void the_arithmetic_is_on_ordinary_numbers(void **state)
{
    (void)state;
    ps_microbench bench = open_microbench();
    double seconds;
    ps_error err;
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
        if (!ps_microbench_can_time(type))
            continue;
        const char *name = ps_quant_find(type)->name;
        static float weights[4096];
        ps_quant_decode(type, weights, bench.pool + (size_t)4 * type, PS_COUNT(weights));
        expect_ordinary(weights, PS_COUNT(weights), name);
        assert_ok(ps_microbench_time_ffns(&bench, (ps_ffn_sample){type, 1, 1, 2}, &seconds, &err));
        expect_ordinary(bench.gate, scale.layer.n_ff / PS_FFN_PARTS, name);
        expect_ordinary(bench.out, scale.layer.n_embd / PS_FFN_PARTS, name);
    }
    assert_ok(ps_microbench_time_attention(&bench, &seconds, &err));
    expect_ordinary(bench.out, (size_t)bench.n_rows * scale.layer.n_embd, "attention");
    close_microbench(&bench);
}

static void a_blend_takes_as_long_as_its_parts(void **state)
{
    (void)state;
    ps_random random = {2};
    for (int trial = 0; trial < 100; trial++) {
        const ps_figures figures = {.processors[PS_CPU] = draw_rates(&random)};
        ps_type_mix mix = {0};
        double bytes = 0, weights = 0, reading = 0, multiplying = 0;
        for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
            if (!ps_microbench_can_time(type) || (bytes > 0 && ps_random_below(&random, 2)))
                continue;
            const size_t n = (size_t)256 * (1 + ps_random_below(&random, 1 << 28));
            mix.bytes[type] = ps_quant_bytes(type, n);
            bytes += (double)mix.bytes[type];
            weights += (double)n;
            reading += (double)mix.bytes[type] / figures.processors[PS_CPU].types[type].memory_rate;
            multiplying += (double)n / figures.processors[PS_CPU].types[type].matmul_rate;
        }
        const ps_profile profile = ps_figures_blend(&figures, &mix);
        expect_near(bytes / profile.processors[PS_CPU].memory_rate, reading, 1e-12);
        expect_near(weights / profile.processors[PS_CPU].matmul_rate, multiplying, 1e-12);
        assert_memory_equal(&profile.processors[PS_GPU], &(ps_processor){0}, sizeof(ps_processor));
    }
}

static void a_type_that_is_not_timed_takes_its_neighbour(void **state)
{
    (void)state;
    enum { Q8_K = 15, Q4_0_4X4 = 31, TQ1_0 = 34, Q4_K_R4 = 212 };
    static const uint32_t pairs[][2] = {
        {Q4_K_R4, PS_Q4_K},    {Q4_0_4X4, PS_Q4_0}, {TQ1_0, PS_IQ1_M},
        {PS_MXFP4, PS_IQ4_XS}, {Q8_K, PS_Q8_0},
    };
    const ps_figures figures = {.processors[PS_CPU] = draw_rates(&(ps_random){3})};
    const ps_type_rates *types = figures.processors[PS_CPU].types;
    for (size_t i = 0; i < PS_COUNT(pairs); i++) {
        ps_type_mix mix = {0};
        mix.bytes[pairs[i][0]] = PS_GIB;
        const ps_processor found = ps_figures_blend(&figures, &mix).processors[PS_CPU];
        expect_near(found.memory_rate, types[pairs[i][1]].memory_rate, 1e-12);
        expect_near(found.matmul_rate, types[pairs[i][1]].matmul_rate, 1e-12);
    }
    expect_near(ps_figures_blend(&figures, &(ps_type_mix){0}).processors[PS_CPU].memory_rate,
                types[PS_Q4_K].memory_rate, 1e-12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_rates_are_recovered_despite_a_slow_round),
        cmocka_unit_test(the_arithmetic_is_on_ordinary_numbers),
        cmocka_unit_test(a_blend_takes_as_long_as_its_parts),
        cmocka_unit_test(a_type_that_is_not_timed_takes_its_neighbour),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
