/* Responses, from outcomes written by hand. */
#include "tests/api/rig.h"

#include "base/random.h"
#include "base/size.h"
#include "base/utf8.h"
#include "serve/api/text.h"

static ps_request *request;
static ps_response *response;
static json_t *written;
static ps_error err;

/* Token i gets -(i + 1), and has no rivals. */
static ps_token_logprobs plain[CONTEXT];

static void forget(void)
{
    json_decref(written);
    written = NULL;
    ps_response_destroy(response);
    ps_request_destroy(request);
}

static void begin(json_t *body)
{
    forget();
    ps_refusal why;
    require(ps_request_parse(&request, PS_COMPLETIONS, body, &model, &why) == PS_OK, "%s",
            why.error.message);
    json_decref(body);
    assert_ok(ps_response_create(&response, request, &err));
}

static void add(uint32_t index, ps_outcome outcome)
{
    assert_false(ps_response_is_whole(response));
    outcome.prompt_logprobs = plain;
    outcome.logprobs = outcome.logprobs ? outcome.logprobs : plain;
    outcome.text_length = outcome.text ? strlen(outcome.text) : 0;
    assert_ok(ps_response_add(response, &request->tasks[index], &outcome, &err));
}

static const json_t *body_of(void)
{
    if (!written)
        written = rig_printed(response, 1, 77);
    assert_non_null(written);
    return written;
}

static const json_t *of_choice(const char *key)
{
    const json_t *choice = json_array_get(json_object_get(body_of(), "choices"), 0);
    const json_t *value = json_object_get(choice, key);
    return value ? value : json_object_get(json_object_get(choice, "logprobs"), key);
}

#define GENERATED(...)                                                                             \
    .tokens = (const int32_t[]){__VA_ARGS__},                                                      \
    .n_tokens = sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)

static void test_choices_in_any_order(void **state)
{
    (void)state;
    begin(rig_json("{'prompt': [[1, 5, 9], [1, 7]], 'n': 2}"));
    add(3, (ps_outcome){.end = PS_END_TOKEN, GENERATED(EOS), .n_cached = 1});
    add(0, (ps_outcome){.end = PS_END_LENGTH, GENERATED(A, B), .text = "ab"});
    add(2, (ps_outcome){.end = PS_END_STOP_STRING, GENERATED(B, A), .text = "b", .n_cached = 1});
    add(1, (ps_outcome){.end = PS_END_LENGTH, GENERATED(A), .text = "a", .n_cached = 2});
    assert_json(body_of(),
                "{'id': 'cmpl-0000000000000001',"
                " 'object': 'text_completion', 'created': 77, 'model': 'rig.gguf',"
                " 'choices': ["
                "  {'index': 0, 'text': 'ab', 'logprobs': null, 'finish_reason': 'length'},"
                "  {'index': 1, 'text': 'a', 'logprobs': null, 'finish_reason': 'length'},"
                "  {'index': 2, 'text': 'b', 'logprobs': null, 'finish_reason': 'stop'},"
                "  {'index': 3, 'text': '', 'logprobs': null, 'finish_reason': 'stop'}],"
                " 'usage': {'prompt_tokens': 5, 'completion_tokens': 6, 'total_tokens': 11,"
                "  'prompt_tokens_details': {'cached_tokens': 1}}}");
}

static void test_an_echo_is_the_text_as_given(void **state)
{
    (void)state;
    begin(rig_json("{'prompt': 'aé</s>b\\u0000', 'echo': true, 'logprobs': 0}"));
    add(0, (ps_outcome){GENERATED(AB, EOS), .text = "ab"});
    assert_json(of_choice("text"), "'aé</s>b\\u0000ab'");
    assert_json(of_choice("tokens"), "['<s>', ' a', 'bytes:\\\\xc3', 'bytes:\\\\xa9', '</s>', ' ',"
                                     " 'b', 'bytes:\\\\x00', 'ab', '</s>']");
    assert_json(of_choice("text_offset"), "[0, 0, 1, 1, 2, 6, 6, 7, 8, 10]");
    assert_json(of_choice("token_logprobs"),
                "[null, -1.0, -2.0, -3.0, -4.0, -5.0, -6.0, -7.0, -1.0, -2.0]");
    assert_json(json_array_get(of_choice("top_logprobs"), 0), "null");
    assert_json(json_array_get(of_choice("top_logprobs"), 1), "{' a': -1.0}");
}

static void test_characters_spread_over_tokens(void **state)
{
    (void)state;
    begin(json_pack("{s[iiiiiii] sb si}", "prompt", BYTES + 0xF0, BYTES + 0x9F, BYTES + 0x8C,
                    BYTES + 0x8A, BYTES + 0xC3, BYTES + '(', BYTES + 0xF0, "echo", true, "logprobs",
                    0));
    add(0, (ps_outcome){0});
    assert_json(of_choice("text"), "'🌊\\ufffd(\\ufffd'");
    assert_json(of_choice("text_offset"), "[0, 0, 0, 0, 1, 2, 3]");
}

