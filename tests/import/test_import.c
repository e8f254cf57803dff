/* What the command line cannot show: failure at every step, and damage at every byte. */
#include "tests/support/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "base/infile.h"
#include "base/json.h"
#include "base/random.h"
#include "base/size.h"
#include "model/gguf/gguf.h"
#include "tools/import/import.h"
#include "tools/import/tensors.h"

#define OUT "out.gguf"

static const char config[] = "{\"model_type\": \"falcon\", \"hidden_size\": 2, \"n_head\": 1,"
                             " \"n_layer\": 1, \"vocab_size\": 4}";
static const char tokenizer[] =
    "{\"pre_tokenizer\": {\"type\": \"ByteLevel\"}, \"added_tokens\": [{\"id\": 3, \"content\": "
    "\"\\\"NaN\"}], \"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2}, \"merges\": [[\"a\", "
    "\"b\"], \"b a\"]}}";
/* Two pieces, then BPE with byte fallback, then no dummy prefix. */
static const char proto[] = "\x0A\x08\x0A\x01x\x15\x01\x01\x80\xBF\x0A\x05\x0A\x01y\x18\x03"
                            "\x12\x05\x18\x02\x98\x02\x01\x1A\x02\x18\x00";

static void write_file(const char *name, const void *data, size_t bytes)
{
    FILE *file = fopen(name, "w");
    require(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0, "%s", name);
}

static void write_weights(void)
{
    static const struct {
        const char *name;
        int n_rows, n_columns;
    } tensors[] = {
        {"word_embeddings.weight", 4, 2},
        {"h.0.input_layernorm.weight", 2, 0},
        {"h.0.input_layernorm.bias", 2, 0},
        {"h.0.self_attention.query_key_value.weight", 6, 2},
        {"h.0.self_attention.dense.weight", 2, 2},
        {"h.0.mlp.dense_h_to_4h.weight", 8, 2},
        {"h.0.mlp.dense_4h_to_h.weight", 2, 8},
        {"ln_f.weight", 2, 0},
        {"ln_f.bias", 2, 0},
    };
    json_t *header = json_object();
    int end = 0;
    for (size_t i = 0; i < PS_COUNT(tensors); i++) {
        const int start = end, n_rows = tensors[i].n_rows, n_columns = tensors[i].n_columns;
        end += 2 * n_rows * PS_MAX(n_columns, 1);
        json_t *shape = json_pack(n_columns ? "[ii]" : "[i]", n_rows, n_columns);
        json_object_set_new(
            header, tensors[i].name,
            json_pack("{sssos[ii]}", "dtype", "F16", "shape", shape, "data_offsets", start, end));
    }
    char file[2048] = {0};
    const uint64_t length = json_dumpb(header, file + 8, sizeof file - 8, JSON_COMPACT);
    json_decref(header);
    memcpy(file, &length, 8);
    write_file("model.safetensors", file, 8 + length + (size_t)end);
}

/* Each test runs inside a checkpoint of its own. Memory-backed, because imports call fsync. */
static int enter(void **state)
{
    char *folder = strdup("/dev/shm/penstock-import-XXXXXX");
    *state = folder;
    require(folder && mkdtemp(folder) && chdir(folder) == 0, "no scratch folder");
    write_file("config.json", config, strlen(config));
    write_file("tokenizer.json", tokenizer, strlen(tokenizer));
    write_weights();
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info, (void)kind, (void)where;
    return remove(path);
}

