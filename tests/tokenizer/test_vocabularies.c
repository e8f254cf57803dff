/* Real vocabularies, with the cases that llama.cpp publishes for them (MIT, the ggml authors). */
#include "tests/support/unit.h"

#include <pthread.h>
#include <unistd.h>

#include "base/random.h"
#include "base/size.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
    const char *name;
    bool has_every_byte, adds_space;
} vocabulary;

static ps_error err;

static void encode(const ps_tokenizer *tokenizer, const char *text, size_t length, ps_tokens *out)
{
    out->count = 0;
    assert_ok(ps_tokenizer_encode(tokenizer, text, length, 0, out, &err));
}

static void assert_round_trip(const ps_tokenizer *tokenizer, const vocabulary *v, const char *text,
                              size_t length)
{
    ps_tokens tokens = {0};
    encode(tokenizer, text, length, &tokens);
    size_t at = 0;
    for (size_t i = 0; i < tokens.count; i++) {
        size_t n;
        const char *piece = ps_tokenizer_piece(tokenizer, tokens.ids[i], &n);
        const size_t prefix = i == 0 && v->adds_space;
        require(n - prefix <= length - at && memcmp(piece + prefix, text + at, n - prefix) == 0,
                "token %zu differs from the text at byte %zu", i, at);
        at += n - prefix;
    }
    assert_true(at == length && tokens.n_lost_bytes == 0);
    ps_tokens_free(&tokens);
}

static void read_beside(char *out, size_t capacity, const char *model, const char *extension)
{
    char path[2048];
    snprintf(path, sizeof path, "%s.%s", model, extension);
    FILE *file = fopen(path, "rb");
    require(file, "%s", path);
    out[fread(out, 1, capacity - 1, file)] = '\0';
    assert_true(feof(file));
    fclose(file);
}

static void check_published_cases(const ps_tokenizer *tokenizer, const vocabulary *v,
                                  const char *path)
{
    static const char separator[] = "\n__ggml_vocab_test__\n";
    char texts[8192], lines[8192];
    read_beside(texts, sizeof texts, path, "inp");
    read_beside(lines, sizeof lines, path, "out");
    ps_tokens tokens = {0};
    size_t n_cases = 0;
    char *ids = lines;
    for (char *text = texts, *end; (end = strstr(text, separator)); n_cases++, ids++) {
        encode(tokenizer, text, (size_t)(end - text), &tokens);
        for (size_t i = 0; i < tokens.count; i++)
            require(*ids != '\n' && strtol(ids, &ids, 10) == tokens.ids[i], "case %zu, token %zu",
                    n_cases, i);
        require(*ids == '\n', "case %zu has too few tokens", n_cases);
        assert_round_trip(tokenizer, v, text, (size_t)(end - text));
        text = end + strlen(separator);
    }
    assert_true(n_cases > 40 && *ids == '\0');
    ps_tokens_free(&tokens);
}

static void check_any_bytes(const ps_tokenizer *tokenizer, const vocabulary *v)
{
    static char text[1 << 18];
    ps_random random = {2};
    for (int trial = 0; trial < 2000; trial++) {
        const size_t length = ps_random_below(&random, 48);
        for (size_t i = 0; i < length; i++)
            text[i] = (char)(ps_random_below(&random, 5) ? ps_random_below(&random, 256) : ' ');
        assert_round_trip(tokenizer, v, text, length);
    }
    for (const char *run = " a7\n\xFF"; *run; run++) {
        memset(text, *run, sizeof text);
        assert_round_trip(tokenizer, v, text, sizeof text);
    }
}

typedef struct {
    const ps_tokenizer *tokenizer;
    ps_tokens tokens;
    ps_status status;
} job;

static void *encode_numbers(void *context)
{
    job *j = context;
    for (int i = 0; i < 3000 && j->status == PS_OK; i++) {
        char text[64];
        const int n = snprintf(text, sizeof text, "The %dth line, or %X in hexadecimal", i, i);
        ps_error own;
        j->status = ps_tokenizer_encode(j->tokenizer, text, (size_t)n, 0, &j->tokens, &own);
    }
    return NULL;
}

static void check_threads(const ps_tokenizer *tokenizer)
{
    job a = {.tokenizer = tokenizer}, b = a;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, encode_numbers, &a), 0);
    encode_numbers(&b);
    pthread_join(thread, NULL);
    assert_true(a.status == PS_OK && b.status == PS_OK && a.tokens.count == b.tokens.count);
    assert_memory_equal(a.tokens.ids, b.tokens.ids, a.tokens.count * sizeof(int32_t));
    ps_tokens_free(&a.tokens);
    ps_tokens_free(&b.tokens);
}

static void test_vocabulary(void **state)
{
    const vocabulary *v = *state;
    const char *shared = getenv("PENSTOCK_SHARED"), *ci = getenv("CI");
    char path[1024];
    snprintf(path, sizeof path, "%s/tokenizers/ggml-vocab-%s.gguf", shared ? shared : "../shared",
             v->name);
    if (access(path, R_OK) != 0) {
        require(!ci || strcmp(ci, "true") != 0, "%s is missing", path);
        print_message("%s is missing\n", path);
        skip();
    }
    ps_gguf *gguf;
    ps_tokenizer *tokenizer;
    assert_ok(ps_gguf_open(&gguf, path, &err));
    assert_ok(ps_tokenizer_create(&tokenizer, gguf, NULL, &err));
    const size_t size = ps_tokenizer_size(tokenizer);
    assert_in_range(gguf->memory_bytes + ps_tokenizer_memory_bytes(tokenizer), 32 * size,
                    96 * size);
    check_published_cases(tokenizer, v, path);
    if (v->has_every_byte)
        check_any_bytes(tokenizer, v);
    check_threads(tokenizer);
    ps_tokenizer_destroy(tokenizer);
    ps_gguf_close(gguf);
}

int main(void)
{
    static vocabulary all[] = {{"llama-spm", true, true},
                               {"gpt-2", true, false},
                               {"falcon", false, false},
                               {"deepseek-coder", false, false}};
    struct CMUnitTest tests[PS_COUNT(all)];
    for (size_t i = 0; i < PS_COUNT(all); i++)
        tests[i] = (struct CMUnitTest){all[i].name, test_vocabulary, NULL, NULL, &all[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
