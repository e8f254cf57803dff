/* The commands. Results go to standard output, and all else to standard error. */
#pragma once

#include "cli/console.h"
#include "cli/options.h"

typedef ps_status ps_command_fn(const ps_options *options, ps_console *console, ps_error *err);

ps_command_fn ps_command_run, ps_command_chat, ps_command_serve, ps_command_batch,
    ps_command_perplexity, ps_command_bench, ps_command_plan, ps_command_probe, ps_command_selftest,
    ps_command_tokenize, ps_command_pull, ps_command_import;

typedef struct {
    const char *name, *arguments, *purpose;
    ps_command_fn *run;
} ps_command_row;

extern const ps_command_row ps_commands[PS_COMMANDS];

/* penstock_open, and then checks the files that the command is to write. Close it after a failure
 * too. */
ps_status ps_command_open(penstock_session **session, const ps_options *options,
                          ps_console *console, ps_error *err);
/* Passes on `status`, the command's, unless that is PS_OK and closing fails. */
ps_status ps_command_close(penstock_session *session, ps_status status, ps_error *err);
