/* One file's header: what it holds, and every way in which it can be wrong. */
#include "tests/support/unit.h"

#include "base/random.h"
#include "base/size.h"
#include "gguf_bytes.h"

static gguf_bytes b;
static ps_error err;

/* Returns where the data start. The last tensor ends the file. */
static size_t put_sample(void)
{
    put_start(&b);
    put_string_key(&b, "name", "tiny");
    put_key(&b, "flag", 7);
    put_number(&b, 2, 1);
    put_key(&b, "half", 6);
    put_number(&b, 0x3F000000, 4);
    put_array_key(&b, "heads", 2, 2);
    put_bytes(&b, "\7\0\7\0", 4);
    put_array_key(&b, "mixed", 0, 2);
    put_bytes(&b, "\7\6", 2);
    put_array_key(&b, "words", 8, 2);
    put_string(&b, "");
    put_bytes(&b, "\3\0\0\0\0\0\0\0a\0b", 11);
    put_tensor(&b, "late", 8, 64, 3, 64); /* Q8_0: 6 blocks of 34 bytes */
    put_tensor(&b, "early", 0, 5, 2, 0);
    put_tensor(&b, "empty", 0, 0, 2, 0);
    return put_data(&b, 64 + 204);
}

static void assert_refused(ps_status status, const char *words)
{
    ps_gguf *gguf;
    assert_fails(parse_bytes(&gguf, &b, &err), status, words);
    assert_null(gguf);
    assert_memory_equal(err.message, "test.gguf: ", 11);
    require(strstr(err.message, "; "), "no way out in: %s", err.message);
    put_start(&b);
}

static void test_tensors(void **state)
{
    (void)state;
    for (uint8_t version = 2; version <= 3; version++) {
        const size_t data = put_sample();
        b.bytes[4] = version;
        ps_gguf *gguf;
        assert_ok(parse_bytes(&gguf, &b, &err));
        assert_int_equal(gguf->n_tensors, 3);
        const ps_gguf_tensor *late = ps_gguf_find_tensor(gguf, "late");
        assert_int_equal(late->type, PS_Q8_0);
        assert_int_equal(late->offset, data + 64);
        assert_int_equal(late->bytes, 204);
        assert_memory_equal(late->dims, ((uint64_t[]){64, 3, 1, 1}), sizeof late->dims);
        assert_int_equal(ps_gguf_find_tensor(gguf, "early")->bytes, 40);
        assert_null(ps_gguf_find_tensor(gguf, "lat"));
        ps_gguf_close(gguf);
    }
}

static void test_header_alone(void **state)
{
    (void)state;
    put_start(&b);
    put_u32_key(&b, "general.alignment", 4096);
    put_tensor(&b, "huge", 1, 1 << 20, 1 << 20, 4096);
    FILE *stream = fmemopen(b.bytes, b.length, "rb");
    ps_gguf *gguf;
    assert_ok(ps_gguf_parse(&gguf, stream, 8192 + (2ULL << 40), "remote", &err));
    assert_int_equal(gguf->tensors[0].offset, 8192);
    assert_int_equal(gguf->tensors[0].bytes, 2ULL << 40);
    ps_gguf_close(gguf);
    fclose(stream);
}

static void test_values(void **state)
{
    (void)state;
    put_sample();
    ps_gguf *gguf;
    assert_ok(parse_bytes(&gguf, &b, &err));
    uint32_t integer = 99;
    float number = 0;
    bool flag = false;
    const char *text = NULL;
    const ps_gguf_value *array = NULL;
    assert_ok(ps_gguf_get_u32(gguf, "absent", &integer, &err));
    assert_int_equal(integer, 99);
    assert_ok(ps_gguf_get_u32(gguf, "heads", &integer, &err));
    assert_ok(ps_gguf_get_float(gguf, "half", &number, &err));
    assert_ok(ps_gguf_get_bool(gguf, "flag", &flag, &err));
    assert_true(integer == 7 && number == 0.5F && flag == true);
    assert_ok(ps_gguf_get_string(gguf, "name", &text, &err));
    assert_string_equal(text, "tiny");
    assert_ok(ps_gguf_get_array(gguf, "words", PS_GGUF_STRING, &array, &err));
    const ps_gguf_string *words = array->elements;
    assert_true(array->count == 2 && words[0].length == 0 && words[1].length == 3);
    assert_memory_equal(words[1].bytes, "a\0b", 4);

    assert_fails(ps_gguf_get_u32(gguf, "mixed", &integer, &err), PS_UNSUPPORTED, "layer (7, 6)");
    assert_fails(ps_gguf_get_u32(gguf, "half", &integer, &err), PS_BAD_INPUT, "f32, not integer");
    assert_fails(ps_gguf_get_float(gguf, "name", &number, &err), PS_BAD_INPUT, "not number");
    assert_fails(ps_gguf_get_bool(gguf, "name", &flag, &err), PS_BAD_INPUT, "string, not bool");
    assert_fails(ps_gguf_get_string(gguf, "words", &text, &err), PS_BAD_INPUT, "array of string");
    ps_gguf_close(gguf);
}

