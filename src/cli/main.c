/* Picks the command, and turns its result into a message and an exit status. The build sets
 * PS_CUDA_MODULE and PS_IS_SIMULATED: they are all that tells penstock from penstock-emulated. */
#include <string.h>

#include "cli/commands.h"

static const struct {
    const char *name, *arguments, *purpose;
    ps_command_fn *run;
} commands[PS_COMMANDS] = {
    [PS_RUN] = {"run", "-m MODEL (-p TEXT | -f FILE)", "complete a prompt", ps_command_run},
    [PS_CHAT] = {"chat", "-m MODEL [-p TEXT]", "chat in the terminal, or answer once",
                 ps_command_chat},
    [PS_SERVE] = {"serve", "-m MODEL", "serve OpenAI's API over HTTP", ps_command_serve},
    [PS_BATCH] = {"batch", "-m MODEL -i FILE -o FILE", "answer a file of requests, resumably",
                  ps_command_batch},
    [PS_PERPLEXITY] = {"perplexity", "-m MODEL -f FILE", "score a text, as llama-perplexity does",
                       ps_command_perplexity},
    [PS_BENCH] = {"bench", "-m MODEL", "measure prompt and generation rates", ps_command_bench},
    [PS_PLAN] = {"plan", "(-m MODEL | --size SIZE | --params N)",
                 "predict rates, and say how best to run a model", ps_command_plan},
    [PS_PROBE] = {"probe", "[-m MODEL]", "measure this machine, for plan and run",
                  ps_command_probe},
    [PS_TOKENIZE] = {"tokenize", "-m MODEL (-p TEXT | -f FILE)",
                     "print a prompt's token ids as JSON", ps_command_tokenize},
    [PS_PULL] = {"pull", "OWNER/REPO[:QUANT]", "download a model from huggingface.co",
                 ps_command_pull},
    [PS_IMPORT] = {"import", "(FOLDER | OWNER/REPO | FILE)",
                   "turn a safetensors checkpoint into a GGUF, or quantise either",
                   ps_command_import},
};

static void print_commands(FILE *out)
{
    fputs("penstock runs language models that are larger than VRAM, by streaming their weights.\n\n"
          "usage: penstock COMMAND [OPTION]...\n\n",
          out);
    for (ps_command command = 0; command < PS_COMMANDS; command++)
        fprintf(out, "  %-12s%s\n", commands[command].name, commands[command].purpose);
    fputs("\n'penstock COMMAND --help' lists a command's options; --version gives the version.\n",
          out);
}

static ps_status run_command(ps_command command, char **args, ps_console *console, ps_error *err)
{
    ps_options options = ps_options_default(command);
    options.cuda_module = PS_CUDA_MODULE;
    options.is_simulated = PS_IS_SIMULATED;
    PS_TRY(ps_options_parse(&options, command, args, err));
    for (size_t i = 0; i < options.ignored.count; i++)
        ps_monitor_notice(&console->monitor, "%s has no effect in penstock",
                          options.ignored.items[i]);
    if (!options.help)
        return commands[command].run(&options, console, err);
    printf("usage: penstock %s %s [OPTION]...\n%s\n\n", commands[command].name,
           commands[command].arguments, commands[command].purpose);
    ps_options_print(stdout, command);
    return PS_OK;
}

static ps_status dispatch(char **args, ps_console *console, ps_error *err)
{
    if (!*args) {
        print_commands(stderr);
        return ps_fail(err, PS_USAGE, "no command is given");
    }
    for (ps_command command = 0; command < PS_COMMANDS; command++)
        if (strcmp(*args, commands[command].name) == 0)
            return run_command(command, args + 1, console, err);
    if (strcmp(*args, "--version") == 0)
        puts("penstock " PS_VERSION);
    else if (strcmp(*args, "--help") == 0 || strcmp(*args, "-h") == 0 || strcmp(*args, "help") == 0)
        print_commands(stdout);
    else
        return ps_fail(err, PS_USAGE, "unknown command '%s'; 'penstock --help' lists them", *args);
    return PS_OK;
}

int main(int argc, char **argv)
{
    ps_console console;
    ps_error err;
    ps_console_start(&console);
    const ps_status status = dispatch(argv + (argc > 0), &console, &err);
    if (status == PS_OK)
        return 0;
    ps_console_clear(&console);
    if (ps_console_signal()) { /* whatever call it broke off */
        fputs("penstock: interrupted\n", stderr);
        return 128 + ps_console_signal();
    }
    fprintf(stderr, "penstock: %s\n", err.message);
    return status == PS_USAGE ? 2 : 1;
}
