/* The tokenizer's rules, on vocabularies small enough to work out by hand. */
#include "tests/support/unit.h"

#include "base/random.h"
#include "tests/model/gguf_bytes.h"
#include "text/tokenizer/tokenizer.h"

#define KEY(name) "tokenizer.ggml." name
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static gguf_bytes b;
static ps_gguf *gguf;
static ps_tokenizer *tokenizer;
static ps_error err;
static int n_notices;

static void put_list(const char *key, const char *const *strings)
{
    size_t n = 0;
    while (strings[n])
        n++;
    put_array_key(&b, key, 8, n);
    for (size_t i = 0; i < n; i++)
        put_string(&b, strings[i]);
}

/* One digit for each token. */
static void put_digits(const char *key, const char *digits)
{
    put_array_key(&b, key, 5, strlen(digits));
    for (; *digits; digits++)
        put_number(&b, *digits - '0', 4);
}

static void begin(const char *model, const char *const *tokens)
{
    put_start(&b);
    put_string_key(&b, KEY("model"), model);
    put_list(KEY("tokens"), tokens);
}

static void count_notice(void *context, const char *text)
{
    (void)context, (void)text;
    n_notices++;
}

static int unload(void **state)
{
    (void)state;
    ps_tokenizer_destroy(tokenizer);
    ps_gguf_close(gguf);
    return 0;
}

static ps_status load(void)
{
    unload(NULL);
    n_notices = 0;
    assert_ok(parse_bytes(&gguf, &b, &err));
    return ps_tokenizer_create(&tokenizer, gguf, &(ps_monitor){.notice = count_notice}, &err);
}

/* `expected` has each token's spelling and a comma. Returns the bytes lost. */
static size_t assert_encodes(const char *text, unsigned flags, const char *expected)
{
    ps_tokens tokens = {0};
    assert_ok(ps_tokens_append(&tokens, 77, &err));
    assert_ok(ps_tokenizer_encode(tokenizer, text, strlen(text), flags, &tokens, &err));
    assert_int_equal(tokens.ids[0], 77);
    char found[256] = "";
    for (size_t i = 1, n = 0; i < tokens.count; i++)
        n += (size_t)snprintf(found + n, sizeof found - n, "%s,",
                              ps_tokenizer_spelling(tokenizer, tokens.ids[i]));
    assert_string_equal(found, expected);
    const size_t n_lost_bytes = tokens.n_lost_bytes;
    ps_tokens_free(&tokens);
    return n_lost_bytes;
}

static void assert_pieces(const char *const *expected)
{
    for (int32_t id = 0; expected[id]; id++) {
        size_t length;
        const char *piece = ps_tokenizer_piece(tokenizer, id, &length);
        require(length == strlen(expected[id]) && memcmp(piece, expected[id], length) == 0,
                "piece %d is \"%.*s\"", id, (int)length, piece);
    }
}

static void test_sentencepiece(void **state)
{
    (void)state;
    begin("llama",
          LIST("<unk>", "<s>", "</s>", "▁", "a", "b", "ab", "ba", "b▁", "<0xC3>", "<0xA9>"));
    assert_ok(load());
    assert_encodes("aba", PS_ADD_SPECIAL, "<s>,▁,ab,a,"); /* the leftmost of equals */
    assert_encodes("a b a", 0, "▁,a,▁,b▁,a,");            /* a token may span a space */
    assert_encodes("", PS_ADD_SPECIAL, "<s>,");
    assert_int_equal(assert_encodes("é\xC3 ", 0, "▁,<0xC3>,<0xA9>,<0xC3>,▁,"), 0);
    assert_int_equal(assert_encodes("ü", 0, "▁,<unk>,"), 2);
    assert_pieces(LIST("<unk>", "<s>", "", " ", "a", "b", "ab", "ba", "b ", "\xC3", "\xA9", ""));

    put_digits(KEY("scores"), "00000012000");
    put_digits(KEY("token_type"), "23311111166");
    assert_ok(load());
    assert_encodes("aba", 0, "▁,a,ba,");
    assert_encodes("<s>a</s>b", PS_ADD_SPECIAL | PS_PARSE_SPECIAL, "<s>,▁,a,</s>,▁,b,");
    assert_pieces(LIST("", "", "", " "));

    put_bool_key(&b, KEY("add_space_prefix"), false);
    put_bool_key(&b, KEY("add_bos_token"), false);
    put_bool_key(&b, KEY("add_eos_token"), true);
    assert_ok(load());
    assert_encodes("a", PS_ADD_SPECIAL, "a,</s>,");
    assert_encodes("a</s>", PS_ADD_SPECIAL | PS_PARSE_SPECIAL, "a,</s>,");
    assert_encodes("</s> a", PS_PARSE_SPECIAL, "</s>,▁,a,");
    put_string_key(&b, "general.name", "Phi-3 mini");
    assert_ok(load());
    assert_encodes("</s> \na<s> a", PS_PARSE_SPECIAL, "</s>,a,<s>,▁,a,");
}