static void test_number_kinds(void **state)
{
    (void)state;
    static const struct {
        uint32_t kind, width;
        double all_ones;
    } kinds[] = {{0, 1, 255},          {1, 1, -1}, {2, 2, 65535},   {3, 2, -1},
                 {4, 4, 4294967295.0}, {5, 4, -1}, {10, 8, 0x1p64}, {11, 8, -1}};
    for (size_t i = 0; i < PS_COUNT(kinds); i++) {
        put_start(&b);
        put_key(&b, "ones", kinds[i].kind);
        put_number(&b, UINT64_MAX, kinds[i].width);
        put_key(&b, "nan", 12);
        put_number(&b, UINT64_MAX, 8);
        ps_gguf *gguf;
        assert_ok(parse_bytes(&gguf, &b, &err));
        assert_true(ps_gguf_number(ps_gguf_find(gguf, "ones"), 0) == kinds[i].all_ones);
        uint32_t integer;
        float number;
        const bool fits = kinds[i].all_ones > 0 && kinds[i].width < 8;
        assert_int_equal(ps_gguf_get_u32(gguf, "ones", &integer, &err),
                         fits ? PS_OK : PS_BAD_INPUT);
        assert_fails(ps_gguf_get_float(gguf, "nan", &number, &err), PS_BAD_INPUT, "not a finite");
        ps_gguf_close(gguf);
    }
}

static void test_foreign_files(void **state)
{
    (void)state;
    static const struct {
        char start[48];
        ps_status status;
        const char *words;
    } files[] = {
        {"<!DOCTYPE html>", PS_BAD_INPUT, "HTML page"},
        {"\xEF\xBB\xBF\r\n <html>", PS_BAD_INPUT, "HTML page"},
        {"{\"error\":\"Invalid credentials\"}", PS_BAD_INPUT, "JSON"},
        {"version https://git-lfs.github.com/spec/v1\n", PS_BAD_INPUT, "Git LFS pointer"},
        {"<\1\0\0\0\0\0\0{\"__metadata__\"", PS_BAD_INPUT, "is a safetensors"},
        {"PK\3\4", PS_BAD_INPUT, "zip archive"},
        {"\x80\2\x8A", PS_BAD_INPUT, "PyTorch"},
        {"", PS_BAD_INPUT, "zeros"},
        {"Entry not found", PS_BAD_INPUT, "not a GGUF file"},
        {"lmgg", PS_UNSUPPORTED, "legacy GGML"},
        {"fmgg", PS_UNSUPPORTED, "legacy GGMF"},
        {"tjgg", PS_UNSUPPORTED, "legacy GGJT"},
        {"ccgg", PS_UNSUPPORTED, "legacy GGCC"},
        {"PWRI", PS_UNSUPPORTED, "PowerInfer"},
        {"GGUF", PS_BAD_INPUT, "version is 0"},
        {"GGUF\1", PS_UNSUPPORTED, "version 1"},
        {"GGUF\4", PS_UNSUPPORTED, "version 4"},
        {"GGUF\0\0\0\3", PS_UNSUPPORTED, "big-endian"},
    };
    for (size_t i = 0; i < PS_COUNT(files); i++) {
        b.length = 0;
        put_bytes(&b, files[i].start, sizeof files[i].start);
        assert_refused(files[i].status, files[i].words);
    }
}

static void test_bad_metadata(void **state)
{
    (void)state;
    put_start(&b);
    put_u32_key(&b, "twin", 1);
    put_u32_key(&b, "other", 1);
    put_u32_key(&b, "twin", 2);
    assert_refused(PS_BAD_INPUT, "key twin occurs twice");
    put_u32_key(&b, "general.alignment", 0);
    assert_refused(PS_BAD_INPUT, "alignment is 0");
    put_u32_key(&b, "general.alignment", 48);
    assert_refused(PS_BAD_INPUT, "alignment is 48");
    put_u32_key(&b, "a\033[2J", 1);
    assert_refused(PS_BAD_INPUT, "not text");
    put_key(&b, "odd", 13);
    assert_refused(PS_BAD_INPUT, "unknown value type 13");
    put_array_key(&b, "nest", 9, 1);
    assert_refused(PS_UNSUPPORTED, "array of arrays");
}