static void test_offsets_end_with_the_text(void **state)
{
    (void)state;
    begin(rig_json("{'prompt': 'b', 'logprobs': 0, 'stop': 'bab'}"));
    add(0, (ps_outcome){GENERATED(AB, AB), .text = "a"});
    assert_json(of_choice("tokens"), "['ab', 'ab']");
    assert_json(of_choice("text_offset"), "[0, 1]");
}

static void test_tokens_that_print_alike(void **state)
{
    (void)state;
    const ps_token_logprobs score = {-9, 3, {{MIMIC, -1}, {BYTES + 'a', -2}, {BYTES + 0x80, -3}}};
    begin(rig_json("{'prompt': 'b', 'logprobs': 3}"));
    add(0, (ps_outcome){GENERATED(A), .text = "a", .logprobs = &score});
    assert_json(
        of_choice("top_logprobs"),
        "[{'token_id:100': -1.0, 'token_id:100 ': -2.0, 'bytes:\\\\x80': -3.0, 'a': -9.0}]");
}

static void test_one_failed_task_fails_the_request(void **state)
{
    (void)state;
    begin(rig_json("{'prompt': 'b', 'n': 3}"));
    add(0, (ps_outcome){0});
    assert_null(ps_response_failure(response));
    add(1, (ps_outcome){.failure = &(ps_error){"NaN \xFF"}});
    add(2, (ps_outcome){0});
    assert_true(ps_response_is_whole(response));
    written = ps_refusal_json(ps_response_failure(response));
    assert_json(written, "{'message': 'NaN \\ufffd', 'type': 'server_error', 'param': null,"
                         " 'code': 'generation_failed'}");
}

/* Any tokens give valid JSON that loses no rival, and offsets that rise within the text. */
static void test_any_tokens(void **state)
{
    (void)state;
    ps_random random = {2};
    for (int trial = 0; trial < 300; trial++) {
        enum { N = 12 };
        int32_t tokens[N];
        ps_token_logprobs logprobs[N] = {0};
        size_t n_keys[N];
        json_t *prompt = json_array();
        for (int i = 0; i < N; i++) {
            json_array_append_new(prompt, json_integer(ps_random_below(&random, N_VOCAB)));
            tokens[i] = (int32_t)ps_random_below(&random, N_VOCAB);
            logprobs[i] = (ps_token_logprobs){.logprob = -0.1F, .n_top = PS_MAX_TOP};
            n_keys[i] = PS_MAX_TOP + 1;
            const uint32_t first = ps_random_below(&random, N_VOCAB);
            for (uint32_t k = 0; k < PS_MAX_TOP;
                 k++) { /* this step leads from a byte to its letter */
                logprobs[i].top[k].token = (int32_t)((first + k / 2 + k % 2 * 160) % N_VOCAB);
                n_keys[i] -= logprobs[i].top[k].token == tokens[i];
            }
        }
        json_t *text = ps_json_decoded(model.tokenizer, tokens, N, NULL);
        begin(json_pack("{so sb si}", "prompt", prompt, "echo", true, "logprobs", PS_MAX_TOP));
        add(0, (ps_outcome){.tokens = tokens, N, json_string_value(text), .logprobs = logprobs});
        json_decref(text);

        const json_t *whole = of_choice("text");
        json_int_t offset = 0;
        for (size_t i = 0; i < (size_t)2 * N; i++) {
            const json_int_t next = json_integer_value(json_array_get(of_choice("text_offset"), i));
            assert_in_range(next, offset,
                            ps_utf8_count(json_string_value(whole), json_string_length(whole)));
            offset = next;
            if (i < N)
                continue;
            const json_t *top = json_array_get(of_choice("top_logprobs"), i);
            const char *name = json_string_value(json_array_get(of_choice("tokens"), i));
            assert_int_equal(json_object_size(top), n_keys[i - N]);
            assert_true((float)json_real_value(json_object_get(top, name)) == -0.1F);
        }
    }
}

int main(void)
{
    for (size_t i = 0; i < PS_COUNT(plain); i++)
        plain[i].logprob = -(float)(i + 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_choices_in_any_order),
        cmocka_unit_test(test_an_echo_is_the_text_as_given),
        cmocka_unit_test(test_characters_spread_over_tokens),
        cmocka_unit_test(test_offsets_end_with_the_text),
        cmocka_unit_test(test_tokens_that_print_alike),
        cmocka_unit_test(test_one_failed_task_fails_the_request),
        cmocka_unit_test(test_any_tokens),
    };
    const int n_failed = cmocka_run_group_tests(tests, rig_open, rig_close);
    forget();
    return n_failed;
}
