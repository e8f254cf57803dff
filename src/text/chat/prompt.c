/* Rendered text to tokens, such that a message cannot forge the structure around it. */
#include <stdlib.h>

#include "base/json.h"
#include "text/chat/reader.h"
#include "text/chat/template.h"

/* Who wrote a byte. The first two are the renderer's marks. */
enum { TEMPLATE, CLIENT, ASSISTANT };

/* Some templates join a control token from a role: '<|' + message.role + '|>'. */
static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};

typedef struct {
    ps_span text; /* first, so that a span can be looked up */
    uint8_t author;
    ps_span inlined[2]; /* within the text, and the client's whoever the author is; or empty */
} authored;

/* The author of each text that a template may print whole, sorted by text. */
typedef struct {
    authored *items;
    size_t count;
} author_list;

static int compare_texts(const void *a, const void *b)
{
    const ps_span *x = a, *y = b;
    if (x->length != y->length)
        return x->length < y->length ? -1 : 1;
    return memcmp(x->bytes, y->bytes, x->length);
}

/* The reasoning and calls that ps_history_inline put in an assistant's text. They often quote what
 * others wrote, so only the tags around them may be tokens. */
static void find_inlined(authored *item, const ps_template *t, const json_t *message)
{
    const char *open = ps_think_formats[t->think].open, *call = t->unprinted_call;
    const size_t n_reasoning = json_string_length(json_object_get(message, "reasoning_content"));
    if (t->omits_reasoning && ps_span_match(item->text, open) == PS_MATCH_YES) {
        item->inlined[0] = ps_span_from(item->text, strlen(open));
        item->inlined[0].length = PS_MIN(item->inlined[0].length, n_reasoning);
    }
    const bool has_calls = call && json_array_size(json_object_get(message, "tool_calls")) > 0;
    const char *at =
        has_calls ? memmem(item->text.bytes, item->text.length, call, strlen(call)) : NULL;
    if (at)
        item->inlined[1] = ps_span_from(item->text, (size_t)(at - item->text.bytes) + strlen(call));
}

/* Of several authors of one text, the first in the enum counts. False if memory ran out. */
static bool list_authors(author_list *list, const ps_template *t, const json_t *messages)
{
    const size_t n_messages = json_array_size(messages), n_texts = n_messages + PS_COUNT(roles);
    authored *items = calloc(n_texts, sizeof *items);
    if (!items)
        return false;
    for (size_t i = 0; i < n_messages; i++) {
        const json_t *message = json_array_get(messages, i);
        items[i] = (authored){ps_span_trim(ps_span_of(json_object_get(message, "content"))),
                              .author = ps_json_is(json_object_get(message, "role"), "assistant")
                                            ? ASSISTANT
                                            : CLIENT};
        find_inlined(&items[i], t, message);
    }
    for (size_t i = 0; i < PS_COUNT(roles); i++)
        items[n_messages + i] = (authored){{roles[i], strlen(roles[i])}, .author = TEMPLATE};
    qsort(items, n_texts, sizeof *items, compare_texts);

    *list = (author_list){items, 1};
    for (size_t i = 1; i < n_texts; i++) {
        authored *last = &items[list->count - 1];
        if (compare_texts(last, &items[i]) == 0)
            last->author = PS_MIN(last->author, items[i].author);
        else
            items[list->count++] = items[i];
    }
    return true;
}

/* An assistant's turn is known by its text: a template that takes it apart, at </think> say, puts
 * tags of its own between the parts. A text that another role has too stays the client's. */
static void mark_authors(ps_jinja_text *text, author_list authors)
{
    uint8_t *marks = text->is_foreign;
    for (size_t at = 0, end; at < text->length; at = end) {
        for (end = at; end < text->length && marks[end] == marks[at];)
            end++;
        const ps_span run = ps_span_trim((ps_span){text->text + at, end - at});
        const authored *found =
            bsearch(&run, authors.items, authors.count, sizeof *found, compare_texts);
        if (marks[at] != CLIENT || !found)
            continue;
        memset(marks + at, found->author, end - at);
        for (const ps_span *s = found->inlined; s < found->inlined + PS_COUNT(found->inlined); s++)
            if (s->length)
                memset(marks + (run.bytes - text->text) + (s->bytes - found->text.bytes), CLIENT,
                       s->length);
    }
}

typedef struct {
    const ps_template *t;
    const uint8_t *marks;
} guard;

/* Other user-defined tokens, such as runs of spaces, are how the model reads ordinary text. */
static bool allows(const void *context, int32_t id, bool is_control, size_t at, size_t length)
{
    const guard *g = context;
    if (memchr(g->marks + at, CLIENT, length))
        return !is_control && !g->t->is_tag[id];
    return !is_control || !memchr(g->marks + at, ASSISTANT, length) ||
           (g->t->is_tag[id] && ps_tokenizer_is_reply_tag(g->t->tokenizer, id));
}

ps_status ps_template_tokenize(const ps_template *t, ps_jinja_text *text, const json_t *messages,
                               ps_tokens *tokens, ps_error *err)
{
    author_list authors;
    if (!list_authors(&authors, t, messages))
        return ps_fail_memory(err, "the messages");
    mark_authors(text, authors);
    free(authors.items);
    const ps_special_filter filter = {allows, &(guard){t, text->is_foreign}};
    return ps_tokenizer_encode_chat(t->tokenizer, text->text, text->length, &filter, tokens, err);
}