static void test_limits(void **state)
{
    (void)state;
    put_start(&b);
    b.bytes[15] = 0x80;
    assert_refused(PS_BAD_INPUT, "tensors, over the limit of 262144");
    b.bytes[20] = 1;
    assert_refused(PS_BAD_INPUT, "keys, over the limit of 65536");
    put_array_key(&b, "long", 10, 1ULL << 61);
    assert_refused(PS_BAD_INPUT, "array, over the limit of 4194304");
    put_key(&b, "long", 8);
    put_number(&b, UINT64_MAX, 8);
    assert_refused(PS_BAD_INPUT, "string, over the limit of 67108864");
    put_array_key(&b, "long", 8, PS_GGUF_MAX_ELEMENTS);
    assert_refused(PS_BAD_INPUT, "truncated");
}

static void test_bad_tensors(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint64_t type, row_length, n_rows, offset;
        ps_status status;
        const char *words;
    } seconds[] = {
        {"a", 0, 8, 1, 64, PS_BAD_INPUT, "tensor a occurs twice"},
        {"b", 4, 32, 1, 64, PS_UNSUPPORTED, "tensor b has the unknown type id 4"},
        {"b", 400, 32, 1, 64, PS_UNSUPPORTED, "tensor b has the unknown type id 400"},
        {"b", 12, 128, 2, 64, PS_BAD_INPUT, "rows of 128 values, not whole Q4_K blocks"},
        {"b", 0, 8, 1, 32, PS_BAD_INPUT, "tensors a and b overlap"},
        {"b", 0, 8, 1, 68, PS_BAD_INPUT, "off the alignment of 32"},
        {"b", 0, 8, 1, UINT64_MAX - 31, PS_BAD_INPUT, "impossible offset"},
        {"b", 0, 1ULL << 32, 1ULL << 32, 64, PS_BAD_INPUT, "impossibly large"},
        {"b", 0, 1ULL << 62, 1, 64, PS_BAD_INPUT, "impossibly large"},
        {"b", 0, 8, 3, 64, PS_BAD_INPUT, "need at least 288 bytes, but it has 256"},
    };
    put_start(&b);
    for (size_t i = 0; i < PS_COUNT(seconds); i++) {
        put_tensor(&b, "a", 0, 9, 1, 0);
        put_tensor(&b, seconds[i].name, seconds[i].type, seconds[i].row_length, seconds[i].n_rows,
                   seconds[i].offset);
        put_data(&b, 128);
        assert_refused(seconds[i].status, seconds[i].words);
    }
    put_tensor(&b, "a", 0, 1, 1, 0);
    b.bytes[24 + 9] = 5;
    assert_refused(PS_BAD_INPUT, "5 dimensions");
}

static void test_every_truncation(void **state)
{
    (void)state;
    put_sample();
    for (size_t length = b.length - 1; length > 0; length--) {
        put_sample();
        b.length = length;
        char words[64];
        snprintf(words, sizeof words, "but it has %zu; resume", length);
        assert_refused(PS_BAD_INPUT, words);
    }
}

static void assert_sound(const ps_gguf *gguf)
{
    uint64_t end = 24;
    for (size_t i = 0; i < gguf->n_tensors; i++) {
        const ps_gguf_tensor *t = &gguf->tensors[i];
        assert_ptr_equal(ps_gguf_find_tensor(gguf, t->name), t);
        assert_int_equal(t->bytes, ps_quant_bytes(t->type, t->dims[0]) * t->dims[1] * t->dims[2] *
                                       t->dims[3]);
        assert_in_range(t->offset, end, b.length);
        assert_in_range(t->bytes, 0, b.length - t->offset);
        end = t->offset + t->bytes;
    }
    assert_in_range(gguf->memory_bytes, 1, 64 * PS_KIB);
}

static void test_mutations(void **state)
{
    (void)state;
    enum { N_TRIALS = 20000 };
    ps_random random = {1};
    size_t n_accepted = 0;
    for (int trial = 0; trial < N_TRIALS; trial++) {
        const uint32_t header_bytes = (uint32_t)put_sample();
        for (int i = 0; i <= trial % 3; i++)
            b.bytes[ps_random_below(&random, header_bytes)] =
                (uint8_t)ps_random_below(&random, trial % 2 ? 256 : 14);
        ps_gguf *gguf;
        const ps_status status = parse_bytes(&gguf, &b, &err);
        if (status == PS_OK)
            assert_sound(gguf);
        else
            assert_refused(status == PS_UNSUPPORTED ? status : PS_BAD_INPUT, "test.gguf");
        n_accepted += status == PS_OK;
        ps_gguf_close(gguf);
    }
    assert_in_range(n_accepted, N_TRIALS / 20, N_TRIALS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tensors),          cmocka_unit_test(test_header_alone),
        cmocka_unit_test(test_values),           cmocka_unit_test(test_number_kinds),
        cmocka_unit_test(test_foreign_files),    cmocka_unit_test(test_bad_metadata),
        cmocka_unit_test(test_limits),           cmocka_unit_test(test_bad_tensors),
        cmocka_unit_test(test_every_truncation), cmocka_unit_test(test_mutations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
