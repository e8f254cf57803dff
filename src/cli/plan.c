#include "cli/commands.h"

ps_status ps_command_plan(const ps_options *options, ps_console *console, ps_error *err)
{
    (void)options, (void)console;
    return ps_fail(err, PS_UNSUPPORTED, "plan is not built");
}
