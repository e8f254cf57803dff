/* Hardware as people write it, and what is assumed of the rest. */
#include "tests/support/unit.h"

#include "base/random.h"
#include "base/size.h"
#include "tools/forecast/machine.h"

static ps_machine described(ps_machine known, ps_machine_words words, uint64_t model_gib)
{
    ps_error err;
    assert_ok(ps_machine_parse(&known, &words, &err));
    ps_machine_complete(&known, model_gib * PS_GIB);
    return known;
}

static ps_machine from_words(ps_machine_words words)
{
    return described((ps_machine){0}, words, 4);
}

static void test_every_card_is_found_by_its_name_and_memory(void **state)
{
    (void)state;
    for (const ps_card *card = ps_card_table; card < ps_card_table + ps_card_count; card++) {
        uint64_t bytes = (uint64_t)card->vram_gib * PS_GIB;
        require(ps_card_find(card->name, &bytes) == card, "%s", card->name);
        assert_true(ps_link_peak(card->link) > 0 && ps_link_peak(card->link) < 64e9);
        /* Catches figures in each other's columns. */
        assert_in_range(card->gb_per_second / card->fp32_tflops, 7, 110);
    }
}

static void test_loose_names(void **state)
{
    (void)state;
    static const struct {
        const char *typed, *name;
        uint64_t gib;
    } cases[] = {
        {"4070", "RTX 4070", 12},
        {" rtx4070 ", "RTX 4070", 12},
        {"NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070 Ti Super", 16},
        {"4070tis", "RTX 4070 Ti Super", 16},
        {"rtx_4060-ti", "RTX 4060 Ti", 8},
        {"4060ti16GB", "RTX 4060 Ti", 16},
        {"RTX 3080 (12 GB)", "RTX 3080", 12},
        {"4090 48G", "RTX 4090", 48},
        {"2060 Laptop", "RTX 2060 Laptop", 6},
        {"NVIDIA GeForce RTX 2070 with Max-Q Design", "RTX 2070 Laptop", 8},
        {"NVIDIA GeForce RTX 4090 Laptop GPU", "RTX 4090 Laptop", 16},
        {"A10", "A10", 24},
        {"a10g", "A10G", 24},
        {"Tesla P100-PCIE-12GB", "Tesla P100", 12},
        {"NVIDIA A100-SXM4-40GB", "A100 SXM", 40},
        {"NVIDIA H100 80GB HBM3", "H100 SXM", 80},
        {"NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", 48},
        {"A6000", "RTX A6000", 48},
        {"RTX 6000", "Quadro RTX 6000", 24},
        {"RTX 6000 48GB", "RTX 6000 Ada", 48},
        {"RTX 6000 96GB", "RTX PRO 6000", 96},
        {"RTX 5090 FE", "RTX 5090", 32},
        {"ASUS TUF Gaming GeForce RTX 3090 OC", "RTX 3090", 24},
        {"TITAN X (Pascal)", "Titan X", 12},
        {"RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 Max-Q", 96},
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        const ps_machine machine = from_words((ps_machine_words){.gpu = cases[i].typed});
        assert_string_equal(machine.card->name, cases[i].name);
        assert_int_equal(machine.bytes[PS_VRAM], cases[i].gib * PS_GIB);
    }
    assert_null(from_words((ps_machine_words){.gpu = "None"}).card);
    assert_true(from_words((ps_machine_words){.gpu = "3080", .vram = "12"}).card->gb_per_second >
                from_words((ps_machine_words){.gpu = "3080"}).card->gb_per_second);
    assert_true(from_words((ps_machine_words){.gpu = "RX 7900", .vram = "20"}).is_stand_in);
}

static void test_spellings_give_the_same_machine(void **state)
{
    (void)state;
    static const ps_machine_words spellings[] = {
        {"4070", "12", "3.0x8", "64", "DDR4-3200", "3.5"},
        {"4070", "12G", "3x8", "64GB", "ddr4 3200", "3.5GB/s"},
        {"4070", "12 GiB", "gen3 x8", "65536M", "DDR4_3200MHz", "3500MB/s"},
        {"4070", "12gb", "PCIe 3.0 x8", "64.0", "DDR4-3200 MT/s", "3.5G"},
        {"4070", NULL, "PCI-E Gen 3\u00d78", "0.0625T", "DDR4", "3500 MBps"},
    };
    for (size_t i = 0; i < PS_COUNT(spellings); i++) {
        const ps_machine m = from_words(spellings[i]);
        assert_true(m.bytes[PS_VRAM] == 12 * PS_GIB && m.bytes[PS_RAM] == 64 * PS_GIB);
        assert_true(m.link.generation == 3 && m.link.lanes == 8);
        assert_true(ps_machine_ram_peak(&m) == 51.2e9 && m.disk_rate == 3.5e9);
    }
    const ps_machine laptop = from_words((ps_machine_words){.ram_type = "LPDDR5X-7500"});
    assert_string_equal(laptop.ram_kind->name, "LPDDR5X");
}

