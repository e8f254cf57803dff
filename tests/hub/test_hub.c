/* Names, and the choice of files. tests/e2e/test_pull.py covers the network and the cache. */
#include "tests/support/unit.h"

#include <stdio.h>

#include "base/random.h"
#include "base/size.h"
#include "tools/hub/choose.h"
#include "tools/hub/hub.h"

static void names_are_read_as_people_paste_them(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"o/r-1.5", "", ""},
        {"o/r-1.5:UD-q4_K_XL", "UD-q4_K_XL", ""},
        {"hf.co/o/r-1.5:Q8_0", "Q8_0", ""},
        {"hf.co/o/r-1.5:latest", "", ""},
        {"https://huggingface.co/o/r-1.5/", "", ""},
        {"https://www.HuggingFace.co/o/r-1.5?library=x#top", "", ""},
        {"https://huggingface.co/o/r-1.5/tree/main", "", ""},
        {"https://huggingface.co/o/r-1.5/tree/main/Q6_K", "Q6_K", ""},
        {"huggingface.co/o/r-1.5/blob/main/a/b.gguf", "", "a/b.gguf"},
        {"https://huggingface.co/o/r-1.5/resolve/main/a%20b+.gguf?download=true", "", "a b+.gguf"},
    };
    ps_error err;
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        ps_hub_name name;
        require(ps_hub_is_name(cases[i][0]), "%s", cases[i][0]);
        assert_ok(ps_hub_name_parse(&name, cases[i][0], NULL, &err));
        assert_string_equal(name.repo, "o/r-1.5");
        assert_string_equal(name.quant, cases[i][1]);
        assert_string_equal(name.file, cases[i][2]);
    }
}

static void paths_and_malformed_names_are_not_names(void **state)
{
    (void)state;
    static const char *const others[] = {
        "",
        "gpt2",
        "/o/r",
        "./r",
        "../r",
        "o/..",
        "o/r/x",
        "o/r/",
        "o/",
        "o/r:",
        "o/r:a:b",
        "o/r?x",
        "o/r x",
        "a--b/c",
        "~/r",
        "models/tiny.gguf",
        "https://example.org/o/r",
    };
    for (size_t i = 0; i < PS_COUNT(others); i++)
        require(!ps_hub_is_name(others[i]), "%s", others[i]);

    static const char *const refused[][2] = {
        {"hf.co/o", "owner/repo"},
        {"hf.co/o/r/discussions", "owner/repo"},
        {"hf.co/o/r/blob/main", "owner/repo"},
        {"hf.co/o/r/blob/main/a%00b", "owner/repo"},
        {"hf.co/o/r/blob/mainline/a.gguf", "only the main branch"},
        {"hf.co/o/r/blob/main/%2E%2E/a.gguf", "inside a repository"},
    };
    ps_error err;
    ps_hub_name name;
    for (size_t i = 0; i < PS_COUNT(refused); i++)
        assert_fails(ps_hub_name_parse(&name, refused[i][0], NULL, &err), PS_USAGE, refused[i][1]);
    char long_name[400] = "o/";
    memset(long_name + 2, 'r', 300);
    assert_fails(ps_hub_name_parse(&name, long_name, NULL, &err), PS_USAGE, "owner/repo");
}

