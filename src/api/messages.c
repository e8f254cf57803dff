/* A chat's messages and tools, from the shapes that clients send to those that templates expect. */
#include <stdlib.h>
#include <string.h>

#include "api/fields.h"
#include "base/json_limits.h"
#include "base/size.h"

#define FUNCTIONS "a list of {\"type\": \"function\", \"function\": {\"name\": ...}}"

static const struct {
    const char *sent, *rendered;
} roles[] = {
    {"system", "system"},       {"developer", "system"}, {"user", "user"},
    {"assistant", "assistant"}, {"tool", "tool"},
};

static ps_status put(json_t *object, const char *key, json_t *value, ps_refusal *why)
{
    return json_object_set_new(object, key, value) ? ps_fail_memory(&why->error, "a chat") : PS_OK;
}

static ps_status refuse_member(ps_refusal *why, size_t index, const char *member,
                               const char *wanted, const json_t *found)
{
    char name[64];
    snprintf(name, sizeof name, "messages[%zu]%s", index, member);
    ps_refusal_describe(why, name, wanted, found);
    why->param = "messages";
    return PS_BAD_INPUT;
}

/* With a newline between parts, as llama.cpp and vLLM have. */
static ps_status join_parts(json_t *message, const json_t *parts, size_t index, ps_refusal *why)
{
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        if (!ps_field_is(ps_field(part, "type"), "text") || !json_is_string(ps_field(part, "text")))
            return refuse_member(why, index, ".content",
                                 "made of parts of the type \"text\", the only kind supported",
                                 part);
        length += json_string_length(ps_field(part, "text")) + (i > 0);
    }
    char *text = malloc(length + 1);
    for (size_t i = 0, at = 0; text && i < json_array_size(parts); i++) {
        const json_t *piece = ps_field(json_array_get(parts, i), "text");
        memcpy(text + at, json_string_value(piece), json_string_length(piece));
        at += json_string_length(piece);
        text[at++] = '\n';
    }
    const ps_status status = put(message, "content", json_stringn(text, length), why);
    free(text);
    return status;
}

/* Of tools, and of calls to them. */
static bool is_list_of_functions(const json_t *list)
{
    bool is_good = json_is_array(list);
    for (size_t i = 0; is_good && i < json_array_size(list); i++)
        is_good = json_is_string(ps_field(ps_field(json_array_get(list, i), "function"), "name"));
    return is_good;
}

/* Templates ask whether a member is there, so those that say nothing must not be. */
static void drop_empty_members(json_t *message)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, key, value)
    {
        if (json_is_null(value) || (json_is_array(value) && !json_array_size(value)))
            json_object_del(message, key);
    }
}

/* Puts a shallow copy in the value's place, to be changed without changing the body. A deep copy of
 * the messages would double what a large one takes. NULL when out of memory. */
static json_t *own_member(json_t *object, const char *key)
{
    json_t *copy = json_copy(json_object_get(object, key));
    return json_object_set_new(object, key, copy) ? NULL : copy;
}

static json_t *own_item(json_t *list, size_t index)
{
    json_t *copy = json_copy(json_array_get(list, index));
    return json_array_set_new(list, index, copy) ? NULL : copy;
}

/* Arguments that are not an object's JSON stay a string. All of a chat's share one limit. */
static ps_status parse_arguments(json_t *function, ps_json_counts *counts, ps_refusal *why)
{
    if (!function)
        return ps_fail_memory(&why->error, "a chat");
    const json_t *given = ps_field(function, "arguments");
    if (!json_is_string(given))
        return PS_OK;
    const size_t length = json_string_length(given);
    const char *excess = ps_json_excess(json_string_value(given), length, counts);
    if (excess)
        return ps_refuse(why, "messages", "invalid_value", "the JSON of the calls' arguments %s",
                         excess);
    json_t *arguments =
        length ? json_loadb(json_string_value(given), length, JSON_ALLOW_NUL, NULL) : json_object();
    if (json_is_object(arguments))
        return put(function, "arguments", arguments, why);
    json_decref(arguments);
    return PS_OK;
}

static ps_status reshape(json_t *message, size_t index, ps_json_counts *counts, ps_refusal *why)
{
    if (!message)
        return ps_fail_memory(&why->error, "a chat");
    if (!json_is_object(message))
        return refuse_member(why, index, "", "an object with a role and content", message);
    drop_empty_members(message);
    size_t role = 0;
    while (role < PS_COUNT(roles) && !ps_field_is(ps_field(message, "role"), roles[role].sent))
        role++;
    if (role == PS_COUNT(roles))
        return refuse_member(why, index, ".role", "system, developer, user, assistant or tool",
                             ps_field(message, "role"));
    PS_TRY(put(message, "role", json_string(roles[role].rendered), why));

    json_t *content = ps_field(message, "content"), *calls = ps_field(message, "tool_calls");
    if (calls && !is_list_of_functions(calls))
        return refuse_member(why, index, ".tool_calls", FUNCTIONS, calls);
    json_t *own_calls = calls ? own_member(message, "tool_calls") : NULL;
    for (size_t i = 0; i < json_array_size(calls); i++)
        PS_TRY(parse_arguments(own_member(own_item(own_calls, i), "function"), counts, why));
    if (json_is_array(content) || (!content && strcmp(roles[role].sent, "assistant") == 0))
        return join_parts(message, content, index, why);
    return json_is_string(content)
               ? PS_OK
               : refuse_member(why, index, ".content", "a string or a list of parts", content);
}

