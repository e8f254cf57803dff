/* A model's chat template: messages to tokens. Thread-safe once created. */
#pragma once

#include "text/chat/reply.h"
#include "text/tokenizer/tokenizer.h"

typedef struct ps_chat_format ps_chat_format;

/* From the file at `path` (params.template_path), or else the model's own; *out is NULL with PS_OK
 * if there is neither. Fails unless the template renders a chat of several turns. Borrows the
 * tokenizer for life. */
ps_status ps_chat_format_create(ps_chat_format **out, const ps_gguf *gguf,
                                const ps_tokenizer *tokenizer, const char *path, ps_error *err);
void ps_chat_format_destroy(ps_chat_format *format);

const char *ps_chat_format_source(const ps_chat_format *format); /* valid UTF-8 */

/* PS_CALLS_NONE if its template ignores tools or has a format that is not parsed. */
ps_call_format ps_chat_format_calls(const ps_chat_format *format);

/* `variables` has "messages", and perhaps "tools" and others (enable_thinking...); all of it is
 * the client's. If continue_final_message is true, the last message is continued. Appends the
 * tokens; none after a failure. Messages are as serve/api/messages.c leaves them: content is a
 * string, any reasoning is in reasoning_content, and a call's arguments are an object. PS_BAD_INPUT
 * has the template's own message, if it raised one; PS_UNSUPPORTED names a construct.
 *
 * In the client's text, control tokens stay text. So do the tags of a reply that the template
 * itself spells, such as <tool_call> or [THINK], except in the content of an assistant's turn. */
ps_status ps_chat_format_encode(const ps_chat_format *format, const json_t *variables,
                                ps_tokens *tokens, ps_reply_style *style, ps_error *err);

/* The name under which a template reads enable_thinking or reasoning_effort, if it has its own; or
 * NULL. That variable then gets the same value, unless the client has set it. */
const char *ps_chat_variable_alias(const char *source, const char *name);