static void test_bpe(void **state)
{
    (void)state;
    begin("gpt2", LIST("a", "b", "Ġ", "ab", "ba", "aba", "Ġb", "中"));
    assert_ok(load());
    assert_int_equal(n_notices, 1);
    assert_int_equal(ps_tokenizer_bos(tokenizer), PS_NO_TOKEN);
    assert_int_equal(assert_encodes("a\4b b", PS_ADD_SPECIAL, "a,b,Ġ,b,"), 1);
    assert_pieces(LIST("a", "b", " ", "ab", "ba", "aba", " b", "中"));

    put_list(KEY("merges"), LIST("b a", "a b", "Ġ b", "a a", "b a"));
    put_u32_key(&b, KEY("bos_token_id"), 7);
    assert_ok(load());
    assert_encodes("aba b aa", PS_ADD_SPECIAL, "a,ba,Ġb,Ġ,a,a,");

    put_string_key(&b, KEY("pre"), "llama-bpe");
    assert_ok(load());
    assert_int_equal(n_notices, 0);
    assert_encodes("aba aba", PS_ADD_SPECIAL, "中,aba,Ġ,a,ba,");
}

static void test_special_tokens(void **state)
{
    (void)state;
    begin("gpt2", LIST("a", "b", "c", "ab", "bcc", "cac", "  ", "unused", ""));
    put_digits(KEY("token_type"), "111443454");
    assert_ok(load());
    assert_encodes("ababcc   ", 0, "ab,a,bcc,  ,"); /* the longer wins, though it starts later */
    assert_encodes("cac", 0, "c,a,c,");
    assert_encodes("caccac", PS_PARSE_SPECIAL, "cac,cac,");
    assert_pieces(LIST("a", "b", "c", "ab", "bcc", "", "  ", "", ""));
}

static void assert_ends(const char *expected)
{
    for (int32_t id = 0; expected[id]; id++)
        require(ps_tokenizer_is_end(tokenizer, id) == (expected[id] == '1'), "token %d", id);
    assert_false(ps_tokenizer_is_end(tokenizer, PS_NO_TOKEN));
}

static void test_ends(void **state)
{
    (void)state;
    begin("gpt2", LIST("a", "b", "c", "<|im_end|>", "<|im_start|>", "<｜end▁of▁sentence｜>",
                       "<|fim_pad|>", "<|fim_prefix|>"));
    put_string_key(&b, KEY("pre"), "qwen2");
    assert_ok(load());
    assert_ends("000101100");
    assert_pieces(LIST("a", "b", "c", "", "<|im_start|>", "", "", ""));
    put_u32_key(&b, KEY("eos_token_id"), 0);
    put_u32_key(&b, KEY("eot_token_id"), 1);
    put_u32_key(&b, KEY("fim_pad_token_id"), 2);
    put_u32_key(&b, KEY("eom_token_id"), 8);
    assert_ok(load());
    assert_ends("111101000");
    assert_int_equal(n_notices, 1);
}

static void test_html_is_no_end(void **state)
{
    (void)state;
    begin("llama", LIST("<unk>", "<bos>", "<eos>", "</s>", "<end_of_turn>"));
    put_digits(KEY("token_type"), "23344");
    assert_ok(load());
    assert_ends("00101");
    assert_pieces(LIST("", "", "", "</s>", ""));
}

static void test_reply_tags(void **state)
{
    (void)state;
    begin("gpt2", LIST("[", "[INST]", "[THINK]", "[ARGS]", "<think>", "[e~["));
    put_digits(KEY("token_type"), "133344");
    assert_ok(load());
    assert_ends("000001");
    assert_pieces(LIST("[", "", "[THINK]", "[ARGS]", "<think>", ""));
    assert_encodes("[THINK]<think>", 0, "[,<think>,");
    assert_true(ps_tokenizer_is_reply_tag(tokenizer, 2) &&
                !ps_tokenizer_is_reply_tag(tokenizer, 1));
}

