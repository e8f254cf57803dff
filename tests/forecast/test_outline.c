/* Outlines against published models and against the engine's own sizing. */
#include <math.h>

#ifdef EMULATED_MODULE
#endif

#include "base/random.h"
#include "engine/sizing.h"
#include "forecast/outline.h"
#include "kernels/cpu/cpu.h"
#include "tests/model/gguf_bytes.h"
#include "tests/support/unit.h"
#ifdef EMULATED_MODULE
#include "tests/support/emulated.h"
#endif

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
    for (const ps_unit_size *u = outline->units; u < outline->units + outline->n_units; u++) {
        const double n_products = (double)u->n_products;
        sum.bytes += (double)(u->bytes + u->experts.count * u->experts.bytes);
        sum.n_used += n_products + (double)(u->experts.n_used * u->experts.n_products);
        sum.n_unrouted += n_products;
    }
    return sum;
}

/* Billions of parameters. `unrouted` has the output matrix but not the embeddings, and `kv` is the
 * values that one layer stores for a token. */
static const struct {
    const char *name;
    double params, active;
    uint32_t n_layers, width, kv;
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
        const bool is_mixture = published[i].active > 0;
        assert_within(outline.width, published[i].width, is_mixture ? 1.35 : 1.2, name);
        assert_within(add_up(&outline).n_unrouted, published[i].unrouted * 1e9,
                      is_mixture ? 1.5 : 1.05, name);
        /* No size tells of compressed KV, as DeepSeek has. */
        assert_within((double)outline.kept[PS_KEEPS_ALL].kv.n_values / outline.n_layers,
                      published[i].kv, published[i].kv == 576 ? 4 : 2, name);
        ps_outline_free(&outline);

        facts.n_layers = 0;
        assert_ok(ps_outline_from_facts(&outline, &facts, &err));
        assert_within(outline.n_layers, published[i].n_layers, is_mixture ? 1.6 : 1.3, name);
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
    assert_true(outline.mix.bytes[PS_Q4_K] > 0 && strstr(outline.assumptions[0], "--size"));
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
            assert_within(sum.bytes + n_tables * (double)outline.table_bytes, facts.file_bytes,
                          1.002, "bytes");
            assert_within(sum.n_used + n_tables * outline.width * outline.n_vocab,
                          outline.n_active_params, 1.002, "active parameters");
            assert_int_equal(outline.units[outline.n_units - 1].layer, outline.n_layers);

            const ps_sizes sizes = ps_outline_sizes(
                &outline, &(ps_outline_job){i % 5, PS_MODE_AUTO, 2, 512, .max_rows = 64});
            const ps_limits limits = {
                i % 5 ? PS_VRAM : PS_RAM,
                PS_MODE_AUTO,
                {{(uint64_t)1 << 52, "", true}, {(uint64_t)1 << 52, "", true}},
                PS_FILL_BUDGET,
                .ring_depth = 2};
            ps_plan plan;
            assert_ok(ps_plan_make(&plan, &sizes, &limits, &err));
            ps_plan_free(&plan);
        }
        ps_outline_free(&outline);
    }
    assert_true(n_accepted > 350);
}

typedef struct {
    uint32_t width, hidden, n_heads, n_kv_heads, n_vocab;
} widths;

static void put_next(gguf_bytes *b, uint64_t *offset, int layer, const char *role, uint32_t n_in,
                     uint32_t n_out)
{
    char name[64];
    if (layer < 0)
        snprintf(name, sizeof name, "%s.weight", role);
    else
        snprintf(name, sizeof name, "blk.%d.%s.weight", layer, role);
    const ps_type type = n_out == 1 ? PS_F32 : PS_Q8_0;
    put_tensor(b, name, type, n_in, n_out, *offset);
    *offset += ps_round_up(ps_quant_bytes(type, (size_t)n_in * n_out), 32);
}

/* The header of a llama of four layers, under any architecture's name. */
static ps_gguf *llama_header(const char *arch, widths w)
{
    static gguf_bytes b;
    const struct {
        const char *key;
        uint32_t value;
    } keys[] = {
        {"block_count", 4},
        {"context_length", 8192},
        {"embedding_length", w.width},
        {"feed_forward_length", w.hidden},
        {"attention.head_count", w.n_heads},
        {"attention.head_count_kv", w.n_kv_heads},
        {"attention.layer_norm_rms_epsilon", 1},
    };
    put_start(&b);
    put_string_key(&b, "general.architecture", arch);
    for (size_t i = 0; i < PS_COUNT(keys); i++) {
        char key[64];
        snprintf(key, sizeof key, "%s.%s", arch, keys[i].key);
        put_u32_key(&b, key, keys[i].value);
    }
    uint64_t offset = 0;
    const uint32_t n_keys = w.width / w.n_heads * w.n_kv_heads;
    put_next(&b, &offset, -1, "token_embd", w.width, w.n_vocab);
    put_next(&b, &offset, -1, "output_norm", w.width, 1);
    for (int layer = 0; layer < 4; layer++) {
        put_next(&b, &offset, layer, "attn_norm", w.width, 1);
        put_next(&b, &offset, layer, "attn_q", w.width, w.width);
        put_next(&b, &offset, layer, "attn_k", w.width, n_keys);
        put_next(&b, &offset, layer, "attn_v", w.width, n_keys);
        put_next(&b, &offset, layer, "attn_output", w.width, w.width);
        put_next(&b, &offset, layer, "ffn_norm", w.width, 1);
        put_next(&b, &offset, layer, "ffn_gate", w.width, w.hidden);
        put_next(&b, &offset, layer, "ffn_up", w.width, w.hidden);
        put_next(&b, &offset, layer, "ffn_down", w.hidden, w.width);
    }
    FILE *stream = fmemopen(b.bytes, b.length, "rb");
    ps_gguf *gguf;
    ps_error err;
    assert_ok(ps_gguf_parse(&gguf, stream, offset + sizeof b.bytes, "test.gguf", &err));
    fclose(stream);
    return gguf;
}