static void quants_are_found_in_file_names(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"Qwen3-8B-Q4_K_M.gguf", "Q4_K_M"},
        {"llama-2-7b.q8_0.gguf", "Q8_0"},
        {"model_iq2_xxs_imat.gguf", "IQ2_XXS"},
        {"m.i1-IQ4_XS.gguf", "IQ4_XS"},
        {"UD-Q2_K_XL/m-UD-Q2_K_XL-00001-of-00002.gguf", "UD-Q2_K_XL"},
        {"Q6_K/model-00001-of-00002.gguf", "Q6_K"},
        {"cloud-Q4_0.gguf", "Q4_0"},
        {"m-bf16.gguf", "BF16"},
        {"m-fp16.gguf", "F16"},
        {"m-f16.Q5_K_S.gguf", "Q5_K_S"},
        {"m-Q8_0-f32.gguf", "Q8_0"},
        {"m-MXFP4_MOE.gguf", "MXFP4_MOE"},
        {"m-nvfp4.gguf", "NVFP4"},
        {"m-FP8.gguf", "FP8"},
        {"m-F8_E4M3.gguf", "F8_E4M3"},
        {"m-FP8-Q4_K_M.gguf", "Q4_K_M"},
        {"m-Q1_0.gguf", "Q1_0"},
        {"QwQ-32B-seq2seq.gguf", ""},
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        const ps_hub_quant quant = ps_hub_quant_of(cases[i][0]);
        assert_string_equal(quant.text, cases[i][1]);
    }
}

/* `paths` and the result are separated by spaces; a refusal gives its message. A path may end in
 * =SIZE. */
static ps_error choose(const char *paths, const char *text, const char *file)
{
    ps_error err, chosen = {""};
    ps_listing listing = {.is_partial = true};
    for (const char *at = paths; *at; at += strspn(at, " ")) {
        char path[100];
        at += snprintf(path, sizeof path, "%.*s", (int)strcspn(at, " "), at);
        char *size = path;
        strsep(&size, "=");
        assert_ok(
            ps_listing_add(&listing, path, size ? strtol(size, NULL, 10) : 1, NULL, NULL, &err));
    }
    ps_listing_finish(&listing);
    ps_hub_name name;
    assert_ok(ps_hub_name_parse(&name, text, file, &err));
    const ps_hub_file *files[32];
    ps_choice choice = {.files = files};
    const ps_status status = ps_choose_wants_gguf(&listing, &name)
                                 ? ps_choose_gguf(&choice, &listing, &name, &err)
                                 : ps_choose_metadata(&choice, &listing, name.repo, &err);
    for (size_t i = 0; i < choice.n_files; i++)
        ps_error_set(&chosen, "%s%s%s", chosen.message, i ? " " : "", files[i]->path);
    if (choice.is_substitute)
        ps_error_set(&chosen, "%s instead", chosen.message);
    ps_listing_clear(&listing);
    return status == PS_OK ? chosen : err;
}

#define SHARD_1 "Q8_0/m-00001-of-00002.gguf"
#define SHARD_2 "Q8_0/m-00002-of-00002.gguf"
#define CHECKPOINT "config.json tokenizer.json tokenizer_config.json"

