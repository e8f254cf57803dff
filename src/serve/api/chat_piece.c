#include <inttypes.h>

#include "base/random.h"
#include "serve/api/choice.h"
#include "serve/api/logprobs.h"
#include "serve/api/tools.h"

/* Its id differs from turn to turn, even with one seed. */
static json_t *call_of(const ps_choice *c, const json_t *function)
{
    const ps_task *task = &c->request->tasks[c->index];
    ps_random id = {task->sampling.seed ^ ((uint64_t)task->n_prompt << 32 | c->n_calls)};
    json_t *index = c->request->streams ? json_integer(c->n_calls) : NULL;
    return json_pack("{so* so ss sO}", "index", index, "id",
                     json_sprintf("call_%016" PRIx64, ps_random_next(&id)), "type", "function",
                     "function", function);
}

static bool add_calls(json_t *message, ps_choice *c, const json_t *functions)
{
    json_t *calls = json_array();
    bool is_good = calls;
    for (size_t i = 0;
         is_good && i < json_array_size(functions) && !(c->request->has_one_call && c->n_calls);
         i++, c->n_calls++) {
        /* A stream must not hand out a call that will fail its response. */
        const json_t *function = json_array_get(functions, i);
        if (ps_tools_check_call(c->request, function, &(ps_error){0}) == PS_OK)
            is_good = json_array_append_new(calls, call_of(c, function)) == 0;
    }
    is_good =
        is_good && (!json_array_size(calls) || json_object_set(message, "tool_calls", calls) == 0);
    json_decref(calls);
    return is_good;
}

static bool add_text(json_t *message, const char *key, const char *text, size_t length)
{
    return !length || json_object_set_new(message, key, json_stringn(text, length)) == 0;
}

static json_t *message_of(ps_choice *c, const ps_outcome *so_far, bool is_last)
{
    const ps_request *request = c->request;
    const size_t length = so_far->text_length - c->text_length;
    ps_reply_piece piece = {0};
    ps_error err;
    if ((!c->reply && ps_reply_create(&c->reply, request->style, request->tools, &err) != PS_OK) ||
        (!c->has_ended &&
         ps_reply_push(c->reply, &piece, length ? so_far->text + c->text_length : "", length,
                       is_last, &err) != PS_OK))
        return NULL;
    const bool is_only_calls = !request->streams && json_array_size(piece.calls);
    json_t *message = c->has_begun ? json_object()
                                   : json_pack("{ss ss?}", "role", "assistant", "content",
                                               is_only_calls ? NULL : "");
    if (add_text(message, "content", piece.content, piece.content_length) &&
        add_text(message, "reasoning_content", piece.reasoning,
                 request->hides_reasoning ? 0 : piece.reasoning_length) &&
        add_calls(message, c, piece.calls))
        return message;
    json_decref(message);
    return NULL;
}

static json_t *logprobs_of(ps_choice *c, const ps_outcome *so_far)
{
    if (!c->request->tasks[c->index].wants_logprobs)
        return json_null();
    json_t *entries = json_array();
    for (; c->n_tokens < so_far->n_tokens; c->n_tokens++) {
        json_t *entry =
            ps_logprobs_chat_entry(c->request->model->tokenizer, so_far->tokens[c->n_tokens],
                                   &so_far->logprobs[c->n_tokens]);
        if (json_array_append_new(entries, entry)) {
            json_decref(entries);
            return NULL;
        }
    }
    return json_pack("{so}", "content", entries);
}

json_t *ps_chat_piece(ps_choice *choice, const ps_outcome *so_far, bool is_last, bool *is_empty)
{
    const uint32_t n_listed = choice->n_tokens;
    json_t *message = message_of(choice, so_far, is_last), *logprobs = logprobs_of(choice, so_far);
    *is_empty = !json_object_size(message) && choice->n_tokens == n_listed;
    return json_pack("{si so so}", "index", (int)choice->index,
                     choice->request->streams ? "delta" : "message", message, "logprobs", logprobs);
}
