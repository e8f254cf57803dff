#include "tools/forecast/report/models.h"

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

ps_status ps_named_models_add(ps_named_models *models, const char *name, const char *quant,
                              const char *path, ps_outline *outline, ps_error *err)
{
    ps_named_model *items = reallocarray(models->items, models->count + 1, sizeof *items);
    if (!items)
        return ps_fail_memory(err, "a list of models");
    models->items = items;
    ps_named_model *added = &items[models->count++];
    *added = (ps_named_model){.outline = *outline};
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

static ps_status read_local(ps_named_models *models, const char *path, ps_error *err)
{
    const bool is_folder = ps_path_is_folder(path);
    const ps_hub_quant quant = ps_hub_quant_of(is_folder ? "" : basename(path));
    ps_outline outline = {0};
    ps_status status = (is_folder ? outline_folder : outline_file)(&outline, path, err);
    if (status == PS_OK)
        status = ps_named_models_add(models, path, quant.text, path, &outline, err);
    ps_outline_free(&outline);
    return status;
}

static ps_status read_sizes(ps_named_models *models, const ps_stated_sizes *sizes, ps_error *err)
{
    if (sizes->bytes == 0)
        return ps_fail(err, PS_USAGE, "--size is 0; give the file's size, such as 40G");
    const ps_outline_facts facts = {sizes->bytes == PS_UNSET ? 0 : sizes->bytes,
                                    sizes->params * 1e9, sizes->active_params * 1e9,
                                    sizes->n_layers};
    ps_outline outline;
    ps_status status = ps_outline_from_facts(&outline, &facts, err);
    if (status == PS_OK)
        status = ps_named_models_add(models, NULL, NULL, NULL, &outline, err);
    ps_outline_free(&outline);
    return status;
}

ps_status ps_named_models_read(ps_named_models *models, const penstock_params *source,
                               const ps_stated_sizes *sizes, const ps_monitor *monitor,
                               ps_error *err)
{
    const bool has_name = source->model || source->hub_name || source->hub_file;
    const bool has_sizes = sizes->bytes != PS_UNSET || sizes->params != 0 ||
                           sizes->active_params != 0 || sizes->n_layers;
    if (has_name && has_sizes)
        return ps_fail(err, PS_USAGE,
                       "a named model has sizes of its own; give either -m, or --size, --params, "
                       "--active-params and --layers");
    if (has_sizes)
        return read_sizes(models, sizes, err);
    if (!has_name)
        return ps_fail(err, PS_USAGE,
                       "no model is named; give -m with a file, a folder or owner/repo[:quant], "
                       "or sizes such as --size 40G --params 70");

    const char *name = source->model ? source->model : source->hub_name;
    const ps_hub_request request = {name, source->hub_file, source->offline, .prefer_cached = true};
    if (source->model ? !source->hub_name && access(name, F_OK) != 0 && ps_hub_is_name(name)
                      : name != NULL)
        return ps_named_models_read_hub(models, &request, monitor, err);

    /* What is left is local, or wrong in the ways that every command refuses. */
    char *path = NULL;
    ps_status status = ps_source_locate(&path, source, PS_NEEDS_MODEL, monitor, err);
    if (status == PS_OK)
        status = read_local(models, path, err);
    free(path);
    return status;
}

void ps_named_models_free(ps_named_models *models)
{
    for (size_t i = 0; i < models->count; i++) {
        ps_named_model *item = &models->items[i];
        free(item->name);
        free(item->quant);
        free(item->path);
        ps_outline_free(&item->outline);
    }
    free(models->items);
    *models = (ps_named_models){0};
}
