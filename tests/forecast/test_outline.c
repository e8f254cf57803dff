/* Outlines against published models and against the engine's own sizing. */
#include <math.h>

#include "base/random.h"
#include "kernels/cpu/cpu.h"
#include "tests/forecast/headers.h"
#include "tests/support/unit.h"
#include "tools/forecast/scenario.h"
#ifdef EMULATED_MODULE
#include "tests/support/emulated.h"
#endif

static const ps_card any_card;

#define assert_within(actual, expected, factor, name)                                              \
    require((double)(actual) <= (double)(expected) * (factor) &&                                   \
                (double)(expected) <= (double)(actual) * (factor),                                 \
            "%s: %g against %g", name, (double)(actual), (double)(expected))

/* Of all units: bytes, and the products of one row. */
typedef struct {
    double bytes, n_used, n_unrouted;
} totals;

static totals add_up(const ps_outline *outline)
{
    totals sum = {0};
    for (const ps_unit_size *u = outline->footprint.units;
         u < outline->footprint.units + outline->footprint.n_units; u++) {
        const double n_macs = (double)u->n_macs;
        sum.bytes += (double)(u->bytes + u->experts.count * u->experts.bytes);
        sum.n_used += n_macs + (double)(u->experts.n_used * u->experts.n_macs);
        sum.n_unrouted += n_macs;
    }
    return sum;
}

/* Billions of parameters. `unrouted` has the output matrix but not the embeddings, and `kv` is the
 * values that one layer stores for a token. */
static const struct {
    const char *name;
    double params, active;
    uint32_t n_layers, n_embd, kv;
    double unrouted;
} published[] = {
    {"Llama-3.2-1B", 1.236, 0, 16, 2048, 1024, 1.236},
    {"Llama-3.1-8B", 8.03, 0, 32, 4096, 2048, 7.50},
    {"Gemma-3-12B", 11.77, 0, 48, 3840, 4096, 11.77},
    {"Qwen2.5-14B", 14.77, 0, 48, 5120, 2048, 13.99},
    {"Qwen2.5-32B", 32.76, 0, 64, 5120, 2048, 31.98},
    {"Llama-3.1-70B", 70.55, 0, 80, 8192, 2048, 69.50},
    {"Falcon-180B", 179.5, 0, 80, 14848, 1024, 178.6},
    {"Qwen3-30B-A3B", 30.53, 3.3, 48, 2048, 1024, 1.23},
    {"Qwen3-235B-A22B", 235.09, 22, 94, 4096, 1024, 7.37},
    {"DeepSeek-V3", 671, 37, 61, 7168, 576, 16.2},
    {"Mixtral-8x7B", 46.7, 12.9, 32, 4096, 2048, 1.47},
    {"Mixtral-8x22B", 140.6, 39.2, 56, 6144, 2048, 5.13},
};

static void test_rules_fit_published_models(void **state)
{
    (void)state;
    for (size_t i = 0; i < PS_COUNT(published); i++) {
        const char *name = published[i].name;
        ps_outline_facts facts = {0, published[i].params * 1e9, published[i].active * 1e9,
                                  published[i].n_layers};
        ps_outline outline;
        ps_error err;
        assert_ok(ps_outline_from_facts(&outline, &facts, &err));
        const bool is_moe = published[i].active > 0;
        assert_within(outline.shape.n_embd, published[i].n_embd, is_moe ? 1.35 : 1.2, name);
        assert_within(add_up(&outline).n_unrouted, published[i].unrouted * 1e9, is_moe ? 1.5 : 1.05,
                      name);
        /* No size tells of compressed KV, as DeepSeek has. */
        assert_within(2 * outline.shape.caches[PS_CACHE_FULL].n_keys, published[i].kv,
                      published[i].kv == 576 ? 4 : 2, name);
        ps_outline_free(&outline);

        facts.n_layers = 0;
        assert_ok(ps_outline_from_facts(&outline, &facts, &err));
        assert_within(outline.shape.n_layers, published[i].n_layers, is_moe ? 1.6 : 1.3, name);
        ps_outline_free(&outline);
    }
}

