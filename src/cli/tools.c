/* The commands that run no model: tokenize, pull and import. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "runtime/source.h"
#include "tools/import/import.h"

/* A JSON list, a piece at a time: as a tree it would take ten times the ids' memory. */
static ps_status print_ids(ps_console *console, const ps_tokens *tokens, ps_error *err)
{
    char text[1 << 14] = "[";
    size_t length = 1;
    for (size_t i = 0; i < tokens->count; i++) {
        length += (size_t)sprintf(text + length, i ? ", %d" : "%d", tokens->ids[i]);
        if (length + sizeof ", 2147483647]\n" > sizeof text) {
            PS_TRY(ps_console_write(console, text, length, err));
            length = 0;
        }
    }
    return ps_console_write(console, text, length + (size_t)sprintf(text + length, "]\n"), err);
}

ps_status ps_command_tokenize(const ps_options *options, ps_console *console, ps_error *err)
{
    ps_prompt text = {0};
    ps_gguf *gguf = NULL;
    ps_tokenizer *tokenizer = NULL;
    ps_tokens tokens = {0};
    ps_status status = ps_options_prompt(&text, options, err);
    if (status == PS_OK)
        status = ps_source_open_for(&gguf, &options->runtime, PS_NEEDS_TOKENIZER, &console->monitor,
                                    err);
    if (status == PS_OK)
        status = ps_tokenizer_create(&tokenizer, gguf, &console->monitor, err);
    if (status == PS_OK)
        status = ps_prompt_encode(&tokens, &text, tokenizer, &console->monitor, err);
    if (status == PS_OK)
        status = print_ids(console, &tokens, err);
    ps_tokens_free(&tokens);
    ps_tokenizer_destroy(tokenizer);
    ps_gguf_close(gguf);
    free(text.bytes);
    return status;
}

static ps_status print_path(ps_console *console, const char *path, ps_error *err)
{
    PS_TRY(ps_console_write(console, path, strlen(path), err));
    return ps_console_write(console, "\n", 1, err);
}

ps_status ps_command_pull(const ps_options *options, ps_console *console, ps_error *err)
{
    char *path = NULL;
    ps_status status = ps_source_pull(&path, &options->runtime, &console->monitor, err);
    if (status == PS_OK)
        status = print_path(console, path, err);
    free(path);
    return status;
}

ps_status ps_command_import(const ps_options *options, ps_console *console, ps_error *err)
{
    static const ps_type quants[] = {PS_IMPORT_PLAIN, PS_Q4_0, PS_Q8_0}; /* as --quant lists them */
    char *source = NULL;
    char *cached = NULL;
    ps_status status =
        ps_source_locate(&source, &options->runtime, PS_NEEDS_MODEL, &console->monitor, err);
    if (status == PS_OK)
        status = ps_import(&cached, source, quants[options->quant], options->out_path,
                           &console->monitor, err);
    if (status == PS_OK)
        status = print_path(console, options->out_path ? options->out_path : cached, err);
    free(cached);
    free(source);
    return status;
}
