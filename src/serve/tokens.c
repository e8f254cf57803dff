/* /tokenize and /detokenize, in llama.cpp's spelling and in vLLM's. */
#include "api/fields.h"
#include "api/text.h"
#include "serve/exchange.h"

/* llama.cpp adds no BOS unless asked, and vLLM does. */
static ps_status encode(ps_tokens *tokens, const json_t *body, const ps_tokenizer *tokenizer,
                        ps_refusal *why)
{
    const char *field = ps_field(body, "prompt") ? "prompt" : "content";
    const json_t *text = ps_field(body, field);
    if (!json_is_string(text))
        return ps_refuse_value(why, field, "a string", text);
    bool adds = ps_field(body, "prompt"), parses = true, has_pieces = false;
    PS_TRY(ps_field_read_flag(&adds, body, "add_special", why));
    PS_TRY(ps_field_read_flag(&adds, body, "add_special_tokens", why));
    PS_TRY(ps_field_read_flag(&parses, body, "parse_special", why));
    PS_TRY(ps_field_read_flag(&has_pieces, body, "with_pieces", why));
    if (has_pieces)
        return ps_refuse(why, "with_pieces", "unsupported_parameter",
                         "with_pieces is not supported; use /detokenize");
    return ps_tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text),
                               (adds ? PS_ADD_SPECIAL : 0) | (parses ? PS_PARSE_SPECIAL : 0),
                               tokens, &why->error);
}

enum MHD_Result ps_answer_tokenize(ps_exchange *x)
{
    ps_tokens tokens = {0};
    const ps_status status = encode(&tokens, x->body, x->service->model->tokenizer, &x->why);
    json_t *answer = json_pack("{so sI}", "tokens", ps_json_tokens(tokens.ids, tokens.count),
                               "count", (json_int_t)tokens.count);
    ps_tokens_free(&tokens);
    if (status == PS_OK)
        return ps_send_json(x, MHD_HTTP_OK, answer);
    json_decref(answer);
    return ps_send_failure(x, status);
}

enum MHD_Result ps_answer_detokenize(ps_exchange *x)
{
    const ps_api_model *model = x->service->model;
    ps_tokens tokens = {0};
    const ps_status status =
        ps_field_read_ids(&tokens, ps_field(x->body, "tokens"), model, "tokens", &x->why);
    json_t *text =
        status == PS_OK ? ps_json_spelt(model->tokenizer, tokens.ids, tokens.count) : NULL;
    ps_tokens_free(&tokens);
    return status == PS_OK
               ? ps_send_json(x, MHD_HTTP_OK, json_pack("{sO so}", "content", text, "prompt", text))
               : ps_send_failure(x, status);
}
