/* A client has an assistant's reasoning and calls apart from its content. Where the template would
 * not print them, they go back into the content. */
#include <stdlib.h>

#include "base/json.h"
#include "text/chat/reader.h"
#include "text/chat/template.h"

static json_t *spell_calls(const char *tag, const json_t *calls)
{
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = json_object_get(json_array_get(calls, i), "function");
        list =
            ps_json_append(list, json_pack("{sO* sO*}", "name", json_object_get(function, "name"),
                                           "arguments", json_object_get(function, "arguments")));
    }
    char *text = ps_json_dump_exactly(list);
    json_t *spelled = text ? json_pack("s+", tag, text) : NULL;
    free(text);
    json_decref(list);
    return spelled;
}

/* A new reference, or NULL when out of memory. */
static json_t *inline_turn(const ps_template *t, json_t *message, bool is_continued)
{
    const ps_think_tags *think = &ps_think_formats[t->think];
    json_t *content = json_object_get(message, "content");
    const json_t *calls = json_object_get(message, "tool_calls");
    const ps_span reasoning = ps_span_of(json_object_get(message, "reasoning_content"));
    const bool is_open = is_continued && !json_string_length(content);
    const bool adds_reasoning = t->omits_reasoning && reasoning.length > 0 && !is_open;
    const bool adds_calls = t->unprinted_call && json_array_size(calls) > 0;
    if (!(adds_reasoning || adds_calls) ||
        !ps_json_is(json_object_get(message, "role"), "assistant"))
        return json_incref(message);

    json_t *parts = json_array();
    if (adds_reasoning)
        parts = ps_json_append(
            parts, json_pack("s+%+", think->open, reasoning.bytes, reasoning.length, think->close));
    if (json_is_string(content))
        parts = ps_json_append(parts, json_incref(content));
    if (adds_calls)
        parts = ps_json_append(parts, spell_calls(t->unprinted_call, calls));
    return ps_json_with(json_copy(message), "content", ps_json_join(parts, ""));
}

json_t *ps_history_inline(const ps_template *t, const json_t *variables)
{
    if (!t->unprinted_call && !t->omits_reasoning)
        return json_incref((json_t *)variables);
    const json_t *messages = json_object_get(variables, "messages");
    const size_t n = json_array_size(messages);
    const bool continues = json_is_true(json_object_get(variables, "continue_final_message"));
    json_t *turns = json_array();
    for (size_t i = 0; i < n; i++)
        turns = ps_json_append(
            turns, inline_turn(t, json_array_get(messages, i), continues && i == n - 1));
    return ps_json_with(json_copy((json_t *)variables), "messages", turns);
}
