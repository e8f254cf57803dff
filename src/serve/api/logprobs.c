#include "serve/api/logprobs.h"

#include "serve/api/text.h"

json_t *ps_logprobs_create(void)
{
    return json_pack("{s[] s[] s[] s[]}", "tokens", "token_logprobs", "top_logprobs",
                     "text_offset");
}

static bool is_taken(const json_t *name, const json_t *top, const json_t *reserved)
{
    return name && (json_equal(name, reserved) || json_object_get(top, json_string_value(name)));
}

/* Two tokens may print alike, as a letter and its byte do. The later one then goes by its id. */
static json_t *rival_name(const ps_tokenizer *tokenizer, int32_t token, const json_t *top,
                          const json_t *reserved)
{
    json_t *name = ps_json_token_name(tokenizer, token);
    for (int n_spaces = 0; is_taken(name, top, reserved); n_spaces++) {
        json_decref(name);
        name = json_sprintf("token_id:%d%*s", token, n_spaces, "");
    }
    return name;
}

static bool put(json_t *top, const json_t *name, float logprob)
{
    return json_object_set_new(top, json_string_value(name), json_real(logprob)) == 0;
}

/* The likeliest tokens, and always the one that stands there, under its own name. Clients compare
 * its value here with the one in token_logprobs to tell a greedy token, so the two are one. */
static json_t *top_of(const ps_tokenizer *tokenizer, int32_t token, const json_t *name,
                      const ps_token_logprobs *score)
{
    json_t *top = json_object();
    bool is_good = true;
    for (uint32_t i = 0; is_good && i < score->n_top; i++) {
        if (score->top[i].token == token) {
            is_good = put(top, name, score->logprob);
            continue;
        }
        json_t *rival = rival_name(tokenizer, score->top[i].token, top, name);
        is_good = put(top, rival, score->top[i].logprob);
        json_decref(rival);
    }
    if (is_good && put(top, name, score->logprob))
        return top;
    json_decref(top);
    return NULL;
}

static bool append(json_t *logprobs, const char *list, json_t *value)
{
    return json_array_append_new(json_object_get(logprobs, list), value) == 0;
}

bool ps_logprobs_add(json_t *logprobs, const ps_tokenizer *tokenizer, int32_t token,
                     const ps_token_logprobs *score, size_t text_offset)
{
    json_t *name = ps_json_token_name(tokenizer, token);
    return append(logprobs, "tokens", name) &&
           append(logprobs, "token_logprobs", score ? json_real(score->logprob) : json_null()) &&
           append(logprobs, "top_logprobs",
                  score ? top_of(tokenizer, token, name, score) : json_null()) &&
           append(logprobs, "text_offset", json_integer((json_int_t)text_offset));
}

static json_t *chat_token(const ps_tokenizer *tokenizer, int32_t token, float logprob)
{
    size_t length;
    const char *piece = ps_tokenizer_piece(tokenizer, token, &length);
    json_t *bytes = length ? json_array() : json_null();
    for (size_t i = 0; i < length; i++) {
        if (json_array_append_new(bytes, json_integer((uint8_t)piece[i]))) {
            json_decref(bytes);
            return NULL;
        }
    }
    return json_pack("{so sf so}", "token", ps_json_token_name(tokenizer, token), "logprob",
                     (double)logprob, "bytes", bytes);
}

json_t *ps_logprobs_chat_entry(const ps_tokenizer *tokenizer, int32_t token,
                               const ps_token_logprobs *score)
{
    json_t *entry = chat_token(tokenizer, token, score->logprob);
    bool is_good = json_object_set_new(entry, "top_logprobs", json_array()) == 0;
    for (uint32_t i = 0; is_good && i < score->n_top; i++)
        is_good = append(entry, "top_logprobs",
                         chat_token(tokenizer, score->top[i].token, score->top[i].logprob));
    if (is_good)
        return entry;
    json_decref(entry);
    return NULL;
}
