#include "cli/subjects.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/infile.h"
#include "base/save.h"
#include "runtime/source.h"
#include "tools/hub/choose.h"

static bool copy(char **out, const char *text)
{
    return !text || !text[0] || (*out = strdup(text));
}

ps_status ps_subjects_add(ps_subjects *subjects, const char *name, const char *quant,
                          const char *path, ps_outline *outline, ps_error *err)
{
    ps_subject *items = reallocarray(subjects->items, subjects->count + 1, sizeof *items);
    if (!items)
        return ps_fail_memory(err, "a list of models");
    subjects->items = items;
    ps_subject *added = &items[subjects->count++];
    *added = (ps_subject){.outline = *outline};
    *outline = (ps_outline){0};
    return copy(&added->name, name) && copy(&added->quant, quant) && copy(&added->path, path)
               ? PS_OK
               : ps_fail_memory(err, "a list of models");
}

static ps_status outline_file(ps_outline *outline, const char *path, ps_error *err)
{
    ps_gguf *gguf;
    PS_TRY(ps_gguf_open(&gguf, path, err));
    const ps_status status = ps_outline_from_gguf(outline, gguf, err);
    ps_gguf_close(gguf);
    return status;
}

static ps_status outline_folder(ps_outline *outline, const char *folder, ps_error *err)
{
    if (!ps_infile_exists(folder, PS_HUB_CONFIG))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s has no " PS_HUB_CONFIG ": name a Hugging Face checkpoint's folder, or a "
                       "GGUF file",
                       folder);
    const ps_infile_path path = ps_infile_join(folder, PS_HUB_CONFIG);
    json_t *config;
    PS_TRY(ps_json_load(&config, path.text, NULL, NULL, err));
    ps_safetensors checkpoint = {0};
    ps_status status = ps_safetensors_open(&checkpoint, folder, err);
    if (status == PS_OK)
        status = ps_outline_from_checkpoint(outline, config, path.text, &checkpoint, err);
    ps_safetensors_close(&checkpoint);
    json_decref(config);
    return status;
}

static ps_status read_local(ps_subjects *subjects, const char *path, ps_error *err)
{
    const bool is_folder = ps_path_is_folder(path);
    const ps_hub_quant quant = ps_hub_quant_of(is_folder ? "" : basename(path));
    ps_outline outline = {0};
    ps_status status = (is_folder ? outline_folder : outline_file)(&outline, path, err);
    if (status == PS_OK)
        status = ps_subjects_add(subjects, path, quant.text, path, &outline, err);
    ps_outline_free(&outline);
    return status;
}

static ps_status read_sizes(ps_subjects *subjects, const ps_options *options, ps_error *err)
{
    if (options->size == 0)
        return ps_fail(err, PS_USAGE, "--size is 0; give the file's size, such as 40G");
    const ps_outline_facts facts = {options->size == PS_UNSET ? 0 : options->size,
                                    options->params * 1e9, options->active_params * 1e9,
                                    options->layers};
    ps_outline outline;
    ps_status status = ps_outline_from_facts(&outline, &facts, err);
    if (status == PS_OK)
        status = ps_subjects_add(subjects, NULL, NULL, NULL, &outline, err);
    ps_outline_free(&outline);
    return status;
}

ps_status ps_subjects_read(ps_subjects *subjects, const ps_options *options,
                           const ps_monitor *monitor, ps_error *err)
{
    const bool has_name =
        options->runtime.model || options->runtime.hub_name || options->runtime.hub_file;
    const bool has_sizes = options->size != PS_UNSET || options->params != 0 ||
                           options->active_params != 0 || options->layers;
    if (has_name && has_sizes)
        return ps_fail(err, PS_USAGE,
                       "a named model has sizes of its own; give either -m, or --size, --params, "
                       "--active-params and --layers");
    if (has_sizes)
        return read_sizes(subjects, options, err);
    if (!has_name)
        return ps_fail(err, PS_USAGE,
                       "no model is named; give -m with a file, a folder or owner/repo[:quant], "
                       "or sizes such as --size 40G --params 70");

    const char *name = options->runtime.model ? options->runtime.model : options->runtime.hub_name;
    const ps_hub_request request = {name, options->runtime.hub_file, options->runtime.offline,
                                    .prefer_cached = true};
    if (options->runtime.model
            ? !options->runtime.hub_name && access(name, F_OK) != 0 && ps_hub_is_name(name)
            : name != NULL)
        return ps_subjects_read_hub(subjects, &request, monitor, err);

    /* What is left is local, or wrong in the ways that every command refuses. */
    char *path = NULL;
    ps_status status = ps_source_locate(&path, &options->runtime, PS_NEEDS_MODEL, monitor, err);
    if (status == PS_OK)
        status = read_local(subjects, path, err);
    free(path);
    return status;
}

void ps_subjects_free(ps_subjects *subjects)
{
    for (size_t i = 0; i < subjects->count; i++) {
        ps_subject *item = &subjects->items[i];
        free(item->name);
        free(item->quant);
        free(item->path);
        ps_outline_free(&item->outline);
    }
    free(subjects->items);
    *subjects = (ps_subjects){0};
}
