/* Rendered text to tokens, such that a message cannot forge the structure around it. */
#include <stdlib.h>

#include "base/json.h"
#include "text/chat/span.h"
#include "text/chat/template.h"

/* Who wrote a byte. The first two are the renderer's marks. */
enum { TEMPLATE, CLIENT, ASSISTANT };

/* Some templates join a control token from a role: '<|' + message.role + '|>'. */
static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};

typedef struct {
    ps_span text; /* first, so that a span can be looked up */
    uint8_t author;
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

/* Of several authors of one text, the first in the enum counts. False if memory ran out. */
static bool list_authors(author_list *list, const json_t *messages)
{
    const size_t n_messages = json_array_size(messages), n_texts = n_messages + PS_COUNT(roles);
    authored *items = calloc(n_texts, sizeof *items);
    if (!items)
        return false;
    for (size_t i = 0; i < n_messages; i++) {
        const json_t *message = json_array_get(messages, i);
        items[i] = (authored){ps_span_trim(ps_span_of(json_object_get(message, "content"))),
                              ps_json_is(json_object_get(message, "role"), "assistant") ? ASSISTANT
                                                                                        : CLIENT};
    }
    for (size_t i = 0; i < PS_COUNT(roles); i++)
        items[n_messages + i] = (authored){{roles[i], strlen(roles[i])}, TEMPLATE};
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
        if (marks[at] == CLIENT && found)
            memset(marks + at, found->author, end - at);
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
    if (!list_authors(&authors, messages))
        return ps_fail_memory(err, "the messages");
    mark_authors(text, authors);
    free(authors.items);
    const ps_special_filter filter = {allows, &(guard){t, text->is_foreign}};
    return ps_tokenizer_encode_chat(t->tokenizer, text->text, text->length, &filter, tokens, err);
}