static void test_either_size_gives_the_other(void **state)
{
    (void)state;
    ps_outline outline;
    ps_error err;
    const double bytes = 39.59 * 0x1p30, params = 70.55e9; /* Llama 70B in Q4_K_M */
    assert_ok(ps_outline_from_facts(&outline, &(ps_outline_facts){.n_params = params}, &err));
    assert_within(outline.file_bytes, bytes, 1.02, "bytes");
    assert_true(outline.mix.bytes[PS_Q4_K] > 0 && strstr(outline.assumed.texts[0], "--size"));
    ps_outline_free(&outline);
    assert_ok(
        ps_outline_from_facts(&outline, &(ps_outline_facts){.file_bytes = (uint64_t)bytes}, &err));
    assert_within(outline.n_params, params, 1.02, "parameters");
    ps_outline_free(&outline);
}

static void test_senseless_facts(void **state)
{
    (void)state;
    static const struct {
        ps_outline_facts facts;
        const char *words;
    } cases[] = {
        {{40, 0, 0, 0}, "--size 40G"},
        {{0, 0, 3e9, 48}, "give --size, --params or both"},
        {{200 * PS_GIB, 8e9, 0, 0}, "215 bits a weight"},
        {{PS_GIB, 70e9, 0, 0}, "0.123 bits a weight"},
        {{0, 8e9, 9e9, 0}, "more than the 8 billion"},
        {{PS_GIB, 0, 9e9, 0}, "give --params too"},
        {{0, -8e9, 0, 0}, "--params is in billions"},
        {{0, NAN, 0, 0}, "--params is in billions"},
        {{0, 7e18, 0, 0}, "--params is in billions"},
        {{0, 8e9, -1e9, 0}, "--active-params is in billions"},
        {{0, 671e9, 37e6, 0}, "under a thousandth"},
        {{(uint64_t)1 << 60, 0, 0, 0}, "no model is so large"},
        {{0, 8e9, 0, 5000}, "at most 4096"},
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        ps_outline outline;
        ps_error err;
        assert_fails(ps_outline_from_facts(&outline, &cases[i].facts, &err), PS_USAGE,
                     cases[i].words);
        ps_outline_free(&outline);
    }
}

static void test_any_facts_add_up(void **state)
{
    (void)state;
    ps_random random = {1};
    int n_accepted = 0;
    for (int i = 0; i < 500; i++) {
        const double params = pow(10, 6 + 8 * ps_random_unit(&random));
        const ps_outline_facts facts = {(uint64_t)(params * pow(32, ps_random_unit(&random)) / 8),
                                        params,
                                        i % 2 ? params / pow(100, ps_random_unit(&random)) : 0,
                                        i % 3 ? 1 + ps_random_below(&random, 200) : 0};
        ps_outline outline;
        ps_error err;
        if (ps_outline_from_facts(&outline, &facts, &err) == PS_OK) {
            n_accepted++;
            const totals sum = add_up(&outline);
            const double n_tables = params < 5e9 ? 0 : 1; /* beside the output matrix */
            assert_within(sum.bytes + n_tables * (double)outline.footprint.table_bytes,
                          facts.file_bytes, 1.002, "bytes");
            assert_within(sum.n_used + n_tables * outline.shape.n_embd * outline.shape.n_vocab,
                          outline.n_active_params, 1.002, "active parameters");
            assert_int_equal(outline.footprint.units[outline.footprint.n_units - 1].layer,
                             outline.shape.n_layers);

            const ps_budget ample = {(uint64_t)1 << 52, "", true};
            const ps_scenario scenario = {
                &outline,
                {i % 5 ? &any_card : NULL, .n_cores = 2, .budgets = {ample, ample}},
                .work = {32, .n_sequences = 2, .context = 512}};
            ps_scenario_policy described;
            ps_scenario_policy_init(&described, &scenario, PS_BY_AUTO);
            ps_decision decision = {0};
            assert_ok(ps_decide(&decision, &described.policy, &err));
            ps_decision_free(&decision);
        }
        ps_outline_free(&outline);
    }
    assert_true(n_accepted > 350);
}

