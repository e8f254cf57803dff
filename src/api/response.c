#include "api/response.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "api/logprobs.h"
#include "api/text.h"
#include "base/size.h"

static const char *const finish_reasons[PS_ENDS] = {
    [PS_END_TOKEN] = "stop",
    [PS_END_STOP_STRING] = "stop",
    [PS_END_LENGTH] = "length",
};

typedef struct {
    json_t *json;
    uint32_t n_cached, n_generated;
} choice;

struct ps_response {
    const ps_request *request;
    uint32_t n_finished;
    ps_refusal failure; /* if is_ours */
    choice choices[];
};

ps_status ps_response_create(ps_response **out, const ps_request *request, ps_error *err)
{
    *out = calloc(1, sizeof **out + request->n_tasks * sizeof(choice));
    if (!*out)
        return ps_fail_memory(err, "a response");
    (*out)->request = request;
    return PS_OK;
}

void ps_response_destroy(ps_response *response)
{
    for (uint32_t i = 0; response && i < response->request->n_tasks; i++)
        json_decref(response->choices[i].json);
    free(response);
}

/* What stands before the generated text. */
static json_t *echo_of(const ps_request *request, const ps_api_prompt *prompt, size_t *offsets)
{
    const ps_tokenizer *tokenizer = request->model->tokenizer;
    const ps_tokens *tokens = &prompt->tokens;
    if (!request->echoes)
        return json_string("");
    if (!prompt->text)
        return ps_json_decoded(tokenizer, tokens->ids, tokens->count, offsets);
    ps_text_locate(tokenizer, tokens->ids, tokens->count, prompt->text, offsets);
    return json_incref(prompt->text);
}

static json_t *logprobs_of(const ps_tokenizer *tokenizer, const ps_task *task,
                           const ps_outcome *outcome, const json_t *echo, uint32_t n_echoed,
                           size_t *offsets)
{
    json_t *decoded =
        ps_json_decoded(tokenizer, outcome->tokens, outcome->n_tokens, offsets + n_echoed);
    json_t *logprobs = decoded ? ps_logprobs_create() : NULL;
    json_decref(decoded);
    bool is_good = logprobs;
    for (uint32_t i = 0; is_good && i < n_echoed; i++)
        is_good = ps_logprobs_add(logprobs, tokenizer, task->prompt[i],
                                  i ? &outcome->prompt_scores[i - 1] : NULL, offsets[i]);

    /* The tokens of a stop string are listed, though the text ends before them. */
    const size_t before = ps_text_characters(json_string_value(echo), json_string_length(echo));
    const size_t n_characters = ps_text_characters(outcome->text, outcome->text_length);
    for (uint32_t i = 0; is_good && i < outcome->n_tokens; i++)
        is_good = ps_logprobs_add(logprobs, tokenizer, outcome->tokens[i], &outcome->scores[i],
                                  before + PS_MIN(offsets[n_echoed + i], n_characters));
    if (!is_good)
        json_decref(logprobs);
    return is_good ? logprobs : NULL;
}

static json_t *choice_of(const ps_request *request, uint32_t index, const ps_outcome *outcome)
{
    const ps_task *task = &request->tasks[index];
    const uint32_t n_echoed = request->echoes ? task->n_prompt : 0;
    size_t *offsets = calloc((size_t)n_echoed + outcome->n_tokens + 1, sizeof *offsets);
    json_t *echo =
        offsets ? echo_of(request, &request->prompts[index / request->n_each], offsets) : NULL;
    json_t *json = NULL;
    if (echo) {
        json_t *logprobs = task->scores_output ? logprobs_of(request->model->tokenizer, task,
                                                             outcome, echo, n_echoed, offsets)
                                               : json_null();
        json = json_pack("{si ss%+% so ss}", "index", (int)index, "text", json_string_value(echo),
                         json_string_length(echo), outcome->text_length ? outcome->text : "",
                         outcome->text_length, "logprobs", logprobs, "finish_reason",
                         finish_reasons[outcome->end]);
    }
    json_decref(echo);
    free(offsets);
    return json;
}

ps_status ps_response_add(ps_response *response, const ps_task *task, const ps_outcome *outcome,
                          ps_error *err)
{
    const uint32_t index = (uint32_t)(task - response->request->tasks);
    assert(index < response->request->n_tasks && !response->choices[index].json);
    response->n_finished++;
    if (outcome->failure)
        response->failure = (ps_refusal){*outcome->failure, NULL, "generation_failed", true};
    if (response->failure.is_ours)
        return PS_OK;
    response->choices[index] = (choice){choice_of(response->request, index, outcome),
                                        outcome->n_cached, outcome->n_tokens};
    return response->choices[index].json ? PS_OK : ps_fail_memory(err, "a response");
}

bool ps_response_is_whole(const ps_response *response)
{
    return response->n_finished == response->request->n_tasks;
}

const ps_refusal *ps_response_failure(const ps_response *response)
{
    return response->failure.is_ours ? &response->failure : NULL;
}

/* A prompt counts once however many choices it has, and as cached what none of them computed. */
static json_t *usage_of(const ps_response *response)
{
    const ps_request *request = response->request;
    const choice *next = response->choices;
    json_int_t n_prompt = 0, n_cached = 0, n_generated = 0;
    for (uint32_t i = 0; i < request->n_prompts; i++) {
        uint32_t least = UINT32_MAX;
        for (const choice *end = next + request->n_each; next < end; next++) {
            least = PS_MIN(least, next->n_cached);
            n_generated += next->n_generated;
        }
        n_prompt += (json_int_t)request->prompts[i].tokens.count;
        n_cached += least;
    }
    return json_pack("{sI sI sI s{sI}}", "prompt_tokens", n_prompt, "completion_tokens",
                     n_generated, "total_tokens", n_prompt + n_generated, "prompt_tokens_details",
                     "cached_tokens", n_cached);
}

json_t *ps_response_json(const ps_response *response, const char *id, int64_t created)
{
    assert(ps_response_is_whole(response) && !ps_response_failure(response));
    json_t *choices = json_array();
    for (uint32_t i = 0; i < response->request->n_tasks; i++) {
        if (json_array_append(choices, response->choices[i].json)) {
            json_decref(choices);
            return NULL;
        }
    }
    const char *name = response->request->model->name;
    return json_pack("{ss ss sI so so so}", "id", id, "object", "text_completion", "created",
                     (json_int_t)created, "model", ps_json_mended(name, strlen(name)), "choices",
                     choices, "usage", usage_of(response));
}
