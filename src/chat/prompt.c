/* Rendered text to tokens, such that a message cannot forge the structure around it. */
#include "chat/span.h"
#include "chat/template.h"

/* Who wrote a byte. The first two are the renderer's marks. */
enum { TEMPLATE, CLIENT, ASSISTANT };

/* Some templates join a control token from a role: '<|' + message.role + '|>'. */
static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};

/* The author of each text that a template may print whole. NULL if memory ran out. */
static json_t *list_authors(const json_t *messages)
{
    json_t *authors = json_object();
    int failed = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const ps_span text = ps_span_trim(ps_span_of(json_object_get(message, "content")));
        const char *role = ps_span_of(json_object_get(message, "role")).bytes;
        const bool is_other = strcmp(role, "assistant") != 0;
        if (is_other || !json_object_getn(authors, text.bytes, text.length))
            failed |= json_object_setn_new_nocheck(authors, text.bytes, text.length,
                                                   json_integer(is_other ? CLIENT : ASSISTANT));
    }
    for (size_t i = 0; i < PS_COUNT(roles); i++)
        failed |= json_object_set_new(authors, roles[i], json_integer(TEMPLATE));
    if (failed)
        json_decref(authors);
    return failed ? NULL : authors;
}

/* An assistant's turn is known by its text: a template that takes it apart, at </think> say, puts
 * tags of its own between the parts. A text that another role has too stays the client's. */
static void mark_authors(ps_jinja_text *text, const json_t *authors)
{
    uint8_t *marks = text->is_foreign;
    for (size_t at = 0, end; at < text->length; at = end) {
        for (end = at; end < text->length && marks[end] == marks[at];)
            end++;
        const ps_span run = ps_span_trim((ps_span){text->text + at, end - at});
        const json_t *author = json_object_getn(authors, run.bytes, run.length);
        if (marks[at] == CLIENT && author)
            memset(marks + at, (int)json_integer_value(author), end - at);
    }
}

typedef struct {
    const bool *is_tag;
    const uint8_t *marks;
} guard;

/* Other user-defined tokens, such as runs of spaces, are how the model reads ordinary text. */
static bool allows(const void *context, int32_t id, bool is_control, size_t at, size_t length)
{
    const guard *g = context;
    if (memchr(g->marks + at, CLIENT, length))
        return !is_control && !g->is_tag[id];
    return !is_control || !memchr(g->marks + at, ASSISTANT, length);
}

ps_status ps_template_tokenize(const ps_template *t, ps_jinja_text *text, const json_t *messages,
                               ps_tokens *tokens, ps_error *err)
{
    json_t *authors = list_authors(messages);
    if (!authors)
        return ps_fail_memory(err, "the messages");
    mark_authors(text, authors);
    json_decref(authors);
    const ps_special_filter filter = {allows, &(guard){t->is_tag, text->is_foreign}};
    return ps_tokenizer_encode_chat(t->tokenizer, text->text, text->length, &filter, tokens, err);
}