/* Where penstock runs the model, they are the same sizes. Otherwise ours are an estimate. */
static void compare_sizes(const ps_sizes *ours, const ps_sizes *engines, bool is_estimate)
{
    assert_int_equal(ours->ubatch_rows, engines->ubatch_rows);
    assert_int_equal(ours->table_bytes, engines->table_bytes);
    assert_int_equal(ps_sizes_kv_bytes(ours), ps_sizes_kv_bytes(engines));
    assert_int_equal(ours->n_state_slots, engines->n_state_slots);
    assert_int_equal(ours->n_branches, engines->n_branches);
    assert_int_equal(ours->keeps_output, engines->keeps_output);
    assert_int_equal(ours->min_rows, engines->min_rows);
    assert_int_equal(ours->ubatch_bytes, engines->ubatch_bytes);
    assert_int_equal(ours->row_bytes, engines->row_bytes);
    for (ps_tier tier = 0; tier < PS_MEMORY_TIERS; tier++) {
        assert_int_equal(ours->activation_bytes[tier], engines->activation_bytes[tier]);
        assert_int_equal(ours->activation_bytes_per_row[tier],
                         engines->activation_bytes_per_row[tier]);
        assert_within(ours->workspace_bytes[tier], engines->workspace_bytes[tier],
                      is_estimate ? 1.04 : 1, "workspace");
    }
    assert_int_equal(ours->n_units, engines->n_units);
    for (uint32_t i = 0; i < ours->n_units; i++) {
        const ps_unit_size *a = &ours->units[i], *b = &engines->units[i];
        assert_true(a->layer == b->layer && a->lane == b->lane &&
                    ps_unit_kv_size(ours, i)->kind == ps_unit_kv_size(engines, i)->kind);
        assert_int_equal(ps_unit_kv_size(ours, i)->slot_bytes,
                         ps_unit_kv_size(engines, i)->slot_bytes);
        assert_int_equal(ps_unit_kv_size(ours, i)->slot_macs,
                         ps_unit_kv_size(engines, i)->slot_macs);
        assert_within(a->bytes, b->bytes, 1.03, "a unit's bytes");
        assert_within(a->span, b->span, 1.03, "a unit's span");
        assert_within(a->n_macs, b->n_macs, 1.03, "a unit's products");
    }
}

/* The outline on described devices, against the model itself on real ones. */
static void compare_job(const ps_outline *outline, const ps_model *model, ps_random *random,
                        int trial, ps_device *gpu, ps_device *cpu)
{
    static const uint32_t rows[] = {1, 8, 16, 17, 32, 33, 512, 4096}, nodes[] = {0, 0, 3, 32, 256};
    ps_scenario scenario = {
        outline, {gpu ? &any_card : NULL, .n_cores = 2}, .draft.outline = outline->own_draft};
    ps_work *work = &scenario.work;
    const ps_mode mode = ps_random_below(random, PS_MODES);
    work->n_sequences = 1 + ps_random_below(random, 4);
    work->context = 1 + ps_random_below(random, 9000);
    work->ubatch_rows = trial % 4 ? 0 : 64;
    work->kv_types = (ps_kv_types){trial % 3 ? PS_F16 : PS_Q8_0, trial % 5 ? PS_F16 : PS_Q8_0};
    ps_scenario_policy described;
    ps_scenario_policy_init(&described, &scenario, (ps_strategy)mode);
    ps_workload workload = described.policy.workload;
    workload.rows = rows[ps_random_below(random, PS_COUNT(rows))];
    const uint32_t n_nodes = nodes[ps_random_below(random, PS_COUNT(nodes))];
    if (n_nodes)
        workload = ps_drafting_workload(workload, n_nodes, n_nodes > PS_FEW_NODES);

    ps_error err;
    ps_footprint footprint, draft = {0};
    assert_ok(ps_footprint_create(&footprint, model, &err));
    if (model->own_draft)
        assert_ok(ps_footprint_create(&draft, model->own_draft, &err));
    ps_policy real = described.policy;
    real.model = &footprint;
    real.draft = model->own_draft ? &draft : NULL;
    real.devices[PS_GPU] = gpu;
    real.devices[PS_CPU] = cpu;
    ps_decision ours = {0}, engines = {0};
    assert_ok(ps_decision_size(&ours, &described.policy, workload, &err));
    assert_ok(ps_decision_size(&engines, &real, workload, &err));
    compare_sizes(&ours.sizing.sizes, &engines.sizing.sizes, outline->why_not[0]);
    assert_int_equal(ours.has_draft, model->own_draft && n_nodes);
    if (ours.has_draft)
        compare_sizes(&ours.draft_sizing.sizes, &engines.draft_sizing.sizes, false);
    ps_decision_free(&ours);
    ps_decision_free(&engines);
    free(footprint.units);
    free(draft.units);
}

