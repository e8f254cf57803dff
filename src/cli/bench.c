/* penstock bench: prompt and generation rates, for every combination of its lists. */
#include "cli/commands.h"
#include "cli/outputs.h"

ps_status ps_command_bench(const ps_options *options, ps_console *console, ps_error *err)
{
    PS_TRY(ps_outputs_check(options, err));
    const ps_bench_files files = {ps_console_writer(console), options->prompt_path,
                                  options->stats_path, options->html_path};
    return ps_bench_run(&options->bench, &options->runtime, files, &console->monitor, err);
}
