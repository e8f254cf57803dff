#include <stdlib.h>

#include "base/size.h"
#include "base/utf8.h"
#include "serve/api/choice.h"
#include "serve/api/logprobs.h"
#include "serve/api/text.h"

/* What stands before the generated text. */
static json_t *echo_of(const ps_request *request, const ps_api_prompt *prompt, size_t *offsets)
{
    const ps_tokenizer *tokenizer = request->model->tokenizer;
    const ps_tokens *tokens = &prompt->tokens;
    if (!prompt->text)
        return ps_json_decoded(tokenizer, tokens->ids, tokens->count, offsets);
    ps_text_locate(tokenizer, tokens->ids, tokens->count, prompt->text, offsets);
    return json_incref(prompt->text);
}

/* A token waits until the text has reached it. Those of a stop string are listed at the end, though
 * the text ends before them. `offsets` is scratch for the tokens from the anchor on. */
static bool list_output(json_t *logprobs, ps_choice *c, const ps_outcome *so_far, bool is_last,
                        size_t *offsets)
{
    const ps_tokenizer *tokenizer = c->request->model->tokenizer;
    const uint32_t first = c->anchor;
    const size_t before = c->anchor_offset;
    json_t *decoded = ps_json_decoded(tokenizer, so_far->tokens ? so_far->tokens + first : NULL,
                                      so_far->n_tokens - first, offsets);
    bool is_good = decoded;
    json_decref(decoded);
    for (; is_good && c->n_tokens < so_far->n_tokens; c->n_tokens++) {
        const int32_t token = so_far->tokens[c->n_tokens];
        const size_t offset = before + offsets[c->n_tokens - first];
        if (offset > c->n_characters && !is_last)
            break;
        is_good = ps_logprobs_add(logprobs, tokenizer, token, &so_far->logprobs[c->n_tokens],
                                  c->n_echoed_characters + PS_MIN(offset, c->n_characters));
        if (ps_token_begins_character(tokenizer, token)) {
            c->anchor = c->n_tokens;
            c->anchor_offset = offset;
        }
    }
    return is_good;
}

static json_t *logprobs_of(ps_choice *c, const ps_outcome *so_far, bool is_last, uint32_t n_echoed,
                           size_t *offsets)
{
    const ps_task *task = &c->request->tasks[c->index];
    if (!task->wants_logprobs)
        return json_null();
    json_t *logprobs = ps_logprobs_create();
    bool is_good = logprobs;
    for (uint32_t i = 0; is_good && i < n_echoed; i++)
        is_good = ps_logprobs_add(logprobs, c->request->model->tokenizer, task->prompt[i],
                                  i ? &so_far->prompt_logprobs[i - 1] : NULL, offsets[i]);
    if (is_good && list_output(logprobs, c, so_far, is_last, offsets))
        return logprobs;
    json_decref(logprobs);
    return NULL;
}

json_t *ps_completion_piece(ps_choice *choice, const ps_outcome *so_far, bool is_last,
                            bool *is_empty)
{
    const ps_request *request = choice->request;
    const ps_task *task = &request->tasks[choice->index];
    const uint32_t n_echoed = request->echoes && !choice->has_begun ? task->n_prompt : 0;
    const uint32_t n_listed = choice->n_tokens;
    const size_t length = so_far->text_length - choice->text_length;
    const char *text = length ? so_far->text + choice->text_length : "";
    const size_t n_offsets =
        n_echoed + (task->wants_logprobs ? (size_t)so_far->n_tokens - choice->anchor : 0);
    size_t *offsets = calloc(n_offsets + 1, sizeof *offsets);
    if (!offsets)
        return NULL;
    json_t *echo =
        n_echoed ? echo_of(request, &request->prompts[choice->index / request->n_each], offsets)
                 : json_string("");
    choice->n_echoed_characters += ps_utf8_count(json_string_value(echo), json_string_length(echo));
    choice->n_characters += ps_utf8_count(text, length);
    json_t *piece = json_pack("{si ss%+% so}", "index", (int)choice->index, "text",
                              json_string_value(echo), json_string_length(echo), text, length,
                              "logprobs", logprobs_of(choice, so_far, is_last, n_echoed, offsets));
    *is_empty = !n_echoed && !length && choice->n_tokens == n_listed;
    json_decref(echo);
    free(offsets);
    return piece;
}
