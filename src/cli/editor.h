/* Messages from standard input: on a terminal, with line editing and history. */
#pragma once

#include "runtime/prompt.h"

typedef struct ps_editor ps_editor;

ps_status ps_editor_open(ps_editor **out, ps_error *err);
void ps_editor_close(ps_editor *editor);

/* One line, or several while each ends in a backslash, without the last newline. message->bytes is
 * NULL at the end of the input. PS_INTERRUPTED after Ctrl-C or a signal. */
ps_status ps_editor_read(ps_editor *editor, ps_prompt *message, ps_error *err);
