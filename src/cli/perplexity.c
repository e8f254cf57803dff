/* penstock perplexity: scores a text, as llama-perplexity does. */
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "tools/perplexity/perplexity.h"

ps_status ps_command_perplexity(const ps_options *options, ps_console *console, ps_error *err)
{
    if (!options->n_chunks)
        return ps_fail(err, PS_USAGE, "--chunks takes 1 or more, or -1 for all");
    if (!options->prompt_path)
        return ps_fail(err, PS_USAGE, "give the text to score with -f FILE");
    const ps_perplexity_request request = {
        strcmp(options->prompt_path, "-") == 0 ? "standard input" : options->prompt_path,
        options->n_chunks, options->n_parallel, ps_console_writer(console), options->stats_path};
    penstock_session *session = NULL;
    ps_prompt text = {0};
    ps_status status = ps_options_prompt(&text, options, err);
    if (status == PS_OK) {
        ps_perplexity_remark(&text, request.name, &console->monitor);
        status = ps_command_open(&session, options, console, err);
    }
    if (status == PS_OK)
        status = ps_perplexity_run(session, &request, &text, err);
    free(text.bytes);
    return ps_command_close(session, status, err);
}