static void test_markers(void **state)
{
    (void)state;
    static const char *const types[] = {"133333", "144444"};
    for (size_t i = 0; i < 2; i++) {
        begin("gpt2",
              LIST("<", "<|end|>", "<|channel|>", "<|constrain|>", "<|return|>", "<|call|>"));
        put_digits(KEY("token_type"), types[i]);
        put_u32_key(&b, KEY("eot_token_id"), 1);
        assert_ok(load());
        assert_ends("000011");
        assert_pieces(LIST("<", "<|end|>", "<|channel|>", "<|constrain|>", "", ""));
        assert_encodes("<|end|><|constrain|><|call|>", 0, "<,<,<,");
        assert_encodes("<|end|><|constrain|>", PS_PARSE_SPECIAL, "<|end|>,<|constrain|>,");
    }
    begin("gpt2", LIST("<|end|>", "<|call|>"));
    assert_ok(load());
    assert_ends("11");
}

static void test_refusals(void **state)
{
    (void)state;
    put_start(&b);
    assert_fails(load(), PS_UNSUPPORTED, "no vocabulary");
    put_string_key(&b, KEY("model"), "llama");
    assert_fails(load(), PS_BAD_INPUT, "no tokenizer.ggml.tokens");
    begin("no_vocab", LIST("a"));
    assert_fails(load(), PS_UNSUPPORTED, "no vocabulary");
    begin("bert", LIST("a"));
    assert_fails(load(), PS_UNSUPPORTED, "tokenizer \"bert\"");
    begin("gpt2", LIST("a"));
    put_string_key(&b, KEY("pre"), "qwen9");
    assert_fails(load(), PS_UNSUPPORTED, "pre-tokenizer \"qwen9\"");
    begin("gpt2", LIST("a"));
    put_digits(KEY("merges"), "1");
    assert_fails(load(), PS_BAD_INPUT, "not array of string");
    begin("llama", LIST("a", "b"));
    assert_ok(load());
    ps_tokens tokens = {0};
    assert_fails(ps_tokenizer_encode(tokenizer, "", PS_MAX_TEXT_BYTES + 1, 0, &tokens, &err),
                 PS_USAGE, "over the limit");
    put_digits(KEY("scores"), "1");
    assert_fails(load(), PS_BAD_INPUT, "each of the 2 tokens");
}

/* Whatever a damaged vocabulary holds, a tokenizer that loads gives ids that are in it. */
static void test_damaged_vocabularies(void **state)
{
    (void)state;
    static const char text[] = "ab <s>ba\xC3 ▁Ġ\0 aab";
    ps_random random = {3};
    int n_loaded = 0;
    for (int trial = 0; trial < 3000; trial++) {
        begin(trial % 2 ? "llama" : "gpt2", LIST("a", "b", "<s>", "▁", "Ġ", "ab", "▁a", "<0xC3>"));
        put_digits(KEY("token_type"), "11311416");
        put_digits(KEY("scores"), "00000120");
        put_list(KEY("merges"), LIST("a b", "Ġ a", "a ab"));
        put_u32_key(&b, KEY("bos_token_id"), 2);
        b.bytes[ps_random_below(&random, (uint32_t)b.length)] = (uint8_t)ps_random_next(&random);
        ps_gguf *header;
        const ps_status status = parse_bytes(&header, &b, &err);
        ps_gguf_close(header);
        if (status != PS_OK || load() != PS_OK)
            continue;
        n_loaded++;
        ps_tokens tokens = {0};
        assert_ok(ps_tokenizer_encode(tokenizer, text, sizeof text,
                                      PS_ADD_SPECIAL | PS_PARSE_SPECIAL, &tokens, &err));
        for (size_t i = 0; i < tokens.count; i++)
            assert_in_range(tokens.ids[i], 0, ps_tokenizer_size(tokenizer) - 1);
        ps_tokens_free(&tokens);
    }
    assert_true(n_loaded > 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sentencepiece),
        cmocka_unit_test(test_bpe),
        cmocka_unit_test(test_special_tokens),
        cmocka_unit_test(test_ends),
        cmocka_unit_test(test_html_is_no_end),
        cmocka_unit_test(test_reply_tags),
        cmocka_unit_test(test_markers),
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_damaged_vocabularies),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
