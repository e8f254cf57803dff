/* Reads the command line, and llama.cpp's variables, into ps_options. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "cli/command_sets.h"
#include "cli/commands.h"
#include "cli/foreign.h"
#include "cli/words.h"

typedef struct {
    ps_options *options;
    ps_command command;
    const ps_monitor *monitor;
} reader;

static ps_status refuse_unknown(ps_command command, const char *name, ps_error *err)
{
    ps_nearest nearest = {.to = name};
    for (const ps_option *option = ps_option_table; option->names; option++)
        if (option->commands & 1U << command)
            ps_nearest_offer(&nearest, option->names);
    char owners[128] = "";
    for (ps_command other = 0; other < PS_COMMANDS; other++)
        if (ps_option_find(other, name))
            snprintf(owners + strlen(owners), sizeof owners - strlen(owners), "%s%s",
                     owners[0] ? ", " : " here (it is for ", ps_commands[other].name);
    const char *close = owners[0] ? ")" : "";
    if (nearest.word[0])
        return ps_fail(err, PS_USAGE, "unknown option %s%s%s; did you mean %s?", name, owners,
                       close, nearest.word);
    return ps_fail(err, PS_USAGE, "unknown option %s%s%s; --help lists this command's", name,
                   owners, close);
}

/* The value is never quoted back: it may be a token. */
static ps_status take_foreign(const reader *r, const ps_foreign *foreign, const char *label,
                              const char *value, ps_error *err)
{
    if (foreign->form == PS_SWITCH)
        value = value && ps_foreign_switch(value) ? ps_foreign_switch(value) : "on";
    if (!value && foreign->harmless[0])
        return ps_fail(err, PS_USAGE, "%s needs a value", label);
    if (!value || !ps_foreign_is_harmless(foreign, value))
        return ps_fail(err, PS_USAGE, "%s is not supported: %s", label, foreign->advice);
    penstock_request *request = &r->options->request;
    if (strcmp(foreign->harmless, "*") != 0) { /* it may overrule the model's file */
        request->no_mirostat |= ps_words_find(foreign->names, "--mirostat") >= 0;
        request->no_xtc |= ps_words_find(foreign->names, "--xtc-probability") >= 0;
        request->any_sampler_order |= ps_words_find(foreign->names, "--sampler-seq") >= 0;
    }
    const bool advises = foreign->advice && strcmp(foreign->harmless, "*") == 0;
    ps_monitor_notice(r->monitor, "%s has no effect in penstock%s%s", label, advises ? ": " : "",
                      advises ? foreign->advice : "");
    return PS_OK;
}

/* `label` is what the user wrote: the option's name, or a variable's. */
static ps_status take(reader *r, const char *label, const char *name, const char *value,
                      ps_error *err)
{
    const char *own_name = name, *own_value = value;
    ps_foreign_translate(&own_name, &own_value);
    const ps_option *option = ps_option_find(r->command, own_name);
    if (option) {
        r->options->given[option->offset / 8] |= 1U << option->offset % 8;
        const bool is_default = option->value && value && !own_value;
        return is_default ? PS_OK : ps_option_set(r->options, option, label, own_value, err);
    }
    const ps_foreign *foreign = ps_foreign_find(r->command, name);
    return foreign ? take_foreign(r, foreign, label, value, err)
                   : refuse_unknown(r->command, name, err);
}

static bool is_value_of(ps_command command, const char *name, const char *next)
{
    const ps_option *option = ps_option_find(command, name);
    if (option)
        return option->value;
    const ps_foreign *foreign = ps_foreign_find(command, name);
    return foreign && (foreign->form == PS_VALUED || ps_foreign_switch(next));
}

static ps_status read_option(reader *r, const char *word, char ***rest, ps_error *err)
{
    char name[2 * PS_WORD_BYTES];
    const size_t length = strcspn(word, "=");
    snprintf(name, sizeof name, "%.*s", (int)PS_MIN(length, sizeof name - 1), word);
    for (char *c = name; (c = strchr(c, '_'));) /* llama.cpp takes --top_k too */
        *c = '-';
    const char *value = word[length] ? word + length + 1 : NULL;
    if (!value && **rest && is_value_of(r->command, name, **rest))
        value = *(*rest)++;
    return take(r, name, name, value, err);
}

static ps_status read_variable(reader *r, const char *variable, const char *name, const char *value,
                               bool is_obeyed, ps_error *err)
{
    const char *own_name = name, *own_value = value;
    ps_foreign_translate(&own_name, &own_value);
    const ps_option *option = ps_option_find(r->command, own_name);
    if (option ? ps_options_has(r->options, option->offset) : !ps_foreign_find(r->command, name))
        return PS_OK; /* overruled, or meant for another program */
    if (!is_obeyed) {
        ps_monitor_notice(r->monitor,
                          "%s is not read, since the command line names the model; give %s there",
                          variable, name);
        return PS_OK;
    }
    if (option && !option->value && own_value) {
        if (!ps_foreign_switch(value))
            return ps_fail(err, PS_USAGE, "%s takes 1 or 0, not '%s'", variable, value);
        if (strcmp(ps_foreign_switch(value), "on") != 0)
            return PS_OK;
        value = NULL;
    }
    if (option)
        ps_monitor_notice(r->monitor, "%s sets %s", variable, own_name);
    return take(r, variable, name, value, err);
}

/* They are obeyed only if they must name the model too, as in a container. One that was left in a
 * shell for llama.cpp must not open a port, or stop a command that is complete without it. */
static ps_status read_variables(reader *r, ps_error *err)
{
    const bool is_obeyed = !r->options->runtime.model && !r->options->runtime.hub_name;
    for (char **entry = environ; entry && *entry; entry++) {
        char variable[PS_WORD_BYTES], name[PS_WORD_BYTES];
        const size_t length = strcspn(*entry, "=");
        snprintf(variable, sizeof variable, "%.*s", (int)length, *entry);
        if ((*entry)[length] && (*entry)[length + 1] &&
            ps_foreign_variable(variable, name, sizeof name))
            PS_TRY(read_variable(r, variable, name, *entry + length + 1, is_obeyed, err));
    }
    return PS_OK;
}

ps_status ps_options_parse(ps_options *options, ps_command command, char **args,
                           const ps_monitor *monitor, ps_error *err)
{
    reader r = {options, command, .monitor = monitor};
    options->runtime.tensor_overrides = options->overrides.items;
    options->request.stops = options->stops.items;
    while (*args) {
        const char *word = *args++;
        if (word[0] == '-')
            PS_TRY(read_option(&r, word, &args, err));
        else if (options->runtime.model)
            return ps_fail(
                err, PS_USAGE, "unexpected argument '%s'; %sput quotes around text that has spaces",
                word, (PROMPTED | CHAT) & 1U << command ? "give a prompt with -p, and " : "");
        else
            options->runtime.model = word;
    }
    return RUNNING & 1U << command && !options->help ? read_variables(&r, err) : PS_OK;
}
