#include "cli/source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/bom.h"
#include "base/memstream.h"
#include "model/model.h"
#include "tools/hub/hub.h"
#include "tools/import/import.h"

static ps_status find_name(const char **name, const ps_options *options, ps_error *err)
{
    if (options->model && options->hub_name)
        return ps_fail(err, PS_USAGE, "two models are named, %s and %s; " PS_ONE_MODEL,
                       options->model, options->hub_name);
    if (options->model && strchr(options->model, ',') && access(options->model, F_OK) != 0)
        return ps_fail(err, PS_USAGE,
                       "there is no file %s; if that is a list of models, " PS_ONE_MODEL,
                       options->model);
    *name = options->model ? options->model : options->hub_name;
    return *name
               ? PS_OK
               : ps_fail(err, PS_USAGE,
                         "no model is named; give -m with a file, a folder or owner/repo[:quant]");
}

static ps_status check_model(const ps_gguf *gguf, ps_error *err)
{
    ps_model *model = NULL;
    const ps_status status = ps_model_create(&model, gguf, err);
    ps_model_destroy(model);
    return status;
}

static ps_status check_tokenizer(const ps_gguf *gguf, ps_error *err)
{
    ps_tokenizer *tokenizer = NULL;
    const ps_status status = ps_tokenizer_create(&tokenizer, gguf, NULL, err);
    ps_tokenizer_destroy(tokenizer);
    return status;
}

static ps_status check_both(const ps_gguf *gguf, ps_error *err)
{
    PS_TRY(check_model(gguf, err));
    return check_tokenizer(gguf, err);
}

static ps_hub_request request_for(const char *name, const ps_options *options, ps_source_need need)
{
    static ps_hub_check_fn *const checks[] = {
        [PS_NEEDS_BOTH] = check_both,
        [PS_NEEDS_MODEL] = check_model,
        [PS_NEEDS_TOKENIZER] = check_tokenizer,
    };
    return (ps_hub_request){name, options->hub_file, options->offline,
                            .check_config = ps_import_check_config, .check_gguf = checks[need]};
}

ps_status ps_source_pull(char **path, const ps_options *options, const ps_monitor *monitor,
                         ps_error *err)
{
    const char *name;
    PS_TRY(find_name(&name, options, err));
    ps_hub_request request = request_for(name, options, PS_NEEDS_BOTH);
    request.insists_on_file = true;
    return ps_hub_pull(path, &request, monitor, err);
}

ps_status ps_source_locate(char **path, const ps_options *options, ps_source_need need,
                           const ps_monitor *monitor, ps_error *err)
{
    const char *name;
    PS_TRY(find_name(&name, options, err));
    if (options->hub_name || (access(name, F_OK) != 0 && ps_hub_is_name(name))) {
        ps_hub_request request = request_for(name, options, need);
        request.prefer_cached = true;
        return ps_hub_pull(path, &request, monitor, err);
    }
    if (options->hub_file)
        return ps_fail(err, PS_USAGE, "-hff picks a file in a repository, but %s is a local path",
                       name);
    *path = strdup(name);
    return *path ? PS_OK : ps_fail_memory(err, "a path");
}

ps_status ps_source_open_for(ps_gguf **out, const ps_options *options, ps_source_need need,
                             const ps_monitor *monitor, ps_error *err)
{
    char *path = NULL;
    char *imported = NULL;
    ps_status status = ps_source_locate(&path, options, need, monitor, err);
    if (status == PS_OK && ps_path_is_folder(path))
        status = ps_import_cached(&imported, path, monitor, err);
    if (status == PS_OK)
        status = ps_gguf_open(out, imported ? imported : path, err);
    free(imported);
    free(path);
    return status;
}

static ps_status copy_file(FILE *to, const char *path, ps_error *err)
{
    FILE *from = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    char buffer[1 << 16];
    size_t total = 0;
    for (size_t got = 1; from && got && total <= PS_MAX_TEXT_BYTES; total += got) {
        got = fread(buffer, 1, sizeof buffer, from);
        fwrite(buffer, 1, got, to);
    }
    ps_status status = PS_OK;
    if (!from || ferror(from))
        status = ps_fail(err, PS_IO, "cannot read the prompt from %s: %s", path, strerror(errno));
    else if (total > PS_MAX_TEXT_BYTES)
        status = ps_fail(err, PS_BAD_INPUT, "the prompt in %s is over the limit of %d MiB", path,
                         PS_MAX_TEXT_BYTES >> 20);
    if (from && from != stdin)
        fclose(from);
    return status;
}

ps_status ps_prompt_refuse_utf16(const ps_prompt *prompt, const char *path, ps_error *err)
{
    if (!ps_is_utf16(prompt->bytes, prompt->length))
        return PS_OK;
    return ps_fail(err, PS_BAD_INPUT, "%s is " PS_UTF16_ADVICE,
                   strcmp(path, "-") == 0 ? "standard input" : path);
}

ps_status ps_prompt_read(ps_prompt *prompt, const ps_options *options, ps_error *err)
{
    if (!options->prompt == !options->prompt_path)
        return ps_fail(err, PS_USAGE, "give the prompt with one of -p TEXT and -f FILE");
    FILE *text = ps_memstream_open(&prompt->bytes, &prompt->length);
    if (!text)
        return ps_fail_memory(err, "the prompt");
    ps_status status = PS_OK;
    if (options->prompt)
        fputs(options->prompt, text);
    else
        status = copy_file(text, options->prompt_path, err);
    if (fclose(text))
        return ps_fail_memory(err, "the prompt");
    return status == PS_OK && options->prompt_path
               ? ps_prompt_refuse_utf16(prompt, options->prompt_path, err)
               : status;
}

ps_status ps_prompt_encode(ps_tokens *tokens, const ps_prompt *prompt,
                           const ps_tokenizer *tokenizer, const ps_monitor *monitor, ps_error *err)
{
    PS_TRY(ps_tokenizer_encode(tokenizer, prompt->bytes, prompt->length,
                               PS_ADD_SPECIAL | PS_PARSE_SPECIAL, tokens, err));
    if (ps_bom_length(prompt->bytes, prompt->length))
        ps_monitor_notice(monitor, "the prompt begins with a byte order mark, which is taken as "
                                   "text; save it without one");
    if (tokens->n_lost_bytes)
        ps_monitor_notice(monitor, "the model's vocabulary cannot spell %zu of the prompt's bytes",
                          tokens->n_lost_bytes);
    return PS_OK;
}
