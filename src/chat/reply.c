#include "chat/reply.h"

#include <stdlib.h>

#include "chat/call.h"

typedef struct {
    const ps_call_syntax *syntax;
    const char *open, *close; /* without tags, a call comes first and names a given tool */
} call_format;

static const call_format formats[PS_CALL_FORMATS] = {
    [PS_CALLS_QWEN] = {&ps_call_json, "<tool_call>", "</tool_call>"},
    [PS_CALLS_QWEN_XML] = {&ps_call_xml, "<tool_call>", "</tool_call>"},
    [PS_CALLS_LLAMA] = {&ps_call_json, "", ""},
};

/* Reads on, and perhaps names the stage that follows. False if it needs more text. */
typedef bool stage(ps_reply *r);
static stage read_start, read_reasoning, start_answer, read_content, read_opening, read_body,
    read_closing;

enum { TEXT, REASONING, CONTENT, N_BUFFERS };

/* The text:  | given out or dropped | held back | not yet read |
 *            0                      held        at             lengths[TEXT] */
struct ps_reply {
    const call_format *format;
    const json_t *tools;
    bool starts_thinking, is_last;
    stage *stage;
    bool drops_space; /* nothing but white space has followed the last tag */
    size_t held, at;
    size_t body; /* where the call's body starts */
    ps_call_scan scan;
    char *buffers[N_BUFFERS];
    size_t lengths[N_BUFFERS], capacity;
    json_t *calls;
    ps_status status;
    ps_error *err;
};

ps_status ps_reply_create(ps_reply **out, ps_reply_style style, const json_t *tools, ps_error *err)
{
    ps_reply *reply = malloc(sizeof *reply);
    *out = NULL;
    if (!reply)
        return ps_fail_memory(err, "a reply");
    *reply = (ps_reply){.format = &formats[json_array_size(tools) ? style.calls : PS_CALLS_NONE],
                        .tools = tools,
                        .starts_thinking = style.starts_thinking,
                        .stage = read_start,
                        .calls = json_array()};
    if (!reply->calls) {
        free(reply);
        return ps_fail_memory(err, "a reply");
    }
    *out = reply;
    return PS_OK;
}

void ps_reply_destroy(ps_reply *reply)
{
    if (!reply)
        return;
    for (size_t i = 0; i < N_BUFFERS; i++)
        free(reply->buffers[i]);
    json_decref(reply->calls);
    free(reply);
}

static ps_span text_from(const ps_reply *r, size_t start)
{
    return (ps_span){r->buffers[TEXT] + start, r->lengths[TEXT] - start};
}

static ps_match settle(const ps_reply *r, ps_match match)
{
    return match == PS_MATCH_MAYBE && r->is_last ? PS_MATCH_NO : match;
}

/* Moves past white space, and says whether the tag is next. */
static ps_match look_for(ps_reply *r, const char *tag)
{
    while (r->at < r->lengths[TEXT] && ps_is_space(r->buffers[TEXT][r->at]))
        r->at++;
    if (r->drops_space)
        r->held = r->at;
    return settle(r, ps_span_match(text_from(r, r->at), tag));
}

static void give_held(ps_reply *r, size_t buffer)
{
    memcpy(r->buffers[buffer] + r->lengths[buffer], r->buffers[TEXT] + r->held, r->at - r->held);
    r->lengths[buffer] += r->at - r->held;
    r->held = r->at;
}

/* Drops what is held, the tag after it, and white space after that. */
static void drop_through(ps_reply *r, const char *tag)
{
    r->held = r->at += strlen(tag);
    r->drops_space = true;
}

/* Gives out text, but for the white space before the tag. True if the tag is next. */
static bool give_until(ps_reply *r, size_t buffer, const char *tag)
{
    ps_match match;
    while ((match = look_for(r, tag ? tag : "")) != PS_MATCH_MAYBE) {
        if (tag && match == PS_MATCH_YES)
            return true;
        const bool is_end = r->at == r->lengths[TEXT];
        r->at += !is_end;
        give_held(r, buffer);
        if (is_end)
            break;
        r->drops_space = false;
    }
    return false;
}

static bool go_to(ps_reply *r, stage *next)
{
    r->stage = next;
    return true;
}

