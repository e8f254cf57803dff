#include "api/response.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "api/choice.h"
#include "api/text.h"
#include "base/size.h"

static const char *const finish_reasons[PS_ENDS] = {
    [PS_END_TOKEN] = "stop",
    [PS_END_STOP_STRING] = "stop",
    [PS_END_LENGTH] = "length",
};

static const struct {
    const char *id_prefix, *object, *chunk_object;
    ps_piece_fn *piece;
} forms[PS_ENDPOINTS] = {
    [PS_COMPLETIONS] = {"cmpl", "text_completion", "text_completion", ps_completion_piece},
    [PS_CHAT_COMPLETIONS] = {"chatcmpl", "chat.completion", "chat.completion.chunk", ps_chat_piece},
};

typedef struct {
    ps_choice choice;
    uint32_t n_cached, n_generated;
} entry;

struct ps_response {
    const ps_request *request;
    uint32_t n_finished;
    ps_refusal failure; /* if is_ours */
    json_t *pieces;     /* of a stream, those not yet taken; else one for each choice, in order */
    bool has_given_usage;
    entry entries[];
};

ps_status ps_response_create(ps_response **out, const ps_request *request, ps_error *err)
{
    ps_response *response = *out = calloc(1, sizeof **out + request->n_tasks * sizeof(entry));
    if (!response)
        return ps_fail_memory(err, "a response");
    response->request = request;
    response->pieces = json_array();
    bool is_good = response->pieces;
    for (uint32_t i = 0; i < request->n_tasks; i++) {
        response->entries[i].choice = (ps_choice){.request = request, .index = i};
        is_good &= request->streams || json_array_append_new(response->pieces, json_null()) == 0;
    }
    if (is_good)
        return PS_OK;
    ps_response_destroy(response);
    *out = NULL;
    return ps_fail_memory(err, "a response");
}

void ps_response_destroy(ps_response *response)
{
    if (!response)
        return;
    for (uint32_t i = 0; i < response->request->n_tasks; i++)
        ps_reply_destroy(response->entries[i].choice.reply);
    json_decref(response->pieces);
    free(response);
}

static entry *entry_of(ps_response *response, const ps_task *task)
{
    const size_t index = (size_t)(task - response->request->tasks);
    assert(index < response->request->n_tasks && !response->entries[index].choice.has_ended);
    return &response->entries[index];
}

static json_t *finish_reason(const ps_choice *choice, ps_end end)
{
    return json_string(choice->n_calls && end != PS_END_LENGTH ? "tool_calls"
                                                               : finish_reasons[end]);
}

/* Only the piece that `finishes` is kept when it has nothing new. */
static ps_status add_piece(ps_response *response, ps_choice *choice, const ps_outcome *so_far,
                           bool is_last, bool finishes, ps_error *err)
{
    const ps_request *request = response->request;
    bool is_empty = false;
    json_t *piece = forms[request->endpoint].piece(choice, so_far, is_last, &is_empty);
    choice->has_begun = true;
    choice->has_ended = is_last;
    choice->text_length = so_far->text_length;
    int failed = json_object_set_new(piece, "finish_reason",
                                     finishes ? finish_reason(choice, so_far->end) : json_null());
    if (!failed && (finishes || !is_empty))
        failed = request->streams ? json_array_append(response->pieces, piece)
                                  : json_array_set(response->pieces, choice->index, piece);
    json_decref(piece);
    return failed ? ps_fail_memory(err, "a response") : PS_OK;
}

/* OpenAI's SDK joins a streamed chat rightly only if the choices first appear in order, and with
 * nothing in them. */
static ps_status open_choices(ps_response *response, ps_error *err)
{
    const ps_request *request = response->request;
    if (!request->streams || request->endpoint != PS_CHAT_COMPLETIONS ||
        response->entries->choice.has_begun)
        return PS_OK;
    for (uint32_t i = 0; i < request->n_tasks; i++)
        PS_TRY(
            add_piece(response, &response->entries[i].choice, &(ps_outcome){0}, false, false, err));
    return PS_OK;
}

