#include "tools/hub/header.h"

#include <string.h>

#include "tools/hub/stream.h"

typedef struct {
    const ps_hub_source *source;
    ps_gguf_shortcut *shortcut;
    ps_gguf *parsed;
} reading;

static ps_status parse(void *context, FILE *stream, uint64_t file_bytes, const char *path,
                       ps_error *err)
{
    reading *r = context;
    if (!r->shortcut)
        return ps_gguf_parse(&r->parsed, stream, file_bytes, path, err);
    const ps_status status = ps_gguf_skim(&r->parsed, stream, file_bytes, path, r->shortcut, err);
    if (status == PS_OK || !r->shortcut->n_keys || ferror(stream) || fseeko(stream, 0, SEEK_SET))
        return status;
    /* The vocabulary may only have had the same count. */
    *r->shortcut = (ps_gguf_shortcut){0};
    return ps_gguf_skim(&r->parsed, stream, file_bytes, path, r->shortcut, err);
}

static ps_status read_shard(void *context, ps_gguf **out, const char *path, ps_error *err)
{
    reading *r = context;
    const ps_hub_file *file = NULL;
    PS_TRY(ps_choose_add(&(ps_choice){.files = &file}, r->source->listing, r->source->repo,
                         path + strlen(r->source->repo) + 1, err));
    PS_TRY(ps_hub_stream(r->source, file, parse, r, err));
    *out = r->parsed;
    return PS_OK;
}

ps_status ps_hub_open_gguf(ps_gguf **out, const ps_hub_source *source, const ps_hub_file *first,
                           ps_gguf_shortcut *shortcut, ps_error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", source->repo, first->path);
    reading r = {source, shortcut, NULL};
    return ps_gguf_open_with(out, path, &(ps_gguf_reader){read_shard, &r}, err);
}
