/* penstock plan: predicts rates, on this machine or a described one. */
#include "cli/commands.h"
#include "cli/outputs.h"

ps_status ps_command_plan(const ps_options *options, ps_console *console, ps_error *err)
{
    PS_TRY(ps_outputs_check(options, err));
    const ps_plan_output output = {ps_console_writer(console), options->json, options->html_path};
    return ps_plan_report(&options->plan, &options->runtime, output, &console->monitor, err);
}
