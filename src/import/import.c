#include "import/import.h"

#include <malloc.h>
#include <stdlib.h>

#include "import/folder.h"
#include "import/header.h"
#include "import/input.h"
#include "import/weights.h"
#include "model/gguf.h"

typedef struct {
    ps_import_model model;
    ps_safetensors checkpoint;
    ps_outfile output;
} job;

static ps_status read_checkpoint(job *j, const char *folder, const ps_monitor *monitor,
                                 ps_error *err)
{
    if (ps_infile_exists(folder, "adapter_config.json") &&
        !ps_infile_exists(folder, "model.safetensors") &&
        !ps_infile_exists(folder, "model.safetensors.index.json"))
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s is a LoRA adapter, not a whole model: merge it into its base model with "
                       "peft's merge_and_unload",
                       folder);
    if (!ps_infile_exists(folder, "config.json"))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s has no config.json: name a Hugging Face checkpoint's folder, or a GGUF "
                       "file",
                       folder);

    ps_import_model *model = &j->model;
    PS_TRY(ps_import_config_load(&model->config, ps_infile_join(folder, "config.json").text, err));
    PS_TRY(ps_safetensors_open(&j->checkpoint, folder, err));
    PS_TRY(ps_import_tensors_match(&model->tensors, &model->config, &j->checkpoint, err));
    PS_TRY(ps_import_vocab_load(&model->vocab, folder, model->config.n_vocab, monitor, err));
    if (model->config.window)
        ps_monitor_notice(monitor,
                          "the context is set to the model's sliding window of %u tokens; beyond "
                          "that, a GGUF's full attention would give other results",
                          model->config.window);
    return PS_OK;
}

static ps_status write_gguf(job *j, const ps_monitor *monitor, ps_error *err)
{
    const ps_import_model *model = &j->model;
    ps_outfile header = {0};
    ps_import_header_write(&header, model);
    PS_TRY(ps_outfile_check_space(&j->output,
                                  header.bytes + ps_import_weights_bytes(&model->tensors), err));
    ps_import_header_write(&j->output, model);
    PS_TRY(ps_import_weights_write(&j->output, &model->tensors, &model->config, monitor, err));
    return ps_outfile_commit(&j->output, err);
}

/* A cached file that has since been damaged is simply made again. */
static bool is_whole(const char *path)
{
    ps_gguf *gguf = NULL;
    ps_error ignored;
    const bool whole = ps_gguf_open(&gguf, path, &ignored) == PS_OK;
    ps_gguf_close(gguf);
    return whole;
}

/* With `reuse`, a result that another process finished while this one waited will do. */
static ps_status convert(const char *folder, const char *name, const char *out_path, bool reuse,
                         const ps_monitor *monitor, ps_error *err)
{
    job j = {.model.name = name};
    ps_status status = read_checkpoint(&j, folder, monitor, err);
    if (status == PS_OK)
        status = ps_outfile_open(&j.output, out_path, monitor, err);
    if (status == PS_OK && !(reuse && is_whole(out_path)))
        status = write_gguf(&j, monitor, err);

    ps_outfile_close(&j.output);
    ps_import_vocab_free(&j.model.vocab);
    free(j.model.tensors.items);
    ps_safetensors_close(&j.checkpoint);
    malloc_trim(0); /* a run may follow in this process, under a budget */
    return status;
}

ps_status ps_import_write(const char *folder, const char *out_path, const ps_monitor *monitor,
                          ps_error *err)
{
    ps_import_folder survey;
    PS_TRY(ps_import_folder_survey(&survey, folder, out_path, err));
    return convert(folder, survey.name, out_path, false, monitor, err);
}

ps_status ps_import_cached(char **gguf_path, const char *folder, const ps_monitor *monitor,
                           ps_error *err)
{
    *gguf_path = NULL;
    ps_import_folder survey;
    char *path;
    PS_TRY(ps_import_folder_survey(&survey, folder, NULL, err));
    PS_TRY(ps_import_folder_cache_path(&path, &survey, err));
    if (!is_whole(path)) {
        const ps_status status = convert(folder, survey.name, path, true, monitor, err);
        if (status != PS_OK) {
            free(path);
            return status;
        }
        ps_monitor_notice(monitor, "imported %s as %s", survey.name, path);
    }
    *gguf_path = path;
    return PS_OK;
}

ps_status ps_import_check_config(const char *config_json_path, ps_error *err)
{
    ps_import_config config;
    return ps_import_config_load(&config, config_json_path, err);
}