static void the_right_files_are_chosen(void **state)
{
    (void)state;
    static const struct {
        const char *paths, *name, *file, *chosen;
    } cases[] = {
        {"m-Q2_K.gguf m-Q4_K_M.gguf m-Q8_0.gguf", "o/r", NULL, "m-Q4_K_M.gguf"},
        {"m-F16.gguf m-Q2_K.gguf m-Q8_0.gguf", "o/r", NULL, "m-Q8_0.gguf instead"},
        {"model.gguf mmproj-Q8_0.gguf imatrix.gguf", "o/r", NULL, "model.gguf instead"},
        {"m-F16.gguf m-F16.imatrix.gguf mmproj-F16.gguf", "o/r:f16", NULL, "m-F16.gguf"},
        {"m-Q4_K_M-imatrix.gguf", "o/r", NULL, "m-Q4_K_M-imatrix.gguf"},
        {"m-UD-Q4_K_XL.gguf m-Q4_K_M.gguf", "o/r:q4_k_xl", NULL, "m-UD-Q4_K_XL.gguf"},
        {"a-UD-Q2_K.gguf m-Q2_K.gguf", "o/r:Q2_K", NULL, "m-Q2_K.gguf"},
        {"a-UD-Q2_K.gguf m-Q2_K.gguf", "o/r:ud-Q2_K", NULL, "a-UD-Q2_K.gguf"},
        {SHARD_2 " " SHARD_1, "o/r:Q8_0", NULL, SHARD_1 " " SHARD_2},
        {SHARD_2 " " SHARD_1 " m-Q4_0.gguf", "o/r:Q4_0", SHARD_2, SHARD_1 " " SHARD_2},
        {SHARD_1 " " SHARD_2 " Q8_0/m.gguf", "o/r:Q8_0", NULL, "Q8_0/m.gguf"},
        {CHECKPOINT " model.safetensors a.bin onnx/config.json", "o/r", NULL, CHECKPOINT},
        {CHECKPOINT " model.safetensors", "o/r", "model.safetensors", CHECKPOINT},
        /* Companions. */
        {"X-MXFP4.gguf eagle3-X-Q8_0.gguf", "o/r", NULL, "X-MXFP4.gguf instead"},
        {"X-MXFP4.gguf eagle3-X-Q8_0.gguf", "o/r", "eagle3-X-Q8_0.gguf", "eagle3-X-Q8_0.gguf"},
        {"X-Q8_0.gguf mtp-X-Q8_0.gguf dflash-X-Q8_0.gguf a/DSpark-X-Q8_0.gguf", "o/r:Q8_0", NULL,
         "X-Q8_0.gguf"},
        {"X-IQ2_M.gguf=8000 X-MTP-Q4_K_M.gguf=900 X.DFlash2.Q8_0.gguf=2000 MTP/X-Q4_0.gguf=900 "
         "X-LoRA-Q8_0.gguf=90 X-Q4_K_M.imatrix.gguf=5",
         "o/r", NULL, "X-IQ2_M.gguf instead"},
        {CHECKPOINT " model.safetensors mtp-X.gguf X.gguf-split-a", "o/r", NULL, CHECKPOINT},
        /* Whole models with such words in their names. */
        {"X-MTP-Q4_K_M.gguf=17000 mmproj-F32.gguf=2000", "o/r", NULL, "X-MTP-Q4_K_M.gguf"},
        {"X-BF16.gguf=54000 X-MTP-IQ1_S.gguf=6000", "o/r:IQ1_S", NULL, "X-MTP-IQ1_S.gguf"},
        {"X-F16.gguf=54000 MTP/" SHARD_1 " MTP/" SHARD_2, "o/r:Q8_0", NULL,
         "MTP/" SHARD_1 " MTP/" SHARD_2},
        {"smtp-helper-Q4_K_M.gguf X-Q8_0.gguf=29000", "o/r", NULL, "smtp-helper-Q4_K_M.gguf"},
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        const ps_error got = choose(cases[i].paths, cases[i].name, cases[i].file);
        assert_string_equal(got.message, cases[i].chosen);
    }
}

static void a_refusal_says_what_there_is(void **state)
{
    (void)state;
    static const struct {
        const char *paths, *name, *file, *words;
    } cases[] = {
        {"m-Q4_K_M.gguf mmproj-F16.gguf " SHARD_1 " " SHARD_2, "o/r:Q4_K", NULL,
         "no Q4_K; it has Q8_0, Q4_K_M, so"},
        {"m-BF16.gguf", "o/r:F16", NULL, "it has BF16,"},
        {"a.gguf m-IQ1_S.gguf", "o/r", NULL, "it has a.gguf, IQ1_S,"},
        {"7b-Q4_K_M.gguf 9b-Q4_K_M.gguf", "o/r", NULL, "several models in Q4_K_M"},
        {SHARD_2, "o/r", NULL, "lacks " SHARD_1},
        {"m-Q4_0.gguf", "o/r", "x.gguf", "no GGUF file x.gguf"},
        {CHECKPOINT " model.safetensors", "o/r:Q4_0", NULL, "o/r alone"},
        {CHECKPOINT " pytorch_model.bin", "o/r", NULL, "neither a GGUF"},
        {"config.json model.safetensors vocab.json", "o/r", NULL, "no tokenizer.json"},
        {"", "o/r", NULL, "neither a GGUF"},
        {"X-MXFP4.gguf eagle3-X-Q8_0.gguf", "o/r:Q8_0", NULL, "no Q8_0; it has MXFP4, so"},
        {"dflash-X-Q8_0.gguf", "o/r", NULL, "only files that go with one, such as dflash-X"},
        {"config.json m.Q6_K.gguf-split-a m.Q6_K.gguf-split-b m.Q2_K.gguf-split-a", "o/r", NULL,
         "cat 'm.Q6_K.gguf'?* > model.gguf"},
        {"m.Q2_K.gguf m.Q6_K.gguf.part1of2 m.Q8_0.gguf.part1of2", "o/r:q8_0", NULL,
         "cat 'm.Q8_0.gguf'?*"},
        {"config.json a.gguf.part1of2 b.gguf.part2of2", "o/r", "b.gguf.part2of2", "cat 'b.gguf'?*"},
        {"m.Q2_K.gguf m.Q6_K.gguf.part1of2", "o/r:Q8_0", NULL, "no Q8_0; it has Q2_K,"},
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        const ps_error got = choose(cases[i].paths, cases[i].name, cases[i].file);
        require(strstr(got.message, cases[i].words), "case %zu: %s", i, got.message);
    }
}

