/* Fits OpenAI's messages and tools to gpt-oss's template. That reads one system message and one
 * call a turn, and passes over others in silence; gives each result to the last call; and wants
 * what precedes a call as `thinking`.
 *
 * As in jansson, functions that return an int give non-zero when memory ran out. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "text/chat/span.h"
#include "text/chat/template.h"

typedef struct {
    json_t *messages;
    json_t *waiting;  /* the turn's calls that are not among them yet, by id */
    json_t *thinking; /* for the first of those; or NULL */
} history;

static bool has_role(const json_t *message, const char *role)
{
    return ps_json_is(json_object_get(message, "role"), role);
}

/* Appends the message's member to `texts`, unless it is empty. */
static json_t *add_text(json_t *texts, const json_t *message, const char *key)
{
    json_t *text = json_object_get(message, key);
    return json_string_length(text) ? ps_json_append(texts, json_incref(text)) : texts;
}

static int add_instructions(history *h, const json_t *messages)
{
    json_t *texts = json_array();
    bool has_any = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        has_any |= has_role(message, "system");
        texts = has_role(message, "system") ? add_text(texts, message, "content") : texts;
    }
    json_t *system = json_pack("{ss so}", "role", "system", "content", ps_json_join(texts, "\n\n"));
    const int failed = has_any && json_array_append(h->messages, system);
    json_decref(system);
    return failed;
}

static int hold_calls(history *h, const json_t *message, const json_t *calls)
{
    json_t *texts = add_text(json_array(), message, "reasoning_content");
    json_decref(h->thinking);
    h->thinking = ps_json_join(add_text(texts, message, "content"), "\n");
    int failed = !h->thinking;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i);
        const char *id = ps_span_of(json_object_get(call, "id")).bytes;
        char spare[32]; /* not UTF-8, so no call's id */
        snprintf(spare, sizeof spare, "\xFF%zu", i);
        failed |=
            json_object_set_nocheck(h->waiting, json_object_get(h->waiting, id) ? spare : id, call);
    }
    return failed;
}

/* The call with that id, or else the first that waits, as a turn of its own. */
static int add_call(history *h, const char *id)
{
    void *found = id ? json_object_iter_at(h->waiting, id) : NULL;
    void *at = found ? found : json_object_iter(h->waiting);
    if (!at)
        return 0;
    json_t *turn = json_pack("{ss ss sO* s[O]}", "role", "assistant", "content", "", "thinking",
                             json_string_length(h->thinking) ? h->thinking : NULL, "tool_calls",
                             json_object_iter_value(at));
    json_decref(h->thinking);
    h->thinking = NULL;
    json_object_del(h->waiting, json_object_iter_key(at));
    return json_array_append_new(h->messages, turn);
}

static int add_unanswered(history *h)
{
    int failed = 0;
    while (json_object_size(h->waiting))
        failed |= add_call(h, NULL);
    return failed;
}

static int add_message(history *h, json_t *message)
{
    if (has_role(message, "system"))
        return 0;
    const json_t *calls = json_object_get(message, "tool_calls");
    if (has_role(message, "tool")
            ? add_call(h, json_string_value(json_object_get(message, "tool_call_id")))
            : add_unanswered(h))
        return -1;
    return calls && has_role(message, "assistant") ? hold_calls(h, message, calls)
                                                   : json_array_append(h->messages, message);
}

static int fit_messages(json_t *variables)
{
    const json_t *messages = json_object_get(variables, "messages");
    history h = {json_array(), json_object(), NULL};
    int failed = add_instructions(&h, messages);
    for (size_t i = 0; i < json_array_size(messages); i++)
        failed |= add_message(&h, json_array_get(messages, i));
    failed |= add_unanswered(&h);
    json_decref(h.waiting);
    json_decref(h.thinking);
    return json_object_set_new(variables, "messages", h.messages) | failed;
}

/* The template adds the description, and the default among choices, to strings. */
static int fit_function(json_t *function)
{
    int failed = 0;
    if (!json_is_string(json_object_get(function, "description")))
        failed |= json_object_set_new(function, "description", json_string(""));
    json_t *schemas = json_object_get(json_object_get(function, "parameters"), "properties");
    for (void *at = json_object_iter(schemas); at; at = json_object_iter_next(schemas, at)) {
        json_t *schema = json_object_iter_value(at);
        const json_t *usual = json_object_get(schema, "default");
        if (!usual || json_is_string(usual) ||
            !(json_object_get(schema, "enum") || json_object_get(schema, "oneOf")))
            continue;
        char *text = ps_json_dump_exactly(usual);
        failed |= json_object_set_new(schema, "default", json_string(text));
        free(text);
    }
    return failed;
}

int ps_harmony_fit(json_t *variables)
{
    json_t *tools = json_object_get(variables, "tools");
    int failed = fit_messages(variables);
    if (!json_array_size(tools))
        return failed;
    tools = json_deep_copy(tools);
    for (size_t i = 0; i < json_array_size(tools); i++)
        failed |= fit_function(json_object_get(json_array_get(tools, i), "function"));
    return json_object_set_new(variables, "tools", tools) | failed;
}
