#include "tools/import/import.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/infile.h"
#include "base/size.h"
#include "tools/import/folder.h"
#include "tools/import/gguf_source.h"
#include "tools/import/header.h"
#include "tools/import/quantise.h"
#include "tools/import/weights.h"

typedef struct {
    const char *source;
    ps_type quant;
    ps_import_folder survey;
    char *cached_path;
    ps_import_model model;
    ps_safetensors checkpoint;
    ps_held *shards; /* the checkpoint's */
    ps_outfile output;
} job;

/* Only the weights are still to be read. The rest must be what the cache's name stands for. */
static ps_status hold_checkpoint(job *j, const char *folder, ps_error *err)
{
    PS_TRY(ps_held_create(&j->shards, err));
    for (size_t i = 0; i < j->checkpoint.n_shards; i++)
        PS_TRY(
            ps_held_add(j->shards, j->checkpoint.shards[i].fd, j->checkpoint.shards[i].path, err));
    ps_import_folder now;
    PS_TRY(ps_import_folder_survey(&now, folder, NULL, err));
    if (now.identity != j->survey.identity)
        return ps_fail(err, PS_IO, "a file in %s changed while it was being read; try again",
                       folder);
    return PS_OK;
}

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
    PS_TRY(ps_import_sampling_load(&model->sampling, folder, err));
    if (model->config.has_short_window)
        ps_monitor_notice(monitor,
                          "the context is set to the model's sliding window of %u tokens; beyond "
                          "that, a GGUF's full attention would give other results",
                          model->config.n_context);
    if (model->config.n_experts && !(model->config.traits & PS_HF_NORM_TOPK))
        ps_monitor_notice(monitor, "norm_topk_prob is false, which penstock honours; llama.cpp "
                                   "ignores it, and will give other results with this GGUF");
    return hold_checkpoint(j, folder, err);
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
    PS_TRY(ps_held_check(model->parent ? model->parent->held : j->shards, err));
    return ps_outfile_commit(&j->output, err);
}

static bool is_whole(const char *path, uint32_t least_version)
{
    ps_gguf *gguf = NULL;
    ps_error ignored;
    uint32_t version = 0;
    const bool whole =
        ps_gguf_open(&gguf, path, &ignored) == PS_OK &&
        ps_gguf_get_u32(gguf, "penstock.import.version", &version, &ignored) == PS_OK;
    ps_gguf_close(gguf);
    return whole && version >= least_version;
}

/* A cached file that is damaged or outdated is simply made again. No version has changed what a
 * GGUF's quantised copy holds. */
static bool is_cached(const job *j)
{
    return is_whole(j->cached_path, j->model.parent ? 1 : PS_IMPORT_VERSION);
}

static ps_status survey(job *j, const char *out_path, ps_error *err)
{
    struct stat info;
    const bool is_file = stat(j->source, &info) == 0 && !S_ISDIR(info.st_mode);
    if (is_file && j->quant == PS_IMPORT_PLAIN && is_whole(j->source, 0))
        return ps_fail(err, PS_USAGE,
                       "%s is a GGUF, which needs no import; only quantising changes one",
                       j->source);
    if (!is_file || j->quant == PS_IMPORT_PLAIN)
        return ps_import_folder_survey(&j->survey, j->source, out_path, err);
    PS_TRY(ps_import_gguf_open(&j->model.parent, j->source, err));
    return ps_import_folder_survey_gguf(&j->survey, j->model.parent, out_path, err);
}

static void choose_types(job *j, const ps_monitor *monitor)
{
    ps_import_tensors *tensors = &j->model.tensors;
    const uint64_t before = ps_import_weights_bytes(tensors);
    ps_import_choose_types(tensors, j->quant);
    const uint64_t after = ps_import_weights_bytes(tensors);
    if (after >= before)
        ps_monitor_notice(monitor,
                          "the weights take %s as they are and %s with this quant, so the copy "
                          "will be neither smaller nor better",
                          ps_size_format(before).text, ps_size_format(after).text);
}

static ps_status convert(job *j, const char *out_path, const ps_monitor *monitor, ps_error *err)
{
    PS_TRY(survey(j, out_path, err));
    if (!out_path) {
        PS_TRY(ps_import_folder_cache_path(&j->cached_path, &j->survey, j->quant, err));
        if (is_cached(j))
            return PS_OK;
    }
    j->model.name = j->survey.name;
    PS_TRY(j->model.parent ? ps_import_gguf_list(&j->model.tensors, j->model.parent, err)
                           : read_checkpoint(j, j->source, monitor, err));
    if (j->quant != PS_IMPORT_PLAIN)
        choose_types(j, monitor);
    PS_TRY(ps_import_tensors_check_stacks(&j->model.tensors, err));
    PS_TRY(ps_outfile_open(&j->output, out_path ? out_path : j->cached_path, monitor, err));
    /* In the cache, a result that another process finished while this one waited will do. */
    if (out_path || !is_cached(j))
        PS_TRY(write_gguf(j, monitor, err));
    if (!out_path)
        ps_monitor_notice(monitor, "imported %s as %s", j->survey.name, j->cached_path);
    return PS_OK;
}

ps_status ps_import(char **cached_path, const char *source, ps_type quant, const char *out_path,
                    const ps_monitor *monitor, ps_error *err)
{
    job j = {.source = source, .quant = quant};
    const ps_status status = convert(&j, out_path, monitor, err);
    ps_outfile_close(&j.output);
    ps_import_vocab_free(&j.model.vocab);
    free(j.model.tensors.items);
    ps_gguf_close(j.model.parent);
    ps_held_destroy(j.shards);
    ps_safetensors_close(&j.checkpoint);
    *cached_path = status == PS_OK ? j.cached_path : NULL;
    if (status != PS_OK)
        free(j.cached_path);
    malloc_trim(0); /* a run may follow in this process, under a budget */
    return status;
}

ps_status ps_import_check_config(const char *config_json_path, ps_error *err)
{
    ps_import_config config;
    return ps_import_config_load(&config, config_json_path, err);
}
