/* Lines, digests, shards and the index. */
#include "tests/api/rig.h"

#include "base/random.h"
#include "base/size.h"
#include "model/fingerprint.h"
#include "serve/batch/index.h"
#include "serve/batch/lines.h"
#include "serve/batch/shard.h"

static ps_error err;

static void test_lines(void **state)
{
    (void)state;
    char text[] = "\xEF\xBB\xBF"
                  "1234\r\n\r\n \t\n a\0b \n12345\n123456789012\n\xEF\xBB\xBF\nz";
    ps_lines lines = {.file = fmemopen(text, sizeof text - 1, "r"), .name = "text", .limit = 4};
    static const struct {
        uint32_t number;
        const char *text; /* NULL if too long */
        size_t length;
    } expected[] = {{1, "1234", 4}, {4, "a\0b", 3}, {5, NULL, 0}, {6, NULL, 0}, {8, "z", 1}};
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < PS_COUNT(expected); i++) {
            assert_ok(ps_lines_next(&lines, &err));
            assert_int_equal(lines.number, expected[i].number);
            assert_int_equal(lines.is_too_long, !expected[i].text);
            assert_int_equal(lines.has_newline, i + 1 < PS_COUNT(expected));
            if (expected[i].text) {
                assert_int_equal(lines.length, expected[i].length);
                assert_memory_equal(lines.text, expected[i].text, lines.length);
            }
        }
        assert_true(lines.begin == sizeof text - 2 && lines.end == sizeof text - 1);
        assert_ok(ps_lines_next(&lines, &err));
        assert_null(lines.text);
        assert_ok(ps_lines_rewind(&lines, &err));
    }
    assert_true(lines.capacity <= 8);
    ps_lines_close(&lines);
}

static uint64_t digest_of(const char *text)
{
    json_t *value = rig_json(text);
    const uint64_t digest = ps_digest_json(0, value);
    json_decref(value);
    return digest;
}

static void test_digests_are_of_values(void **state)
{
    (void)state;
    assert_int_equal(digest_of("{'a': [1, 'é'], 'b': 0.5}"),
                     digest_of("{'c':null,'b':5e-1,'a':[1.0,'\\u00e9']}"));
    static const char *const all_differ[] = {"null",
                                             "true",
                                             "false",
                                             "0",
                                             "1",
                                             "0.5",
                                             "9007199254740992",
                                             "9007199254740993",
                                             "''",
                                             "'1'",
                                             "'a'",
                                             "'a\\u0000'",
                                             "[]",
                                             "{}",
                                             "[[]]",
                                             "[null]",
                                             "[1, 2]",
                                             "[2, 1]",
                                             "[[1], 2]",
                                             "[[1, 2]]",
                                             "['a', 'b']",
                                             "['ab', '']",
                                             "{'a': 1, 'b': 2}",
                                             "{'a': 2, 'b': 1}",
                                             "{'a': {'b': 2}}"};
    for (size_t i = 0; i < PS_COUNT(all_differ); i++)
        for (size_t k = 0; k < i; k++)
            require(digest_of(all_differ[i]) != digest_of(all_differ[k]), "%s and %s",
                    all_differ[i], all_differ[k]);
}

static void test_shard_names(void **state)
{
    (void)state;
    ps_shard shard;
    assert_ok(ps_shard_parse(&shard, "08/10", &err));
    assert_true(shard.index == 8 && shard.count == 10);
    assert_fails(ps_shard_parse(&shard, "4/4", &err), PS_USAGE, "0/4 to 3/4");
    assert_fails(ps_shard_parse(&shard, "4294967296/4", &err), PS_USAGE, "counts from 0");
    static const char *const wrong[] = {"",     "1",    "/4",    "1/",   "0/0",
                                        "-1/4", "1/-4", "1/4/2", "1/4x", "0/4294967297"};
    for (size_t i = 0; i < PS_COUNT(wrong); i++)
        assert_fails(ps_shard_parse(&shard, wrong[i], &err), PS_USAGE, "such as 0/4");
}

/* Wherever a job ends, its shards differ by one request or by 1/32. */
static void test_shards_are_even_and_keep_neighbours(void **state)
{
    (void)state;
    for (uint32_t n_shards = 1; n_shards <= 9; n_shards++) {
        uint32_t counts[9] = {0};
        uint32_t n_runs = 0;
        const uint32_t n_requests = 20000 * n_shards;
        for (uint32_t place = 0, last = UINT32_MAX; place < n_requests; place++) {
            const uint32_t shard = ps_shard_of(place, n_shards);
            require(shard < n_shards, "shard %u", shard);
            n_runs += shard != last;
            counts[last = shard]++;
            for (uint32_t other = 0; other < n_shards; other++)
                require(counts[shard] <= counts[other] + PS_MAX(1, counts[other] / 32),
                        "%u requests in %u shards", place + 1, n_shards);
        }
        assert_true(n_runs < n_requests / 50);
    }
}

static void test_the_index(void **state)
{
    (void)state;
    enum { N = 5000, N_IDS = 3000 };
    static uint32_t first_line[N_IDS];
    ps_index index = {0};
    assert_true(!ps_index_find(&index, 1) && !ps_index_at_line(&index, 1));
    ps_random random = {3};
    for (uint32_t line = 2; line <= 2 * N; line += 2) {
        const uint64_t id = ps_random_below(&random, N_IDS);
        first_line[id] = first_line[id] || !id ? first_line[id] : line;
        assert_ok(
            ps_index_add(&index, (ps_entry){.id = id << 6, .line = line}, &err)); /* crowded */
    }
    for (uint64_t id = 0; id < N_IDS; id++) {
        const ps_entry *entry = ps_index_find(&index, id << 6);
        assert_int_equal(entry ? entry->line : 0, first_line[id]);
    }
    for (uint32_t line = 0; line < 2 * N + 2; line++)
        assert_ptr_equal(ps_index_at_line(&index, line),
                         line && line % 2 == 0 ? &index.entries[line / 2 - 1] : NULL);
    assert_true(ps_index_memory_bytes(&index) <= (size_t)40 * N);
    ps_index_free(&index);
}

/* Outputs that users hold depend on these values. */
static void test_version_1_stays_as_it_is(void **state)
{
    (void)state;
    assert_int_equal(digest_of("{'a': [1, -0.5, true, false, null, 'longer than é']}"),
                     0x973B3B05243F6754U);
    uint64_t digest = 0;
    for (uint64_t place = 0; place < 100000; place++)
        digest = ps_digest_number(digest, ps_shard_of(place, 3));
    assert_int_equal(digest, 0x0A85A3F577D027E3U);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_lines),
        cmocka_unit_test(test_digests_are_of_values),
        cmocka_unit_test(test_shard_names),
        cmocka_unit_test(test_shards_are_even_and_keep_neighbours),
        cmocka_unit_test(test_the_index),
        cmocka_unit_test(test_version_1_stays_as_it_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