static bool read_start(ps_reply *r)
{
    r->drops_space = r->starts_thinking;
    const ps_match match = look_for(r, "<think>");
    if (match == PS_MATCH_YES)
        drop_through(r, "<think>");
    return match != PS_MATCH_MAYBE && go_to(r, r->drops_space ? read_reasoning : start_answer);
}

static bool read_reasoning(ps_reply *r)
{
    if (!give_until(r, REASONING, "</think>"))
        return false;
    drop_through(r, "</think>");
    return go_to(r, start_answer);
}

static bool is_bare(const call_format *format)
{
    return format->syntax && !*format->open;
}

static bool start_answer(ps_reply *r)
{
    return go_to(r, is_bare(r->format) ? read_opening : read_content);
}

static bool read_content(ps_reply *r)
{
    const char *open = is_bare(r->format) ? NULL : r->format->open;
    if (!give_until(r, CONTENT, open) || !open)
        return false;
    r->at += strlen(open);
    r->drops_space = false;
    return go_to(r, read_opening);
}

/* What was taken for a call is content. It is not read again, which keeps the time linear. */
static bool give_up(ps_reply *r)
{
    while (r->at > r->held && ps_is_space(r->buffers[TEXT][r->at - 1]))
        r->at--;
    give_held(r, CONTENT);
    return go_to(r, read_content);
}

static bool read_opening(ps_reply *r)
{
    const ps_match match = look_for(r, r->format->syntax->start);
    if (match != PS_MATCH_YES)
        return match == PS_MATCH_NO && give_up(r);
    r->body = r->at;
    r->scan = (ps_call_scan){0};
    r->drops_space = false;
    return go_to(r, read_body);
}

static bool read_body(ps_reply *r)
{
    const ps_match match = settle(r, r->format->syntax->scan(&r->scan, text_from(r, r->body)));
    r->at = r->body + r->scan.length;
    if (match != PS_MATCH_YES)
        return match == PS_MATCH_NO && give_up(r);
    return go_to(r, read_closing);
}

static bool read_closing(ps_reply *r)
{
    const ps_match match = look_for(r, r->format->close);
    if (match != PS_MATCH_YES)
        return match == PS_MATCH_NO && give_up(r);
    json_t *call = NULL;
    const ps_span body = {r->buffers[TEXT] + r->body, r->scan.length};
    r->status = r->format->syntax->parse(&call, body, r->tools, r->err);
    if (!call || (is_bare(r->format) &&
                  !ps_call_find_tool(r->tools, ps_span_of(json_object_get(call, "name"))))) {
        json_decref(call);
        return give_up(r);
    }
    if (json_array_append_new(r->calls, call) != 0)
        r->status = ps_fail_memory(r->err, "a tool call");
    drop_through(r, r->format->close);
    return go_to(r, read_content);
}

/* No piece is longer than the text, so the stages need not allocate. */
static ps_status make_room(ps_reply *r, size_t length, ps_error *err)
{
    if (length < r->capacity)
        return PS_OK;
    const size_t capacity = 2 * length + PS_KIB;
    for (size_t i = 0; i < N_BUFFERS; i++) {
        char *larger = realloc(r->buffers[i], capacity);
        if (!larger)
            return ps_fail_memory(err, "a reply");
        r->buffers[i] = larger;
    }
    r->capacity = capacity;
    return PS_OK;
}

ps_status ps_reply_push(ps_reply *reply, ps_reply_piece *piece, const char *text, size_t length,
                        bool is_last, ps_error *err)
{
    size_t *lengths = reply->lengths;
    PS_TRY(make_room(reply, lengths[TEXT] + length, err));
    if (length > 0)
        memcpy(reply->buffers[TEXT] + lengths[TEXT], text, length);
    lengths[TEXT] += length;
    reply->buffers[TEXT][lengths[TEXT]] = '\0';
    lengths[REASONING] = lengths[CONTENT] = 0;
    json_array_clear(reply->calls);
    reply->is_last = is_last;
    reply->err = err;
    while (reply->status == PS_OK && reply->stage(reply))
        continue;
    *piece = (ps_reply_piece){reply->buffers[REASONING], reply->buffers[CONTENT],
                              lengths[REASONING], lengths[CONTENT], reply->calls};
    return reply->status;
}