/* Under another name the same tensors take the way of architectures that penstock cannot run. */
static void compare_model(widths w, const char *name, ps_device *gpu, ps_device *cpu)
{
    const bool is_known = strcmp(name, w.arch) == 0;
    ps_gguf *known = header_of(w);
    w.arch = name;
    ps_gguf *gguf = header_of(w);
    ps_model *model;
    ps_outline outline;
    ps_error err;
    assert_ok(ps_model_create(&model, known, &err));
    assert_ok(ps_outline_from_gguf(&outline, gguf, &err));
    assert_true(is_known ? !outline.why_not[0]
                         : strstr(outline.why_not, "it has the architecture 'alpaca'") != NULL);
    assert_true(outline.n_params == (double)model->n_params);
    assert_within(outline.n_active_params, add_up(&outline).n_used, 1.002, "active parameters");
    assert_memory_equal(&outline.mix, &model->mix, sizeof outline.mix);

    ps_random random = {w.n_embd + is_known};
    for (int trial = 0; trial < 80; trial++)
        compare_job(&outline, model, &random, trial, gpu, cpu);
    ps_outline_free(&outline);
    ps_model_destroy(model);
    ps_gguf_close(gguf);
    ps_gguf_close(known);
}

static void compare_with_engine(ps_device *gpu)
{
    static const widths models[] = {
        {"llama", 2048, 8192, 32, 8, 64, .n_vocab = 128256},
        {"llama", 4096, 14336, 32, 8, 128, .n_vocab = 128256},
        {"llama", 5120, 27648, 40, 8, 128, .n_vocab = 152064},
        {"llama", 8192, 28672, 64, 8, 128, .n_vocab = 32000},
        {"qwen35", 5120, 17408, 24, 4, 256, 248320, .n_delta_heads = 48},
        {"qwen35moe", 2048, 512, 16, 2, 256, 248320, 256, 8, 512, .n_delta_heads = 32},
        {"gpt-oss", 2880, 2880, 64, 8, 64, 201088, 32, 4, .window = 128},
    };
    ps_error err;
    ps_device *cpu;
    assert_ok(ps_cpu_open(&cpu, 2, NULL, &err));
    for (const widths *w = models; w < models + PS_COUNT(models); w++) {
        compare_model(*w, w->arch, gpu, cpu);
        if (strcmp(w->arch, "llama") == 0)
            compare_model(*w, "alpaca", gpu, cpu);
    }
    cpu->api->close(cpu);
}

static void test_sizes_are_the_engines_on_the_cpu(void **state)
{
    (void)state;
    compare_with_engine(NULL);
}

static void test_sizes_are_the_engines_on_a_gpu(void **state)
{
    (void)state;
#ifdef EMULATED_MODULE
    ps_device *gpu = open_emulated_gpu();
    compare_with_engine(gpu);
    gpu->api->close(gpu);
#else
    skip();
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rules_fit_published_models),
        cmocka_unit_test(test_either_size_gives_the_other),
        cmocka_unit_test(test_senseless_facts),
        cmocka_unit_test(test_any_facts_add_up),
        cmocka_unit_test(test_sizes_are_the_engines_on_the_cpu),
        cmocka_unit_test(test_sizes_are_the_engines_on_a_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
