#include "runtime/prompt.h"

#include <errno.h>
#include <string.h>

#include "base/bom.h"
#include "base/memstream.h"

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

ps_status ps_prompt_read(ps_prompt *prompt, const char *given, const char *path, ps_error *err)
{
    FILE *text = ps_memstream_open(&prompt->bytes, &prompt->length);
    if (!text)
        return ps_fail_memory(err, "the prompt");
    ps_status status = PS_OK;
    if (given)
        fputs(given, text);
    else
        status = copy_file(text, path, err);
    if (fclose(text))
        return ps_fail_memory(err, "the prompt");
    return status == PS_OK && path ? ps_prompt_refuse_utf16(prompt, path, err) : status;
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