static ps_status read_tools(ps_request *request, const json_t *body, ps_refusal *why)
{
    json_t *tools = ps_field(body, "tools");
    const json_t *choice = ps_field(body, "tool_choice");
    bool is_parallel = true;
    PS_TRY(ps_field_read_flag(&is_parallel, body, "parallel_tool_calls", why));
    if (choice && !ps_field_is(choice, "auto") && !ps_field_is(choice, "none"))
        return ps_refuse(
            why, "tool_choice", "unsupported_parameter",
            "tool_choice can be only \"auto\" or \"none\": penstock cannot force a call");
    if (tools && !is_list_of_functions(tools))
        return ps_refuse_value(why, "tools", FUNCTIONS, tools);
    if (!json_array_size(tools) || ps_field_is(choice, "none"))
        return PS_OK;
    if (ps_chat_format_calls(request->model->chat) == PS_CALLS_NONE)
        return ps_refuse(why, "tools", "unsupported_parameter",
                         "tools is not supported with this chat template: penstock reads calls in "
                         "the formats of Qwen, Llama 3 and gpt-oss");
    request->tools = json_incref(tools);
    request->has_one_call = !is_parallel;
    return PS_OK;
}

ps_status ps_variables_check(const json_t *kwargs, ps_refusal *why)
{
    static const char *const reserved[] = {"messages", "tools", "bos_token", "eos_token"};
    if (kwargs && !json_is_object(kwargs))
        return ps_refuse_value(why, "chat_template_kwargs", "an object", kwargs);
    const char *name =
        json_is_false(ps_field(kwargs, "add_generation_prompt")) ? "add_generation_prompt" : NULL;
    for (size_t i = 0; !name && i < PS_COUNT(reserved); i++)
        name = ps_field(kwargs, reserved[i]) ? reserved[i] : NULL;
    return name ? ps_refuse(why, "chat_template_kwargs", "unsupported_parameter",
                            "chat_template_kwargs cannot set %s; leave it out", name)
                : PS_OK;
}

static ps_status fill_variables(json_t *variables, const ps_request *request, const json_t *body,
                                ps_refusal *why)
{
    json_t *more = ps_field(body, "chat_template_kwargs"),
           *effort = ps_field(body, "reasoning_effort");
    PS_TRY(ps_variables_check(more, why));
    if (!variables || (more && json_object_update(variables, more)))
        return ps_fail_memory(&why->error, "a chat");
    if (request->tools)
        PS_TRY(put(variables, "tools", json_incref(request->tools), why));
    if (effort)
        PS_TRY(put(variables, "reasoning_effort", json_incref(effort), why));

    json_t *sent = ps_field(body, "messages");
    if (!json_array_size(sent))
        return ps_refuse_value(why, "messages", "a list of one message or more", sent);
    json_t *messages = json_copy(sent);
    PS_TRY(put(variables, "messages", messages, why));
    ps_json_counts counts = {0};
    for (size_t i = 0; i < json_array_size(messages); i++)
        PS_TRY(reshape(own_item(messages, i), i, &counts, why));
    return PS_OK;
}

static ps_status encode(ps_request *request, const json_t *variables, ps_refusal *why)
{
    request->prompts = calloc(1, sizeof *request->prompts);
    if (!request->prompts)
        return ps_fail_memory(&why->error, "the prompt");
    ps_tokens *tokens = &request->prompts[request->n_prompts++].tokens;
    const ps_status status = ps_chat_format_encode(request->model->chat, variables, tokens,
                                                   &request->style, &why->error);
    if (status != PS_OK && status != PS_NO_MEMORY)
        return ps_refuse(why, "messages", "invalid_value", "%s", why->error.message);
    PS_TRY(status);
    return ps_prompt_check(tokens, request->model, "messages", "the prompt", why);
}

ps_status ps_messages_read(ps_request *request, const json_t *body, ps_refusal *why)
{
    if (!request->model->chat)
        return ps_refuse(why, "messages", "no_chat_template", "%s",
                         request->model->why_no_chat.message);
    PS_TRY(read_tools(request, body, why));
    json_t *variables =
        request->model->variables ? json_deep_copy(request->model->variables) : json_object();
    ps_status status = fill_variables(variables, request, body, why);
    if (status == PS_OK)
        status = encode(request, variables, why);
    json_decref(variables);
    return status;
}
