#include "tests/api/rig.h"

#include "tests/model/gguf_bytes.h"

ps_api_model model = {"rig.gguf", NULL, N_VOCAB, .context = CONTEXT};
static ps_gguf *gguf;
static ps_tokenizer *tokenizer;

int rig_open(void **state)
{
    (void)state;
    static const char *const first[] = {"<unk>", "<s>", "</s>"};
    /* The last is spelled as the byte of "a" is named where "a" itself is taken. */
    static const char *const last[] = {"▁", "a", "b", "ab", "▁a", "token_id:100"};
    static gguf_bytes b;
    put_start(&b);
    put_string_key(&b, "tokenizer.ggml.model", "llama");
    put_array_key(&b, "tokenizer.ggml.tokens", PS_GGUF_STRING, N_VOCAB);
    for (int id = 0; id < N_VOCAB; id++) {
        char byte[16];
        snprintf(byte, sizeof byte, "<0x%02X>", (id - BYTES) & 0xFF);
        put_string(&b, id < BYTES ? first[id] : id < SPACE ? byte : last[id - SPACE]);
    }
    put_array_key(&b, "tokenizer.ggml.token_type", PS_GGUF_I32, N_VOCAB);
    for (int id = 0; id < N_VOCAB; id++)
        put_number(&b, id < BYTES ? 3 : id < SPACE ? 6 : 1, 4);
    ps_error err;
    assert_ok(parse_bytes(&gguf, &b, &err));
    assert_ok(ps_tokenizer_create(&tokenizer, gguf, NULL, &err));
    model.tokenizer = tokenizer;
    return 0;
}

int rig_close(void **state)
{
    (void)state;
    ps_tokenizer_destroy(tokenizer);
    ps_gguf_close(gguf);
    return 0;
}

json_t *rig_json(const char *text)
{
    char *copy = strdup(text);
    require(copy, "no memory");
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_error_t error;
    json_t *value = json_loads(copy, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    free(copy);
    require(value, "%s: %s", text, error.text);
    return value;
}

void assert_json(const json_t *found, const char *expected)
{
    json_t *wanted = rig_json(expected);
    char *text = json_dumps(found, JSON_ENCODE_ANY);
    require(json_equal(found, wanted), "wanted %s\ngot    %s", expected, text);
    free(text);
    json_decref(wanted);
}

json_t *rig_printed(ps_response *response, uint64_t id, int64_t created)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    for (bool is_done = false; !is_done;)
        assert_true(ps_response_print(response, out, id, created, &is_done));
    fclose(out);
    json_t *body = json_loads(text, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    free(text);
    return body;
}
