#include "serve/api/logprobs.h"

#include "base/json.h"
#include "serve/api/text.h"

json_t *ps_logprobs_create(void)
{
    return json_pack("{s[] s[] s[] s[]}", "tokens", "token_logprobs", "top_logprobs",
                     "text_offset");
}

/* Two tokens may print alike, as a letter and its byte do. The later one then goes by its id. */
static json_t *rival_name(const ps_tokenizer *tokenizer, int32_t token, const json_t *top,
                          const json_t *reserved)
{
    json_t *name = ps_json_token_name(tokenizer, token);
    for (int n_spaces = 0;
         json_equal(name, reserved) || json_object_get(top, json_string_value(name)); n_spaces++) {
        json_decref(name);
        name = json_sprintf("token_id:%d%*s", token, n_spaces, "");
    }
    return name;
}

/* The likeliest tokens, and always the one that stands there, under its own name. Clients compare
 * its value here with the one in token_logprobs to tell a greedy token, so the two are one. */
static json_t *top_of(const ps_tokenizer *tokenizer, int32_t token, json_t *name,
                      const ps_token_logprobs *values)
{
    json_t *top = json_object();
    for (uint32_t i = 0; top && i < values->n_top; i++) {
        const bool is_own = values->top[i].token == token;
        json_t *key =
            is_own ? json_incref(name) : rival_name(tokenizer, values->top[i].token, top, name);
        top = ps_json_with(top, json_string_value(key),
                           json_real(is_own ? values->logprob : values->top[i].logprob));
        json_decref(key);
    }
    return ps_json_with(top, json_string_value(name), json_real(values->logprob));
}

static bool append(json_t *logprobs, const char *list, json_t *value)
{
    return json_array_append_new(json_object_get(logprobs, list), value) == 0;
}

bool ps_logprobs_add(json_t *logprobs, const ps_tokenizer *tokenizer, int32_t token,
                     const ps_token_logprobs *values, size_t text_offset)
{
    json_t *name = ps_json_token_name(tokenizer, token);
    return append(logprobs, "tokens", name) &&
           append(logprobs, "token_logprobs", values ? json_real(values->logprob) : json_null()) &&
           append(logprobs, "top_logprobs",
                  values ? top_of(tokenizer, token, name, values) : json_null()) &&
           append(logprobs, "text_offset", json_integer((json_int_t)text_offset));
}

static json_t *chat_token(const ps_tokenizer *tokenizer, int32_t token, float logprob)
{
    size_t length;
    const char *piece = ps_tokenizer_piece(tokenizer, token, &length);
    json_t *bytes = length ? json_array() : json_null();
    for (size_t i = 0; i < length; i++)
        bytes = ps_json_append(bytes, json_integer((uint8_t)piece[i]));
    return json_pack("{so sf so}", "token", ps_json_token_name(tokenizer, token), "logprob",
                     (double)logprob, "bytes", bytes);
}

json_t *ps_logprobs_chat_entry(const ps_tokenizer *tokenizer, int32_t token,
                               const ps_token_logprobs *values)
{
    json_t *top = json_array();
    for (uint32_t i = 0; i < values->n_top; i++)
        top = ps_json_append(top,
                             chat_token(tokenizer, values->top[i].token, values->top[i].logprob));
    return ps_json_with(chat_token(tokenizer, token, values->logprob), "top_logprobs", top);
}
