#include "cli/help.h"

#include "cli/commands.h"

static void print_help(void)
{
    ps_help_print_commands(stdout);
}

static void print_version(void)
{
    puts("penstock " PS_VERSION);
}

const ps_text ps_texts[] = {
    {"-h, --help", "list the commands", print_help},
    {"--version", "print the version", print_version},
    {"--man-page", "print the manual page, for man -l -", ps_help_print_manual},
    {"--completion-bash", "print a script of completions, for bash to source",
     ps_help_print_completion},
    {0},
};

static void print_row(FILE *out, const char *names, const char *value, const char *help)
{
    enum { COLUMN = 28 };
    int width = fprintf(out, "  %s %s", names, value ? value : "");
    if (width >= COLUMN) {
        fputc('\n', out);
        width = 0;
    }
    fprintf(out, "%*s%s\n", COLUMN - width, "", help);
}

void ps_help_print_commands(FILE *out)
{
    fputs("penstock " PS_PURPOSE ".\n\nusage: penstock COMMAND [OPTION]...\n\n", out);
    for (const ps_command_row *row = ps_commands; row < ps_commands + PS_COMMANDS; row++)
        fprintf(out, "  %-12s%s\n", row->name, row->purpose);
    fputs("\n'penstock COMMAND --help' lists a command's options. With no command:\n\n", out);
    for (const ps_text *text = ps_texts; text->names; text++)
        print_row(out, text->names, NULL, text->purpose);
}

void ps_help_print_command(ps_command command)
{
    const ps_command_row *row = &ps_commands[command];
    printf("usage: penstock %s %s [OPTION]...\n%s\n\n", row->name, row->arguments, row->purpose);
    for (const ps_option *option = ps_option_table; option->names; option++)
        if (option->commands & 1U << command)
            print_row(stdout, option->names, option->value, option->help);
}
