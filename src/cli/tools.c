/* The commands that run no model: tokenize, pull and import. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "runtime/source.h"
#include "tools/import/import.h"

/* A JSON list, a piece at a time: as a tree it would take ten times the ids' memory. */
static void print_ids(const ps_tokens *tokens)
{
    putchar('[');
    for (size_t i = 0; i < tokens->count; i++)
        printf(i ? ", %d" : "%d", tokens->ids[i]);
    puts("]");
}

ps_status ps_command_tokenize(const ps_options *options, ps_console *console, ps_error *err)
{
    ps_prompt text = {0};
    ps_gguf *gguf = NULL;
    ps_tokenizer *tokenizer = NULL;
    ps_tokens tokens = {0};
    ps_status status = ps_options_prompt(&text, options, err);
    if (status == PS_OK)
        status =
            ps_source_open(&gguf, &options->runtime, PS_NEEDS_TOKENIZER, &console->monitor, err);
    if (status == PS_OK)
        status = ps_tokenizer_create(&tokenizer, gguf, &console->monitor, err);
    if (status == PS_OK)
        status = ps_prompt_encode(&tokens, &text, tokenizer, &console->monitor, err);
    if (status == PS_OK)
        print_ids(&tokens);
    ps_tokens_free(&tokens);
    ps_tokenizer_destroy(tokenizer);
    ps_gguf_close(gguf);
    free(text.bytes);
    return status;
}

ps_status ps_command_pull(const ps_options *options, ps_console *console, ps_error *err)
{
    char *path = NULL;
    ps_status status = ps_source_pull(&path, &options->runtime, &console->monitor, err);
    if (status == PS_OK)
        puts(path);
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
        puts(options->out_path ? options->out_path : cached);
    free(cached);
    free(source);
    return status;
}