static void no_quant_is_taken_for_another(void **state)
{
    (void)state;
    static const char *const quants[] = {"Q4_K",   "Q4_K_M", "Q4_0", "Q4_0_4_4", "Q2_K",
                                         "Q2_K_S", "F16",    "BF16", "IQ1_S",    "Q1_S"};
    ps_random random = {1};
    for (int round = 0; round < 500; round++) {
        const uint32_t present = ps_random_below(&random, 1U << PS_COUNT(quants));
        const uint32_t wanted = ps_random_below(&random, PS_COUNT(quants));
        const char separator = "-._/"[ps_random_below(&random, 4)];
        char paths[400] = "", name[32], file[32];
        for (size_t i = 0; i < PS_COUNT(quants); i++)
            if (present >> i & 1)
                sprintf(paths + strlen(paths), "m%c%s.gguf ", separator, quants[i]);
        snprintf(name, sizeof name, "o/r:%s", quants[wanted]);
        snprintf(file, sizeof file, "m%c%s.gguf", separator, quants[wanted]);
        const ps_error got = choose(paths, name, NULL);
        require(present >> wanted & 1 ? strcmp(got.message, file) == 0
                                      : strstr(got.message, "o/r has no") != NULL,
                "%s of %s: %s", name, paths, got.message);
    }
}

static void four_bits_come_first_and_floats_late(void **state)
{
    (void)state;
    static const char *const order[] = {
        "Q4_K_M", "UD-Q4_K_XL", "Q4_0",       "MXFP4",      "MXFP4_MOE",  "IQ4_XS",
        "IQ4_NL", "Q5_K_M",     "UD-Q6_K_XL", "Q8_0",       "UD-Q8_K_XL", "Q3_K_M",
        "IQ3_M",  "UD-IQ3_XXS", "UD-Q2_K",    "UD-Q2_K_XL", "UD-IQ2_XXS", "F16",
        "BF16",   "F32",        "NVFP4",      "F8_E4M3",    "FP8",        "Q2_0"};
    for (size_t better = 0; better < PS_COUNT(order); better++) {
        for (size_t worse = better + 1; worse < PS_COUNT(order); worse++) {
            char paths[100];
            snprintf(paths, sizeof paths, "z-%s.gguf a-%s.gguf", order[better], order[worse]);
            const ps_error got = choose(paths, "o/r", NULL);
            require(got.message[0] == 'z', "%s: %s", paths, got.message);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_read_as_people_paste_them),
        cmocka_unit_test(paths_and_malformed_names_are_not_names),
        cmocka_unit_test(quants_are_found_in_file_names),
        cmocka_unit_test(the_right_files_are_chosen),
        cmocka_unit_test(a_refusal_says_what_there_is),
        cmocka_unit_test(no_quant_is_taken_for_another),
        cmocka_unit_test(four_bits_come_first_and_floats_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