ps_status ps_response_write(ps_response *response, const ps_task *task, const ps_outcome *so_far,
                            ps_error *err)
{
    PS_TRY(open_choices(response, err));
    return add_piece(response, &entry_of(response, task)->choice, so_far, false, false, err);
}

ps_status ps_response_add(ps_response *response, const ps_task *task, const ps_outcome *outcome,
                          ps_error *err)
{
    entry *e = entry_of(response, task);
    response->n_finished++;
    if (outcome->failure)
        response->failure = (ps_refusal){*outcome->failure, NULL, "generation_failed", true};
    if (response->failure.is_ours)
        return PS_OK;
    e->n_cached = outcome->n_cached;
    e->n_generated = outcome->n_tokens;
    PS_TRY(open_choices(response, err));
    /* Some clients read nothing else in the chunk that gives the reason. */
    if (response->request->streams)
        PS_TRY(add_piece(response, &e->choice, outcome, true, false, err));
    return add_piece(response, &e->choice, outcome, true, true, err);
}

bool ps_response_is_whole(const ps_response *response)
{
    return response->n_finished == response->request->n_tasks;
}

const ps_refusal *ps_response_failure(const ps_response *response)
{
    return response->failure.is_ours ? &response->failure : NULL;
}

ps_usage ps_response_usage(const ps_response *response)
{
    const ps_request *request = response->request;
    const entry *next = response->entries;
    ps_usage usage = {0};
    for (uint32_t i = 0; i < request->n_prompts; i++) {
        uint32_t least = UINT32_MAX;
        for (const entry *end = next + request->n_each; next < end; next++) {
            least = PS_MIN(least, next->n_cached);
            usage.n_generated += next->n_generated;
        }
        usage.n_prompt += request->prompts[i].tokens.count;
        usage.n_cached += least;
    }
    return usage;
}

static json_t *usage_json(const ps_response *response)
{
    const ps_usage u = ps_response_usage(response);
    return json_pack("{sI sI sI s{sI}}", "prompt_tokens", (json_int_t)u.n_prompt,
                     "completion_tokens", (json_int_t)u.n_generated, "total_tokens",
                     (json_int_t)u.n_prompt + (json_int_t)u.n_generated, "prompt_tokens_details",
                     "cached_tokens", (json_int_t)u.n_cached);
}

/* Takes the choices. */
static json_t *wrap(const ps_response *response, uint64_t id, int64_t created, json_t *choices,
                    bool has_usage)
{
    const ps_request *request = response->request;
    const char *name = request->model->name;
    json_t *body = json_pack(
        "{so ss sI so so}", "id",
        json_sprintf("%s-%016" PRIx64, forms[request->endpoint].id_prefix, id), "object",
        request->streams ? forms[request->endpoint].chunk_object : forms[request->endpoint].object,
        "created", (json_int_t)created, "model", ps_json_of_string(name), "choices", choices);
    if (!has_usage || json_object_set_new(body, "usage", usage_json(response)) == 0)
        return body;
    json_decref(body);
    return NULL;
}

static json_t *take_chunks(ps_response *response, uint64_t id, int64_t created)
{
    json_t *chunks = json_array();
    int failed = !chunks;
    for (size_t i = 0; !failed && i < json_array_size(response->pieces); i++)
        failed = json_array_append_new(
            chunks, wrap(response, id, created,
                         json_pack("[O]", json_array_get(response->pieces, i)), false));
    json_array_clear(response->pieces);
    if (response->request->streams_usage && ps_response_is_whole(response) &&
        !ps_response_failure(response) && !response->has_given_usage) {
        response->has_given_usage = true;
        failed |= json_array_append_new(chunks, wrap(response, id, created, json_array(), true));
    }
    if (failed)
        json_decref(chunks);
    return failed ? NULL : chunks;
}

json_t *ps_response_json(ps_response *response, uint64_t id, int64_t created)
{
    if (response->request->streams)
        return take_chunks(response, id, created);
    assert(ps_response_is_whole(response) && !ps_response_failure(response));
    return wrap(response, id, created, json_incref(response->pieces), true);
}