static void test_refusals(void **state)
{
    (void)state;
    static const struct {
        ps_machine_words words;
        const char *message;
    } cases[] = {
        {{.gpu = "4075"}, "nearest names are RTX 4070, "},
        {{.gpu = "RX 7900 XTX 24GB"}, "add --vram"},
        {{.gpu = ""}, "unknown GPU"},
        {{.pcie = "16"}, "--pcie"},
        {{.pcie = "4.0x3"}, "--pcie"},
        {{.pcie = "4.0x"}, "--pcie"},
        {{.pcie = "0x16"}, "--pcie"},
        {{.pcie = ""}, "--pcie"},
        {{.ram_type = "GDDR6"}, "--ram-type"},
        {{.ram_type = "DDR4-32"}, "--ram-type"},
        {{.vram = "0"}, "--vram"},
        {{.vram = "-8"}, "--vram"},
        {{.ram = "131072"}, "--ram"},
        {{.disk_rate = "3500"}, "a bare number is GB/s"},
        {{.disk_rate = "6Gb/s"}, "bytes a second"},
        {{.disk_rate = "nan"}, "--disk-rate"},
    };
    ps_error err;
    for (size_t i = 0; i < PS_COUNT(cases); i++)
        assert_fails(ps_machine_parse(&(ps_machine){0}, &cases[i].words, &err), PS_USAGE,
                     cases[i].message);
}

static void test_any_text_is_refused_or_gives_a_whole_machine(void **state)
{
    (void)state;
    static const char *const pieces[] = {"4",     "16",   ".0",   "x",       "G",    "B",
                                         " ",     "-",    "DDR5", "/s",      "\xff", "4070",
                                         "super", "sxm4", "hbm3", "99999999"};
    ps_random random = {7};
    size_t n_accepted = 0;
    for (int round = 0; round < 3000; round++) {
        char text[512] = "";
        char *end = text;
        for (uint32_t n = 1 + ps_random_below(&random, round % 8 ? 3 : 60); n--;)
            end = stpcpy(end, pieces[ps_random_below(&random, PS_COUNT(pieces))]);
        ps_machine_words words = {.gpu = "5090"};
        const char **fields[] = {&words.gpu, &words.vram,     &words.pcie,
                                 &words.ram, &words.ram_type, &words.disk_rate};
        *fields[ps_random_below(&random, PS_COUNT(fields))] = text;
        ps_machine m = {0};
        if (ps_machine_parse(&m, &words, &(ps_error){0}) != PS_OK)
            continue;
        n_accepted++;
        ps_machine_complete(&m, PS_GIB);
        require(ps_link_peak(m.link) > 0 && ps_machine_ram_peak(&m) > 0 && m.disk_rate > 0 &&
                    m.budgets[PS_VRAM].bytes && m.budgets[PS_RAM].bytes,
                "'%s'", text);
    }
    assert_true(n_accepted > 50);
}

static void test_typical_values_suit_what_was_given(void **state)
{
    (void)state;
    const ps_machine_words card = {.gpu = "4090"};
    const ps_machine desktop = from_words(card);
    assert_true(desktop.n_channels == 2 && desktop.n_cores == 8 && desktop.assumed.count >= 6);
    assert_true(described((ps_machine){.n_cores = 64}, card, 4).n_channels >= 8);
    assert_true(described((ps_machine){.n_channels = 12}, card, 4).n_cores >= 32);
    const ps_machine server = described((ps_machine){0}, card, 400);
    assert_true(server.budgets[PS_RAM].bytes > 400 * PS_GIB && server.n_channels >= 8);

    assert_string_equal(from_words((ps_machine_words){"4090", .pcie = "3.0"}).ram_kind->name,
                        "DDR4");
    assert_int_equal(from_words((ps_machine_words){"5090", .ram_type = "DDR4"}).link.generation, 4);
    const ps_link link = from_words((ps_machine_words){"4060", .pcie = "5.0x16"}).link;
    assert_true(link.generation == 4 && link.lanes == 8);

    const ps_machine_words all = {"4090", "24", "4.0x16", "64", "DDR5-6000", "7"};
    assert_int_equal(described((ps_machine){.n_cores = 8, .n_channels = 2}, all, 4).assumed.count,
                     0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_card_is_found_by_its_name_and_memory),
        cmocka_unit_test(test_loose_names),
        cmocka_unit_test(test_spellings_give_the_same_machine),
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_any_text_is_refused_or_gives_a_whole_machine),
        cmocka_unit_test(test_typical_values_suit_what_was_given),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
