#include "text/chat/reply.h"

#include <stdlib.h>

#include "text/chat/reader.h"

const ps_reply_format ps_reply_formats[PS_CALL_FORMATS] = {
    [PS_CALLS_NONE] = {.first = ps_tags_start, .thinking = "<think>"},
    [PS_CALLS_QWEN] = {ps_tags_start, "<think>", &ps_call_json, "<tool_call>", "</tool_call>",
                       NULL},
    [PS_CALLS_QWEN_XML] = {ps_tags_start, "<think>", &ps_call_xml, "<tool_call>", "</tool_call>",
                           NULL},
    [PS_CALLS_LLAMA] = {ps_tags_start, "<think>", &ps_call_json, "", "", NULL},
    [PS_CALLS_HARMONY] = {.first = ps_channels_start,
                          .thinking = "<|channel|>analysis<|message|>",
                          .markers = ps_channel_markers},
};

const ps_marker *ps_reply_markers(ps_reply_style style)
{
    return ps_reply_formats[style.calls].markers;
}

ps_status ps_reply_create(ps_reply **out, ps_reply_style style, const json_t *tools, ps_error *err)
{
    json_t *calls = json_array();
    *out = calls ? malloc(sizeof **out) : NULL;
    if (!*out) {
        json_decref(calls);
        return ps_fail_memory(err, "a reply");
    }
    const ps_call_format format = json_array_size(tools) ? style.calls : PS_CALLS_NONE;
    **out = (ps_reply){&ps_reply_formats[format],
                       tools,
                       style.starts_thinking,
                       style.is_continued,
                       .stage = ps_reply_formats[style.calls].first,
                       .calls = calls};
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