static void compare_sizes(const ps_sizes *ours, const ps_sizes *engines)
{
    assert_int_equal(ours->tile_rows, engines->tile_rows);
    assert_int_equal(ours->table_bytes, engines->table_bytes);
    assert_int_equal(ps_sizes_kv_bytes(ours), ps_sizes_kv_bytes(engines));
    assert_int_equal(ours->kept[PS_KEEPS_ALL].slot_bytes, engines->kept[PS_KEEPS_ALL].slot_bytes);
    assert_int_equal(ours->kept[PS_KEEPS_ALL].slot_products,
                     engines->kept[PS_KEEPS_ALL].slot_products);
    assert_int_equal(ours->tile_bytes, engines->tile_bytes);
    assert_int_equal(ours->row_bytes, engines->row_bytes);
    for (ps_tier tier = 0; tier < PS_DISK; tier++) {
        assert_int_equal(ours->activation_bytes[tier], engines->activation_bytes[tier]);
        assert_int_equal(ours->activation_bytes_per_row[tier],
                         engines->activation_bytes_per_row[tier]);
        /* The CPU's attention takes a few hundred KiB that the estimate leaves out. */
        const double error =
            (double)ours->workspace_bytes[tier] - (double)engines->workspace_bytes[tier];
        if (tier == PS_VRAM || fabs(error) > 480 * PS_KIB)
            assert_within(ours->workspace_bytes[tier], engines->workspace_bytes[tier], 1.04,
                          "workspace");
    }
    assert_int_equal(ours->n_units, engines->n_units);
    for (uint32_t i = 0; i < ours->n_units; i++) {
        const ps_unit_size *a = &ours->units[i], *b = &engines->units[i];
        assert_true(a->layer == b->layer && a->lane == b->lane && a->keeps == b->keeps);
        assert_within(a->bytes, b->bytes, 1.03, "a unit's bytes");
        assert_within(a->span, b->span, 1.03, "a unit's span");
        assert_within(a->n_products, b->n_products, 1.03, "a unit's products");
    }
}

/* Under another name the same tensors take the way of architectures that penstock cannot run. */
static void compare_with_engine(ps_device *gpu)
{
    static const widths models[] = {
        {2048, 8192, 32, 8, 128256},
        {4096, 14336, 32, 8, 128256},
        {5120, 27648, 40, 8, 152064},
        {8192, 28672, 64, 8, 32000},
    };
    static const uint32_t rows[] = {1, 8, 32, 33, 512, 4096};
    ps_error err;
    ps_device *cpu;
    assert_ok(ps_cpu_open(&cpu, 2, NULL, &err));
    ps_random random = {2};
    for (size_t i = 0; i < 2 * PS_COUNT(models); i++) {
        ps_gguf *known = llama_header("llama", models[i / 2]);
        ps_gguf *gguf = llama_header(i % 2 ? "alpaca" : "llama", models[i / 2]);
        ps_model *model;
        ps_outline outline;
        assert_ok(ps_model_create(&model, known, &err));
        assert_ok(ps_outline_from_gguf(&outline, gguf, &err));
        assert_true(i % 2 ? strstr(outline.why_not, "it has the architecture 'alpaca'") != NULL
                          : !outline.why_not[0]);
        assert_true(outline.n_params == (double)model->n_params &&
                    outline.n_active_params == outline.n_params);
        assert_memory_equal(&outline.mix, &model->mix, sizeof outline.mix);

        for (int trial = 0; trial < 40; trial++) {
            const ps_outline_job job = {
                gpu != NULL,
                ps_random_below(&random, PS_MODES),
                1 + ps_random_below(&random, 4),
                1 + ps_random_below(&random, 9000),
                rows[ps_random_below(&random, PS_COUNT(rows))],
                trial % 4 ? 0 : 64,
                .kv_types = {trial % 3 ? PS_F16 : PS_Q8_0, trial % 5 ? PS_F16 : PS_Q8_0}};
            const ps_sizing_request request = {
                model,
                gpu ? gpu : cpu,
                gpu && job.mode != PS_MODE_STREAM ? cpu : NULL,
                job.mode,
                {job.n_sequences, job.context, job.max_rows, job.n_sequences,
                 .tile_rows = job.tile_rows,
                 .kept_pages = job.n_sequences * ps_pages_for(job.context),
                 .kv_types = job.kv_types},
                gguf->memory_bytes};
            ps_sizing *sizing;
            assert_ok(ps_sizing_create(&sizing, &request, &err));
            const ps_sizes sizes = ps_outline_sizes(&outline, &job);
            compare_sizes(&sizes, &sizing->sizes);
            free(sizing);
        }
        ps_outline_free(&outline);
        ps_model_destroy(model);
        ps_gguf_close(gguf);
        ps_gguf_close(known);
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
