/* Which vocabularies may draft for which, on small ones that differ as published ones do. */
#include "tests/support/unit.h"

#include "base/size.h"
#include "tests/model/gguf_bytes.h"
#include "text/tokenizer/tokenizer.h"

enum { NORMAL = 1, CONTROL = 3, ADDED = 4, UNUSED = 5, MAX_RUNS = 4 };

/* Tokens spelled as a prefix, a rising number and a suffix. */
typedef struct {
    const char *prefix, *suffix;
    uint32_t first, count, type;
} run;

typedef struct {
    const char *name;
    run target[MAX_RUNS], draft[MAX_RUNS];
    const char *refusal; /* NULL if each may draft for the other */
    const char *draft_model;
} pair;

/* clang-format off */
#define WORDS(first, count) {"w", "", first, count, NORMAL}
#define PADDING(first, count, type) {"[PAD", "]", first, count, type}
#define RESERVED(first, count, type) {"<|reserved_", "|>", first, count, type}

static pair pairs[] = {
    {"the same", {WORDS(0, 50)}, {WORDS(0, 50)}, NULL, "gpt2"},
    {"Qwen's padding", {WORDS(0, 50), PADDING(50, 399, UNUSED)},
     {WORDS(0, 50), PADDING(50, 271, UNUSED)}, NULL, "gpt2"},
    {"padding typed as added", {WORDS(0, 50), PADDING(50, 399, ADDED)}, {WORDS(0, 50)}, NULL, "gpt2"},
    {"Llama's reserved tokens", {WORDS(0, 50), RESERVED(0, 256, CONTROL)},
     {WORDS(0, 50), {"[tool", "]", 0, 3, CONTROL}, RESERVED(0, 253, CONTROL)}, NULL, "gpt2"},
    {"reserved tokens typed as text", {WORDS(0, 50), RESERVED(0, 256, NORMAL)},
     {WORDS(0, 50), RESERVED(3, 256, NORMAL)}, NULL, "gpt2"},
    {"chat tokens in padding", {WORDS(0, 50), {"<think", ">", 0, 4, ADDED}, PADDING(54, 9, UNUSED)},
     {WORDS(0, 50), PADDING(50, 13, UNUSED)}, NULL, "gpt2"},
    {"types alone", {WORDS(0, 300)}, {{"w", "", 0, 300, ADDED}}, NULL, "gpt2"},
    {"a few more words", {WORDS(0, 178)}, {WORDS(0, 50)}, NULL, "gpt2"},
    {"many more words", {WORDS(0, 179)}, {WORDS(0, 50)},
     "in 129 tokens: token 50 is absent in the draft and \"w50\" in the model", "gpt2"},
    {"many added words", {WORDS(0, 50), PADDING(50, 200, UNUSED)},
     {WORDS(0, 50), {"x", "", 0, 200, ADDED}},
     "token 50 is \"x0\" in the draft and \"[PAD50]\" in the model", "gpt2"},
    {"one other word", {WORDS(0, 50)}, {WORDS(0, 4), WORDS(400, 1), WORDS(5, 45)},
     "in 1 token: token 4 is \"w400\" in the draft and \"w4\" in the model", "gpt2"},
    {"shifted words", {WORDS(0, 3), RESERVED(0, 2, CONTROL), WORDS(3, 47)}, {WORDS(0, 50)},
     "token 3 is \"w3\" in the draft and \"<|reserved_0|>\" in the model", "gpt2"},
    {"another family", {WORDS(0, 50)}, {WORDS(0, 50)},
     "is SentencePiece, and the model's is byte-level BPE", "llama"},
};
/* clang-format on */

static ps_error err;

static ps_tokenizer *load(ps_gguf **gguf, const char *model, const run *runs)
{
    static gguf_bytes b;
    uint32_t size = 0;
    for (size_t r = 0; r < MAX_RUNS; r++)
        size += runs[r].count;
    put_start(&b);
    put_string_key(&b, "tokenizer.ggml.model", model);
    put_array_key(&b, "tokenizer.ggml.tokens", PS_GGUF_STRING, size);
    for (const run *r = runs; r < runs + MAX_RUNS; r++) {
        for (uint32_t i = 0; i < r->count; i++) {
            char spelling[32];
            snprintf(spelling, sizeof spelling, "%s%u%s", r->prefix, r->first + i, r->suffix);
            put_string(&b, spelling);
        }
    }
    put_array_key(&b, "tokenizer.ggml.token_type", PS_GGUF_I32, size);
    for (const run *r = runs; r < runs + MAX_RUNS; r++)
        for (uint32_t i = 0; i < r->count; i++)
            put_number(&b, r->type, 4);
    ps_tokenizer *tokenizer;
    assert_ok(parse_bytes(gguf, &b, &err));
    assert_ok(ps_tokenizer_create(&tokenizer, *gguf, NULL, &err));
    return tokenizer;
}

static void test_pair(void **state)
{
    const pair *p = *state;
    ps_gguf *files[2];
    ps_tokenizer *first = load(&files[0], "gpt2", p->target);
    ps_tokenizer *second = load(&files[1], p->draft_model, p->draft);
    if (p->refusal) {
        assert_fails(ps_tokenizer_check_draft(first, second, &err), PS_UNSUPPORTED, p->refusal);
        assert_int_equal(ps_tokenizer_check_draft(second, first, &err), PS_UNSUPPORTED);
    } else {
        assert_ok(ps_tokenizer_check_draft(first, second, &err));
        assert_ok(ps_tokenizer_check_draft(second, first, &err));
    }
    ps_tokenizer_destroy(first);
    ps_tokenizer_destroy(second);
    ps_gguf_close(files[0]);
    ps_gguf_close(files[1]);
}

int main(void)
{
    struct CMUnitTest tests[PS_COUNT(pairs)];
    for (size_t i = 0; i < PS_COUNT(pairs); i++)
        tests[i] = (struct CMUnitTest){pairs[i].name, test_pair, NULL, NULL, &pairs[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
