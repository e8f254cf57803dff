#include "cli/chat_frontend.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "cli/sampling.h"
#include "serve/api/text.h"

static ps_status open_template(ps_chat_frontend *frontend, const ps_session *session, ps_error *err)
{
    const char *path = session->params->template_path;
    const ps_status status =
        ps_chat_format_create(&frontend->chat, session->gguf, session->tokenizer, path, err);
    if (status != PS_OK && (path || status == PS_NO_MEMORY))
        return status;
    frontend->model.chat = frontend->chat;
    ps_error_set(&frontend->model.why_no_chat,
                 "%s; give a template with --chat-template-file, or use plain completions",
                 status == PS_OK ? "this model has no chat template" : err->message);
    return PS_OK;
}

static ps_status read_variables(json_t **variables, const ps_options *options, ps_error *err)
{
    const char *text = options->template_variables;
    json_error_t fault;
    *variables = json_loads(text ? text : "{}", JSON_DECODE_ANY, &fault);
    if (!*variables && (!text || json_error_code(&fault) == json_error_out_of_memory))
        return ps_fail_memory(err, "the template's variables");
    if (!json_is_object(*variables))
        return ps_fail(err, PS_USAGE,
                       "--chat-template-kwargs takes a JSON object, in quotes for the shell: "
                       "'{\"reasoning_effort\": \"low\"}'%s%s",
                       *variables ? "" : "; ", *variables ? "" : fault.text);
    ps_refusal why;
    if (ps_variables_check(*variables, &why) != PS_OK)
        return ps_fail(err, PS_USAGE, "%s", why.error.message);
    const char *effort = options->reasoning_effort;
    const bool is_none = effort && strcmp(effort, "none") == 0;
    if (effort && !is_none && strcmp(effort, "default") != 0 &&
        json_object_set_new(*variables, "reasoning_effort", ps_json_of_string(effort)))
        return ps_fail_memory(err, "the template's variables");
    if ((is_none || options->reasoning != PS_REASONING_AUTO) &&
        json_object_set_new(*variables, "enable_thinking",
                            json_boolean(!is_none && options->reasoning == PS_REASONING_ON)))
        return ps_fail_memory(err, "the template's variables");
    return PS_OK;
}

static bool is_of_name(char c)
{
    return c == '_' || isalnum((unsigned char)c);
}

static bool mentions(const char *source, const char *name)
{
    for (const char *at = source; *name && (at = strstr(at, name)); at++)
        if ((at == source || !is_of_name(at[-1])) && !is_of_name(at[strlen(name)]))
            return true;
    return false;
}

/* Each family has its own way to set thinking, and passes over the others' in silence. */
static void note_unused(const ps_chat_frontend *frontend, const ps_monitor *monitor)
{
    const char *source = ps_chat_format_source(frontend->chat), *name, *advice = "";
    if (mentions(source, "reasoning_effort"))
        advice = "; --chat-template-kwargs sets its reasoning_effort";
    else if (mentions(source, "enable_thinking"))
        advice = "; --reasoning turns its thinking on or off";
    const json_t *value;
    json_object_foreach(frontend->model.variables, name, value)
    {
        const bool is_obeyed = strcmp(name, "enable_thinking") == 0 && json_is_false(value);
        if (!is_obeyed && !mentions(source, name))
            ps_monitor_notice(monitor, "this model's chat template does not use %s%s", name,
                              advice);
    }
}

/* A file's name without its folder, or a repository's as it was given. */
static const char *name_of(const ps_session *session, const ps_options *options)
{
    if (options->alias || options->runtime.hub_name)
        return options->alias ? options->alias : options->runtime.hub_name;
    return access(options->runtime.model, F_OK) == 0 ? basename(session->gguf->path)
                                                     : options->runtime.model;
}

/* They are checked as a request's own fields are, unless the command takes no requests. */
ps_status ps_chat_frontend_set_defaults(ps_chat_frontend *frontend, const ps_session *session,
                                        const ps_options *options, ps_error *err)
{
    ps_api_model *model = &frontend->model;
    PS_TRY(ps_sampling_fields(&model->defaults, options, session->gguf, err));
    if ((options->no_cache_prompt &&
         json_object_set_new(model->defaults, "cache_prompt", json_false())) ||
        (options->no_prefill &&
         json_object_set_new(model->defaults, "continue_final_message", json_false())))
        return ps_fail_memory(err, "the defaults");
    ps_refusal why;
    const ps_status status =
        options->command == PS_CHAT ? PS_OK : ps_request_check_defaults(model, &why);
    if (status == PS_NO_MEMORY)
        return ps_fail_memory(err, "the defaults");
    return status == PS_OK ? PS_OK : ps_fail(err, PS_USAGE, "the default %s", why.error.message);
}

ps_status ps_chat_frontend_open(ps_chat_frontend *frontend, const ps_session *session,
                                const ps_options *options, uint64_t usual_context, ps_error *err)
{
    frontend->model = (ps_api_model){
        .name = name_of(session, options),
        .tokenizer = session->tokenizer,
        .n_vocab =
            PS_MIN(session->model->shape.dims[PS_DIM_VOCAB], ps_tokenizer_size(session->tokenizer)),
    };
    PS_TRY(ps_session_context(session, usual_context, &frontend->model.context, err));
    if (options->command != PS_BATCH)
        PS_TRY(ps_chat_frontend_set_defaults(frontend, session, options, err));
    PS_TRY(read_variables(&frontend->model.variables, options, err));
    PS_TRY(open_template(frontend, session, err));
    if (frontend->chat)
        note_unused(frontend, session->monitor);
    return PS_OK;
}

void ps_chat_frontend_close(ps_chat_frontend *frontend)
{
    json_decref(frontend->model.defaults);
    json_decref(frontend->model.variables);
    ps_chat_format_destroy(frontend->chat);
}
