/* Outlines of a repository's models, from their headers. */
#include "tools/forecast/report/models.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "tools/hub/header.h"
#include "tools/hub/peek.h"
#include "tools/hub/stream.h"

enum { MAX_JSON_MIB = 64 };

typedef struct {
    ps_named_models *models;
    const ps_hub_source *source;
    ps_gguf_shortcut shortcut;
} survey;

static ps_status outline_gguf(ps_outline *outline, survey *s, const ps_hub_file *first,
                              ps_error *err)
{
    ps_gguf *gguf;
    PS_TRY(ps_hub_open_gguf(&gguf, s->source, first, &s->shortcut, err));
    const ps_status status = ps_outline_from_gguf(outline, gguf, err);
    ps_gguf_close(gguf);
    return status;
}

static ps_status parse_json(void *out, FILE *stream, uint64_t file_bytes, const char *path,
                            ps_error *err)
{
    if (file_bytes > MAX_JSON_MIB * PS_MIB)
        return ps_fail(err, PS_UNSUPPORTED, "%s is over the limit of %d MiB", path, MAX_JSON_MIB);
    char *text = calloc(file_bytes + 1, 1);
    if (!text)
        return ps_fail_memory(err, path);
    const ps_status status = fread(text, 1, file_bytes, stream) == file_bytes
                                 ? ps_json_parse(out, text, file_bytes, path, NULL, NULL, err)
                                 : ps_fail(err, PS_IO, "cannot read %s from the cache", path);
    free(text);
    return status;
}

static ps_status parse_safetensors(void *set, FILE *stream, uint64_t file_bytes, const char *path,
                                   ps_error *err)
{
    return ps_safetensors_add(set, stream, file_bytes, path, err);
}

typedef struct {
    ps_choice choice;
    json_t *config, *index;
    ps_safetensors tensors;
} checkpoint;

static ps_status read_checkpoint(checkpoint *c, const ps_hub_source *source, ps_error *err)
{
    PS_TRY(ps_choose_config(&c->choice, source->listing, source->repo, err));
    PS_TRY(ps_hub_stream(source, c->choice.files[0], parse_json, &c->config, err));
    const ps_hub_file *index = ps_listing_find(source->listing, PS_HUB_INDEX);
    if (index)
        PS_TRY(ps_hub_stream(source, index, parse_json, &c->index, err));
    PS_TRY(ps_choose_indexed(&c->choice, source->listing, source->repo, c->index, err));

    const size_t n_files = c->choice.n_files;
    PS_TRY(ps_safetensors_reserve(&c->tensors, n_files, err));
    for (size_t i = 0; i < n_files; i++) {
        PS_TRY(ps_hub_stream(source, c->choice.files[i], parse_safetensors, &c->tensors, err));
        PS_TRY(ps_monitor_progress(source->monitor,
                                   (ps_progress){"reading headers", i + 1, n_files, false}, err));
    }
    return ps_safetensors_sort(&c->tensors, err);
}

static ps_status outline_checkpoint(ps_outline *outline, const ps_hub_source *source, ps_error *err)
{
    checkpoint c = {.choice.files =
                        calloc(source->listing->n_files + 1, sizeof(const ps_hub_file *))};
    ps_status status =
        c.choice.files ? read_checkpoint(&c, source, err) : ps_fail_memory(err, "a list of files");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" PS_HUB_CONFIG, source->repo);
    if (status == PS_OK)
        status = ps_outline_from_checkpoint(outline, c.config, path, &c.tensors, err);
    ps_safetensors_close(&c.tensors);
    json_decref(c.index);
    json_decref(c.config);
    free(c.choice.files);
    return status;
}

static ps_status visit(void *context, const ps_hub_source *source, const ps_peeked *model,
                       ps_error *err)
{
    survey *s = context;
    for (size_t i = 0; i < s->models->count; i++)
        if (strcmp(s->models->items[i].name, model->name) == 0)
            return PS_OK;
    s->source = source;
    ps_outline outline = {0};
    ps_status status = model->file ? outline_gguf(&outline, s, model->file, err)
                                   : outline_checkpoint(&outline, source, err);
    if (status == PS_OK)
        status = ps_named_models_add(s->models, model->name, model->quant.text, model->path,
                                     &outline, err);
    ps_outline_free(&outline);
    return status;
}

static int by_size(const void *left, const void *right)
{
    const ps_named_model *a = left, *b = right;
    if (a->outline.file_bytes != b->outline.file_bytes)
        return a->outline.file_bytes < b->outline.file_bytes ? -1 : 1;
    return strcmp(a->name, b->name);
}

ps_status ps_named_models_read_hub(ps_named_models *models, const ps_hub_request *request,
                                   const ps_monitor *monitor, ps_error *err)
{
    PS_TRY(ps_hub_peek(request, visit, &(survey){.models = models}, monitor, err));
    qsort(models->items, models->count, sizeof *models->items, by_size);
    return PS_OK;
}
