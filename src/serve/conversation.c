#include "serve/conversation.h"

#include <stdlib.h>
#include <string.h>

#include "serve/api/text.h"

static ps_status add_message(ps_conversation *c, const char *role, ps_prompt content,
                             ps_prompt reasoning, ps_error *err)
{
    json_t *message = json_pack(
        "{ss so so*}", "role", role, "content",
        ps_json_mended(content.bytes ? content.bytes : "", content.length), "reasoning_content",
        reasoning.length ? ps_json_mended(reasoning.bytes, reasoning.length) : NULL);
    return json_array_append_new(c->messages, message) ? ps_fail_memory(err, "the chat") : PS_OK;
}

ps_status ps_conversation_start(ps_conversation *c, const char *system_prompt, ps_error *err)
{
    c->variables = json_pack("{s[]}", "messages");
    if (json_object_update_missing(c->variables, c->model.variables))
        return ps_fail_memory(err, "the chat");
    c->messages = json_object_get(c->variables, "messages");
    if (!system_prompt)
        return PS_OK;
    c->n_standing = 1;
    return add_message(c, "system", (ps_prompt){(char *)system_prompt, strlen(system_prompt)},
                       (ps_prompt){0}, err);
}

void ps_conversation_clear(ps_conversation *c)
{
    while (json_array_size(c->messages) > c->n_standing)
        json_array_remove(c->messages, json_array_size(c->messages) - 1);
}

void ps_conversation_free(ps_conversation *c)
{
    ps_reply_destroy(c->reply);
    ps_tokens_free(&c->prompt);
    free(c->content.bytes);
    free(c->reasoning.bytes);
    json_decref(c->variables);
    ps_frontend_close(&c->model);
}

ps_status ps_conversation_ask(ps_conversation *c, ps_prompt text, const char *advice,
                              penstock_request *request, ps_error *err)
{
    PS_TRY(add_message(c, "user", text, (ps_prompt){0}, err));
    c->prompt.count = 0;
    ps_status status =
        ps_chat_format_encode(c->model.chat, c->variables, &c->prompt, &c->style, err);
    if (status == PS_OK && c->prompt.count >= c->model.context)
        status = ps_fail(err, PS_BAD_INPUT,
                         "with that message the chat has %zu tokens, and the context is %u; "
                         "shorten it%s, or raise params.context",
                         c->prompt.count, c->model.context, advice);
    ps_refusal why;
    if (status == PS_OK && ps_prompt_check(&c->prompt, &c->model, NULL, "the chat", &why) != PS_OK)
        status = ps_fail(err, PS_BAD_INPUT, "%s", why.error.message);
    if (status != PS_OK) {
        json_array_remove(c->messages, json_array_size(c->messages) - 1);
        return status;
    }
    request->prompt = c->prompt.ids;
    request->n_prompt = c->prompt.count;
    c->content.length = c->reasoning.length = 0;
    ps_reply_destroy(c->reply);
    return ps_reply_create(&c->reply, c->style, NULL, err);
}

static ps_status append(ps_prompt *text, const char *bytes, size_t length, ps_error *err)
{
    char *longer = realloc(text->bytes, text->length + length + 1);
    if (!longer)
        return ps_fail_memory(err, "the reply");
    if (length)
        memcpy(longer + text->length, bytes, length);
    *text = (ps_prompt){longer, text->length + length};
    return PS_OK;
}

ps_status ps_conversation_push(ps_conversation *c, ps_reply_piece *piece, const char *text,
                               size_t length, bool is_last, ps_error *err)
{
    PS_TRY(ps_reply_push(c->reply, piece, text, length, is_last, err));
    PS_TRY(append(&c->content, piece->content, piece->content_length, err));
    return append(&c->reasoning, piece->reasoning, piece->reasoning_length, err);
}

ps_status ps_conversation_keep_reply(ps_conversation *c, ps_error *err)
{
    return add_message(c, "assistant", c->content, c->reasoning, err);
}
