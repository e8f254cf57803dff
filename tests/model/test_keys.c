/* Every row of the table of keys, with values that it must accept and values that it must not. */
#include "tests/support/unit.h"

#include <math.h>
#include <stdio.h>

#include "model/keys.h"
#include "tests/model/gguf_bytes.h"

static ps_error err;
static ps_shape shape = {.n_vocab = 300,
                         .norm_eps = 1e-5F,
                         .ropes = {{.n_pairs = 32, .base = 1e4F}},
                         .layers = &shape.largest,
                         .n_layers = 1,
                         .largest.head_size = 64};

/* A key that the pattern matches. */
static void spell(char *key, const char *pattern)
{
    key += sprintf(key, "%s", pattern[0] == '.' ? shape.arch->name : "");
    for (const char *c = pattern; *c; c++) {
        *key++ = (char)(*c == '*' ? 'x' : *c == '[' ? c[1] : *c);
        if (*c == '[')
            c = strchr(c, ']');
    }
    *key = '\0';
}

static ps_status check_bytes(const gguf_bytes *b, const ps_shape *known)
{
    ps_gguf *gguf;
    assert_ok(parse_bytes(&gguf, b, &err));
    const ps_status status = ps_keys_check(gguf, known, &err);
    ps_gguf_close(gguf);
    return status;
}

static ps_status check_numbers(const char *key, const ps_shape *known, double first, double second)
{
    static gguf_bytes b;
    put_start(&b);
    put_array_key(&b, key, PS_GGUF_F32, 2);
    put_bytes(&b, (float[]){(float)first, (float)second}, 2 * sizeof(float));
    return check_bytes(&b, known);
}

static ps_status check_text(const char *key, const char *text)
{
    static gguf_bytes b;
    put_start(&b);
    put_string_key(&b, key, text);
    return check_bytes(&b, &shape);
}

static void check_rule(const ps_key_rule *rule)
{
    const double odd = 7.5;
    char key[128];
    spell(key, rule->pattern);
    if (!rule->effect) {
        assert_true(rule->use == PS_KEY_OBEYED || rule->use == PS_KEY_INERT);
        assert_ok(check_numbers(key, &shape, odd, odd));
        return;
    }
    double neutral = odd;
    if (rule->texts) {
        assert_ok(check_text(key, "reference"));
    } else if (rule->use == PS_KEY_NEUTRAL) {
        neutral = rule->own ? rule->own(&shape) : rule->numbers[0];
        assert_ok(check_numbers(key, &shape, neutral, rule->own ? neutral : rule->numbers[1]));
    }
    assert_fails(check_numbers(key, &shape, neutral, odd), PS_UNSUPPORTED, key);
    assert_fails(check_numbers(key, &shape, neutral, NAN), PS_UNSUPPORTED, rule->effect);
    assert_fails(check_text(key, "odd"), PS_UNSUPPORTED, key);
    const bool is_tokenizers = strncmp(key, "tokenizer.", strlen("tokenizer.")) == 0;
    assert_int_equal(check_numbers(key, NULL, odd, odd), is_tokenizers ? PS_UNSUPPORTED : PS_OK);
}

static void test_every_rule(void **state)
{
    (void)state;
    assert_ok(ps_arch_find(&shape.arch, "qwen3", "test", &err));
    for (size_t i = 0; i < ps_key_rule_count; i++)
        check_rule(&ps_key_rules[i]);
    assert_ok(check_text("qwen3moe.attention.causal", "another architecture's"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_rule)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
