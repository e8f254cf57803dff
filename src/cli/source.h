/* From what the user named to what is on disk: the model, and the prompt. */
#pragma once

#include "base/save.h"
#include "cli/options.h"
#include "text/tokenizer/tokenizer.h"

/* What a command will make of a GGUF. One that is no good for that is not downloaded. */
typedef enum { PS_NEEDS_BOTH, PS_NEEDS_MODEL, PS_NEEDS_TOKENIZER } ps_source_need;

/* A GGUF file or a checkpoint folder, downloaded if it is a name. The caller frees *path. */
ps_status ps_source_locate(char **path, const ps_options *options, ps_source_need need,
                           const ps_monitor *monitor, ps_error *err);
/* Downloads, even where the cache has an older version. */
ps_status ps_source_pull(char **path, const ps_options *options, const ps_monitor *monitor,
                         ps_error *err);
/* Locates, imports a checkpoint, and reads the header. */
ps_status ps_source_open_for(ps_gguf **out, const ps_options *options, ps_source_need need,
                             const ps_monitor *monitor, ps_error *err);

static inline ps_status ps_source_open(ps_gguf **out, const ps_options *options,
                                       const ps_monitor *monitor, ps_error *err)
{
    return ps_source_open_for(out, options, PS_NEEDS_BOTH, monitor, err);
}

typedef struct {
    char *bytes; /* the caller frees them */
    size_t length;
} ps_prompt;

/* Byte for byte, but a file in UTF-16 is refused. */
ps_status ps_prompt_read(ps_prompt *prompt, const ps_options *options, ps_error *err);
/* `path` is where it came from, or "-". */
ps_status ps_prompt_refuse_utf16(const ps_prompt *prompt, const char *path, ps_error *err);
/* With BOS if the model wants it, and special tokens parsed. */
ps_status ps_prompt_encode(ps_tokens *tokens, const ps_prompt *prompt,
                           const ps_tokenizer *tokenizer, const ps_monitor *monitor, ps_error *err);
