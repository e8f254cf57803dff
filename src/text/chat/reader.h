/* What lies behind a ps_reply, for the stages that read one. Only for this folder. */
#pragma once

#include "text/chat/call.h"

/* Reads on, and perhaps names the stage that follows. False if it needs more text. */
typedef bool ps_stage(ps_reply *r);

typedef struct {
    ps_stage *first;
    const char *thinking; /* a prompt that ends in this has begun the reasoning */
    const ps_call_syntax *syntax;
    const char *open, *close; /* without tags, a call comes first */
    const ps_marker *markers;
} ps_reply_format;

extern const ps_reply_format ps_reply_formats[PS_CALL_FORMATS];

typedef enum { TEXT, REASONING, CONTENT, N_BUFFERS } ps_buffer;

/* The text:  | given out or dropped | held back | not yet read |
 *            0                      held        at             lengths[TEXT] */
struct ps_reply {
    const ps_reply_format *format;
    const json_t *tools;
    bool starts_thinking, is_continued, is_last;
    ps_stage *stage;
    size_t held, at;
    size_t body; /* where the call's body starts */
    char *buffers[N_BUFFERS];
    size_t lengths[N_BUFFERS], capacity;
    json_t *calls;
    ps_status status;
    ps_error *err;

    /* With tags. */
    bool drops_space; /* nothing but white space has followed the last tag */
    ps_call_scan scan;

    /* With channels. */
    ps_buffer channel;
    size_t name, name_length;      /* of the function that the message calls */
    size_t given_until[N_BUFFERS]; /* where in the text each last got any */
};

static inline ps_span ps_reply_text(const ps_reply *r, size_t start)
{
    return (ps_span){r->buffers[TEXT] + start, r->lengths[TEXT] - start};
}

static inline void ps_reply_give_held(ps_reply *r, ps_buffer buffer)
{
    memcpy(r->buffers[buffer] + r->lengths[buffer], r->buffers[TEXT] + r->held, r->at - r->held);
    r->lengths[buffer] += r->at - r->held;
    r->held = r->at;
}

static inline bool ps_reply_go_to(ps_reply *r, ps_stage *next)
{
    r->stage = next;
    return true;
}

ps_stage ps_tags_start, ps_channels_start;
extern const ps_marker ps_channel_markers[];
