/* Models on disk: shards, and the mishaps of downloading them. Each test has a folder to itself. */
#include "tests/support/unit.h"

#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/size.h"
#include "gguf_bytes.h"

static const char *const names[] = {"m-00001-of-00003.gguf", "m-00002-of-00003.gguf",
                                    "m-00003-of-00003.gguf"};
static gguf_bytes b;
static ps_error err;

static void save(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    require(file, "%s", path);
    assert_int_equal(fwrite(b.bytes, 1, b.length, file), b.length);
    assert_int_equal(fclose(file), 0);
}

static void put_shard(uint32_t index, uint32_t count, uint32_t n_tensors, const char *tensor)
{
    put_start(&b);
    put_key(&b, "split.no", 2);
    put_number(&b, index, 2);
    put_key(&b, "split.count", 2);
    put_number(&b, count, 2);
    put_key(&b, "split.tensors.count", 5);
    put_number(&b, n_tensors, 4);
    if (index == 0)
        put_string_key(&b, "general.architecture", "llama");
    if (tensor) {
        put_tensor(&b, tensor, 0, 3, index + 1, 0);
        put_data(&b, (size_t)12 * (index + 1));
    }
}

/* The first shard has no tensors. */
static int enter_folder(void **state)
{
    char folder[] = "/tmp/penstock-gguf-XXXXXX";
    require(mkdtemp(folder) && chdir(folder) == 0, "making a folder");
    *state = strdup(folder);
    const char *const tensors[] = {NULL, "z", "a"};
    for (uint32_t i = 0; i < 3; i++) {
        put_shard(i, 3, 2, tensors[i]);
        save(names[i], "wb");
    }
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state)
{
    const int result = nftw(*state, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static void assert_refused(const char *path, ps_status status, const char *words)
{
    ps_gguf *gguf;
    assert_fails(ps_gguf_open(&gguf, path, &err), status, words);
    assert_null(gguf);
}

static void assert_any_shard_opens(void)
{
    for (size_t named = 0; named < 3; named++) {
        ps_gguf *gguf;
        assert_ok(ps_gguf_open(&gguf, names[named], &err));
        assert_string_equal(gguf->path, names[0]);
        assert_non_null(ps_gguf_find(gguf, "general.architecture"));
        assert_true(gguf->n_shards == 3 && gguf->n_tensors == 2);
        for (size_t i = 0; i < 3; i++)
            assert_string_equal(gguf->shards[i].path, names[i]);
        const ps_gguf_tensor *a = ps_gguf_find_tensor(gguf, "a");
        assert_true(a->shard == 2 && a->bytes == 36 && a->offset == gguf->shards[2].bytes - 36);
        assert_int_equal(ps_gguf_find_tensor(gguf, "z")->shard, 1);
        ps_gguf_close(gguf);
    }
}

static void test_shards_and_links_to_them(void **state)
{
    (void)state;
    assert_any_shard_opens();
    const char *const blobs[] = {"9f", "03", "c4"};
    for (size_t i = 0; i < 3; i++)
        assert_true(rename(names[i], blobs[i]) == 0 && symlink(blobs[i], names[i]) == 0);
    assert_any_shard_opens();
    assert_int_equal(remove("03"), 0);
    assert_refused(names[1], PS_IO, "links to a file that is gone");
    assert_refused(names[2], PS_IO, "m-00002-of-00003.gguf: shard 2 of 3 is missing");
}

static void test_merged_file(void **state)
{
    (void)state;
    for (uint32_t count = 0; count <= 1; count++) {
        put_shard(0, count, 1, "a");
        save(names[0], "wb");
        ps_gguf *gguf;
        assert_ok(ps_gguf_open(&gguf, names[0], &err));
        assert_true(gguf->n_shards == 1 && gguf->n_tensors == 1);
        ps_gguf_close(gguf);
    }
}

static void test_wrong_shards(void **state)
{
    (void)state;
    static const struct {
        uint32_t index, count, n_tensors;
        const char *tensor, *words;
    } thirds[] = {
        {1, 3, 2, "a", "00003.gguf: it holds shard 2 of 3, not 3 of 3"},
        {2, 4, 2, "a", "it holds shard 3 of 4, not 3 of 3"},
        {3, 3, 2, "a", "claims to be shard 4 of 3"},
        {2, 3, 5, "a", "a model of 5 tensors, and shard 1 to one of 2"},
        {2, 3, 2, "z", "tensor z is also in m-0000"},
        {2, 3, 2, NULL, "hold 1 tensors, but the model has 2"},
    };
    for (size_t i = 0; i < PS_COUNT(thirds); i++) {
        put_shard(thirds[i].index, thirds[i].count, thirds[i].n_tensors, thirds[i].tensor);
        save(names[2], "wb");
        assert_refused(names[0], PS_BAD_INPUT, thirds[i].words);
    }
    assert_int_equal(truncate(names[1], 30), 0);
    assert_refused(names[0], PS_BAD_INPUT, "m-00002-of-00003.gguf: the file is truncated");
    assert_int_equal(rename(names[0], "m.gguf"), 0);
    assert_refused("m.gguf", PS_BAD_INPUT, "its name, which ends in -00001-of-00003.gguf");
    assert_refused(names[2], PS_IO, "shard 1 of 3 is missing");
}

static void test_shards_joined_with_cat(void **state)
{
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        put_shard(0, 2, 2, variant & 1 ? "z" : NULL);
        if (variant & 2)
            put_data(&b, 0);
        save("all.gguf", "wb");
        put_shard(1, 2, 2, "a");
        save("all.gguf", "ab");
        assert_refused("all.gguf", PS_BAD_INPUT,
                       "all.gguf: it is several shards joined with `cat`");
    }
}

static void test_byte_pieces(void **state)
{
    (void)state;
    const char *const pieces[] = {"m.gguf-split-a", "m.gguf.part1of2", "m.gguf-split-b",
                                  "m.gguf.part2of2"};
    for (size_t i = 0; i < PS_COUNT(pieces); i++) {
        put_shard(0, 0, 1, "a");
        b.length--;
        b.bytes[0] = i < 2 ? 'G' : 0x9C;
        save(pieces[i], "wb");
        assert_refused(pieces[i], PS_BAD_INPUT, "join them in order");
    }
}

static void test_what_is_no_file(void **state)
{
    (void)state;
    assert_refused("absent.gguf", PS_IO, "absent.gguf: no such file");
    assert_refused(".", PS_BAD_INPUT, "is a folder");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", PS_BAD_INPUT, "is a pipe");
    assert_refused("pipe/m.gguf", PS_IO, "cannot open it");
    assert_int_equal(truncate(names[0], 0), 0);
    assert_refused(names[0], PS_BAD_INPUT, "the file is empty");
}

#define in_folder(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_shards_and_links_to_them),
        in_folder(test_merged_file),
        in_folder(test_wrong_shards),
        in_folder(test_shards_joined_with_cat),
        in_folder(test_byte_pieces),
        in_folder(test_what_is_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
