/* A prompt, from a file to tokens. */
#pragma once

#include "text/tokenizer/tokenizer.h"

typedef struct {
    char *bytes; /* the caller frees them */
    size_t length;
} ps_prompt;

/* A copy of `given`, or if that is NULL the file at `path`, byte for byte; "-" is standard input. A
 * file in UTF-16 is refused. */
ps_status ps_prompt_read(ps_prompt *prompt, const char *given, const char *path, ps_error *err);
/* `path` is where it came from, or "-". */
ps_status ps_prompt_refuse_utf16(const ps_prompt *prompt, const char *path, ps_error *err);
/* With BOS if the model wants it, and special tokens parsed. */
ps_status ps_prompt_encode(ps_tokens *tokens, const ps_prompt *prompt,
                           const ps_tokenizer *tokenizer, const ps_monitor *monitor, ps_error *err);
