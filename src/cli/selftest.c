/* penstock selftest: says whether this card can be trusted. */
#include "tools/selftest/selftest.h"
#include "cli/commands.h"

ps_status ps_command_selftest(const ps_options *options, ps_console *console, ps_error *err)
{
    return ps_selftest_run(&options->runtime, options->json, ps_console_writer(console),
                           &console->monitor, err);
}
