/* Reads a reply whose reasoning and calls stand in tags. */
#include "text/chat/reader.h"

static ps_stage read_reasoning, start_answer, read_content, read_opening, read_body, read_closing;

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
    return settle(r, ps_span_match(ps_reply_text(r, r->at), tag));
}

/* Drops what is held, the tag after it, and white space after that. */
static void drop_through(ps_reply *r, const char *tag)
{
    r->held = r->at += strlen(tag);
    r->drops_space = true;
}

/* Gives out text, but for the white space before a tag. Returns the tag that is next, or NULL.
 * Any of the tags may be NULL, and none starts with another. */
static const char *give_until(ps_reply *r, ps_buffer buffer, const char *const *tags, size_t n_tags)
{
    for (;;) {
        look_for(r, "");
        for (size_t i = 0; i < n_tags; i++) {
            const ps_match match = tags[i] ? look_for(r, tags[i]) : PS_MATCH_NO;
            if (match != PS_MATCH_NO)
                return match == PS_MATCH_YES ? tags[i] : NULL;
        }
        const bool is_end = r->at == r->lengths[TEXT];
        r->at += !is_end;
        ps_reply_give_held(r, buffer);
        if (is_end)
            return NULL;
        r->drops_space = false;
    }
}

static bool is_bare(const ps_reply_format *format)
{
    return format->syntax && !*format->open;
}

/* The tag that starts a call anywhere in the content, or NULL. */
static const char *call_tag(const ps_reply *r)
{
    return is_bare(r->format) ? NULL : r->format->open;
}

static ps_stage *first_of_content(const ps_reply *r)
{
    return is_bare(r->format) ? read_opening : read_content;
}

bool ps_tags_start(ps_reply *r)
{
    if (r->is_continued)
        return ps_reply_go_to(r, r->starts_thinking ? read_reasoning : read_content);
    r->drops_space = r->starts_thinking;
    const ps_match match = look_for(r, r->think->open);
    if (match == PS_MATCH_YES)
        drop_through(r, r->think->open);
    return match != PS_MATCH_MAYBE &&
           ps_reply_go_to(r, r->drops_space ? read_reasoning : first_of_content(r));
}

static bool read_reasoning(ps_reply *r)
{
    const char *const ends[] = {r->think->close, r->think->ends_at_call ? call_tag(r) : NULL};
    const char *end = give_until(r, REASONING, ends, PS_COUNT(ends));
    if (!end)
        return false;
    drop_through(r, end == r->think->close ? end : "");
    return ps_reply_go_to(r, start_answer);
}

/* Only after reasoning is the answer in tags. */
static bool start_answer(ps_reply *r)
{
    const char *tag = r->think->answer_open;
    const ps_match match = tag ? look_for(r, tag) : PS_MATCH_NO;
    if (match == PS_MATCH_YES)
        drop_through(r, tag);
    r->in_answer = match == PS_MATCH_YES;
    return match != PS_MATCH_MAYBE && ps_reply_go_to(r, first_of_content(r));
}

static bool read_content(ps_reply *r)
{
    const char *close = r->in_answer ? r->think->answer_close : NULL;
    const char *thought = r->think->recurs ? r->think->open : NULL;
    const char *stray = r->think->recurs ? r->think->close : NULL;
    const char *const tags[] = {close, thought, stray, call_tag(r), r->format->other_open};
    const char *tag = give_until(r, CONTENT, tags, PS_COUNT(tags));
    if (!tag)
        return false;
    if (tag == close || tag == thought || tag == stray) {
        drop_through(r, tag);
        r->in_answer = false;
        return ps_reply_go_to(r, tag == thought ? read_reasoning : read_content);
    }
    r->at += strlen(tag);
    r->drops_space = false;
    return ps_reply_go_to(r, read_opening);
}

/* What was taken for a call is content. It is not read again, which keeps the time linear. */
static bool give_up(ps_reply *r)
{
    while (r->at > r->held && ps_is_space(r->buffers[TEXT][r->at - 1]))
        r->at--;
    ps_reply_give_held(r, CONTENT);
    return ps_reply_go_to(r, read_content);
}

static bool read_opening(ps_reply *r)
{
    ps_match match = look_for(r, r->format->syntax->start);
    if (r->at == r->lengths[TEXT]) /* even an empty start waits for the white space to end */
        match = settle(r, PS_MATCH_MAYBE);
    if (match != PS_MATCH_YES)
        return match == PS_MATCH_NO && give_up(r);
    r->body = r->at;
    r->scan = (ps_call_scan){0};
    r->drops_space = false;
    return ps_reply_go_to(r, read_body);
}

static bool read_body(ps_reply *r)
{
    const ps_match match = settle(r, r->format->syntax->scan(r, ps_reply_text(r, r->body)));
    r->at = r->body + r->scan.length;
    if (match != PS_MATCH_YES)
        return match == PS_MATCH_NO && give_up(r);
    return ps_reply_go_to(r, read_closing);
}

static bool read_closing(ps_reply *r)
{
    const ps_match match = look_for(r, r->format->close);
    if (match != PS_MATCH_YES)
        return match == PS_MATCH_NO && give_up(r);
    if (!ps_reply_add_calls(r, (ps_span){r->buffers[TEXT] + r->body, r->scan.length}))
        return give_up(r);
    drop_through(r, r->format->close);
    return ps_reply_go_to(r, read_content);
}