static int leave(void **state)
{
    const int failed = nftw(*state, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return failed;
}

static void assert_nothing_written(void)
{
    assert_false(ps_infile_exists(".", OUT));
    assert_false(ps_infile_exists(".", OUT ".penstock-partial"));
}

static void assert_whole(void)
{
    ps_error err;
    ps_gguf *gguf;
    assert_ok(ps_gguf_open(&gguf, OUT, &err));
    assert_int_equal(gguf->n_tensors, 9);
    ps_gguf_close(gguf);
    assert_int_equal(unlink(OUT), 0);
}

static bool count_down(void *context, const ps_progress *progress)
{
    assert_true(progress->done <= progress->total);
    assert_false(ps_infile_exists(".", OUT));
    return --*(int *)context != 0;
}

static void test_interruption_at_every_step(void **state)
{
    (void)state;
    ps_error err;
    for (int nth = 1;; nth++) {
        int left = nth;
        const ps_monitor monitor = {.progress = count_down, .context = &left};
        const ps_status status =
            ps_import(&(char *){NULL}, ".", PS_IMPORT_PLAIN, OUT, &monitor, &err);
        assert_int_equal(status, left == 0 ? PS_INTERRUPTED : PS_OK);
        if (status == PS_OK) {
            assert_true(nth > 9);
            break;
        }
        assert_nothing_written();
    }
    assert_whole();
}

static bool shorten_weights(void *context, const ps_progress *progress)
{
    (void)context, (void)progress;
    return truncate("model.safetensors", 100) == 0;
}

static void test_weights_shortened_in_mid_import(void **state)
{
    (void)state;
    ps_error err;
    const ps_monitor monitor = {.progress = shorten_weights};
    assert_fails(ps_import(&(char *){NULL}, ".", PS_IMPORT_PLAIN, OUT, &monitor, &err),
                 PS_BAD_INPUT, "truncated while");
    assert_nothing_written();
}

static void test_config_alone(void **state)
{
    (void)state;
    ps_error err;
    assert_ok(ps_import_check_config("config.json", &err));
    static const char bert[] = "{\"model_type\": \"bert\"}";
    write_file("config.json", bert, strlen(bert));
    assert_fails(ps_import_check_config("config.json", &err), PS_UNSUPPORTED, "architecture bert");
}

static void check_importable(const ps_arch *arch)
{
    const ps_import_config sizes = {.arch = arch,
                                    .n_embd = 8,
                                    .n_ff = 16,
                                    .n_heads = 2,
                                    .n_kv_heads = 1,
                                    .head_size = 4,
                                    .n_vocab = 32};
    for (ps_role role = 0; role < PS_ROLES; role++) {
        if (!arch->required[role])
            continue;
        require(arch->hf.names[role] || ps_roles[role].hf_name,
                "%s has no transformers name for %s", arch->name, ps_roles[role].name);
        const ps_import_tensor tensor = ps_import_describe(&sizes, role, 0, false);
        require(tensor.n_rows && tensor.n_columns, "import cannot size %s of %s", tensor.name,
                arch->name);
    }
}

/* Mistakes in a new row that the compiler cannot see. */
static void test_table_of_architectures(void **state)
{
    (void)state;
    for (const ps_arch *arch = ps_archs; arch->name; arch++) {
        const ps_hf_arch *hf = &arch->hf;
        require(!hf->types[PS_COUNT(hf->types) - 1].model_type &&
                    !hf->switches[PS_COUNT(hf->switches) - 1].key,
                "a list of %s has no room for its end", arch->name);
        const ps_arch *found = NULL;
        ps_error err;
        const bool is_found = ps_arch_find(&found, arch->name, "", &err) == PS_OK;
        require(is_found ? found == arch : !ps_arch_runs(arch), "%s has two rows", arch->name);
        for (const ps_hf_type *type = hf->types, *first; type->model_type; type++) {
            require(ps_arch_find_hf(&first, type->model_type, NULL) && first == type,
                    "%s has two rows", type->model_type);
            if (type->class_name)
                check_importable(arch);
        }
    }
}

static void damage(char *data, size_t length, ps_random *random)
{
    static const char likely[] = "{}[],:\"\\ 0129-.e\x80\xFF";
    data[ps_random_below(random, (uint32_t)length)] =
        likely[ps_random_below(random, sizeof likely - 1)];
}

static void import_damaged(const char *name)
{
    ps_error err;
    char *sound, damaged[2048];
    size_t length;
    assert_ok(ps_infile_load(&sound, &length, name, &err));
    ps_random random = {1};
    int n_accepted = 0;
    for (int round = 0; round < 1000; round++) {
        damage(memcpy(damaged, sound, length), length, &random);
        write_file(name, damaged, round % 8 ? length : ps_random_below(&random, (uint32_t)length));
        if (ps_import(&(char *){NULL}, ".", PS_IMPORT_PLAIN, OUT, NULL, &err) == PS_OK) {
            assert_whole();
            n_accepted++;
        }
        assert_nothing_written();
    }
    assert_in_range(n_accepted, 1, 700);
    write_file(name, sound, length);
    free(sound);
}

static void test_damage_gives_a_whole_file_or_none(void **state)
{
    (void)state;
    import_damaged("config.json");
    import_damaged("model.safetensors");
    import_damaged("tokenizer.json");
    assert_int_equal(unlink("tokenizer.json"), 0);
    write_file("tokenizer.model", proto, sizeof proto - 1);
    import_damaged("tokenizer.model");
}

static ps_status collect(void *context, const json_t *key, const json_t *value, ps_error *err)
{
    (void)key, (void)err;
    json_array_append_new(context, json_deep_copy(value));
    return PS_OK;
}

static void test_streamed_json_agrees_with_jansson(void **state)
{
    (void)state;
    static const char sound[] = "{\"a\": \"\\\"NaN\", \"list\": [1, -2.5e1,[], {\"b\":0}],\"c\":7}";
    static const ps_json_sink sinks[] = {{"list", .take = collect}, {0}};
    ps_random random = {2};
    for (int round = 0; round < 3000; round++) {
        char text[sizeof sound];
        damage(memcpy(text, sound, sizeof sound), strlen(sound), &random);
        write_file("a.json", text, strlen(text));
        json_t *expected = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
        json_t *root, *list = json_array();
        ps_error err;
        const bool read = ps_json_load(&root, "a.json", sinks, list, &err) == PS_OK;
        require(read == (expected != NULL), "%s", text);
        if (json_object_get(expected, "list"))
            json_object_set(root, "list", list);
        require(!read || json_equal(root, expected), "%s", text);
        json_decref(list);
        json_decref(root);
        json_decref(expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_interruption_at_every_step, enter, leave),
        cmocka_unit_test_setup_teardown(test_weights_shortened_in_mid_import, enter, leave),
        cmocka_unit_test_setup_teardown(test_config_alone, enter, leave),
        cmocka_unit_test(test_table_of_architectures),
        cmocka_unit_test_setup_teardown(test_damage_gives_a_whole_file_or_none, enter, leave),
        cmocka_unit_test_setup_teardown(test_streamed_json_agrees_with_jansson, enter, leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
