#include "cli/speaker.h"

#include <string.h>
#include <unistd.h>

static ps_status open_template(ps_speaker *speaker, const ps_session *session, ps_error *err)
{
    const char *path = session->options->template_path;
    const ps_status status =
        ps_chat_format_create(&speaker->chat, session->gguf, speaker->tokenizer, path, err);
    if (status != PS_OK && (path || status == PS_NO_MEMORY))
        return status;
    speaker->model.chat = speaker->chat;
    ps_error_set(&speaker->model.why_no_chat,
                 "%s; give a template with --chat-template-file, or use plain completions",
                 status == PS_OK ? "this model has no chat template" : err->message);
    return PS_OK;
}

/* A file's name without its folder, or a repository's as it was given. */
static const char *name_of(const ps_session *session)
{
    const ps_options *options = session->options;
    if (options->alias || options->hub_name)
        return options->alias ? options->alias : options->hub_name;
    return access(options->model, F_OK) == 0 ? basename(session->gguf->path) : options->model;
}

ps_status ps_speaker_open(ps_speaker *speaker, const ps_session *session, uint64_t usual_context,
                          ps_error *err)
{
    PS_TRY(
        ps_tokenizer_create(&speaker->tokenizer, session->gguf, &session->console->monitor, err));
    speaker->model = (ps_api_model){
        .name = name_of(session),
        .tokenizer = speaker->tokenizer,
        .n_vocab =
            PS_MIN(session->model->shape.dims[PS_DIM_VOCAB], ps_tokenizer_size(speaker->tokenizer)),
    };
    PS_TRY(ps_session_context(session, usual_context, &speaker->model.context, err));
    return open_template(speaker, session, err);
}

void ps_speaker_close(ps_speaker *speaker)
{
    ps_chat_format_destroy(speaker->chat);
    ps_tokenizer_destroy(speaker->tokenizer);
}
