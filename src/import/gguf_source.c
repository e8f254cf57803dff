#include "import/gguf_source.h"

#include <stdlib.h>
#include <unistd.h>

#include "import/input.h"
#include "model/gguf_header.h"
#include "model/model.h"

ps_status ps_import_gguf_open(ps_import_gguf *source, const char *path, ps_error *err)
{
    PS_TRY(ps_gguf_open(&source->gguf, path, err));
    const ps_gguf *gguf = source->gguf;
    ps_model *model;
    PS_TRY(ps_model_create(&model, gguf, err));
    ps_model_destroy(model);
    source->values = ((const ps_gguf_header *)gguf)->values;
    source->n_values = ((const ps_gguf_header *)gguf)->n_values;

    source->fds = calloc(gguf->n_shards, sizeof *source->fds);
    if (!source->fds)
        return ps_fail_memory(err, "the list of shards");
    for (uint64_t bytes; source->n_fds < gguf->n_shards; source->n_fds++)
        PS_TRY(ps_infile_open(&source->fds[source->n_fds], &bytes, gguf->shards[source->n_fds].path,
                              err));
    return PS_OK;
}

void ps_import_gguf_close(ps_import_gguf *source)
{
    for (size_t i = 0; i < source->n_fds; i++)
        close(source->fds[i]);
    free(source->fds);
    ps_gguf_close(source->gguf);
}

/* A model that penstock runs has only vectors and matrices, of short names. */
ps_status ps_import_gguf_list(ps_import_tensors *tensors, const ps_import_gguf *source,
                              ps_error *err)
{
    const ps_gguf *gguf = source->gguf;
    tensors->items = calloc(gguf->n_tensors, sizeof *tensors->items);
    if (!tensors->items)
        return ps_fail_memory(err, "the list of tensors");
    tensors->count = gguf->n_tensors;
    for (size_t i = 0; i < gguf->n_tensors; i++) {
        const ps_gguf_tensor *from = &gguf->tensors[i];
        const bool is_vector = from->dims[1] == 1;
        ps_import_tensor *to = &tensors->items[i];
        *to = (ps_import_tensor){
            .type = from->type,
            .is_vector = is_vector,
            .n_rows = from->dims[is_vector ? 0 : 1],
            .n_columns = is_vector ? 1 : from->dims[0],
            .place = {gguf->shards[from->shard].path, source->fds[from->shard], from->offset},
            .source_type = from->type,
            .stored = PS_STORED_PLAIN,
        };
        snprintf(to->name, sizeof to->name, "%s", from->name);
    }
    return PS_OK;
}
