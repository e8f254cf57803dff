#include "tools/import/gguf_source.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/infile.h"
#include "model/model.h"

ps_status ps_import_gguf_open(ps_gguf **out, const char *path, ps_error *err)
{
    PS_TRY(ps_gguf_open(out, path, err));
    ps_model *model;
    PS_TRY(ps_model_create(&model, *out, err));
    ps_model_destroy(model);
    return PS_OK;
}

/* One vector or matrix: all of `from`, or the nth of its stack. */
static ps_import_tensor describe(const ps_gguf *gguf, const ps_gguf_tensor *from, uint32_t nth)
{
    const bool is_vector = from->dims[1] == 1 && from->dims[2] == 1;
    const uint64_t matrix_bytes = ps_quant_bytes(from->type, from->dims[0] * from->dims[1]);
    ps_import_tensor tensor = {
        .type = from->type,
        .is_vector = is_vector,
        .n_rows = from->dims[is_vector ? 0 : 1],
        .n_columns = is_vector ? 1 : from->dims[0],
        .expert = nth,
        .n_experts = from->dims[2] > 1 ? (uint32_t)from->dims[2] : 0,
        .place = {gguf->shards[from->shard].path, ps_held_fd(gguf->held, from->shard),
                  from->offset + nth * matrix_bytes},
        .source_type = from->type,
        .stored = PS_STORED_PLAIN,
    };
    snprintf(tensor.name, sizeof tensor.name, "%s", from->name);
    return tensor;
}

/* Old Mixtral files have STEM.0.weight, STEM.1.weight and so on, where llama.cpp now wants
 * STEM_exps.weight. Appends that stack, given the first. */
static void stack_experts(ps_import_tensors *tensors, const ps_gguf *gguf,
                          const ps_gguf_tensor *from)
{
    const char *stem = from->name;
    const int stem_length = (int)(strlen(stem) - strlen(".0.weight"));
    ps_import_tensor *stack = &tensors->items[tensors->count];
    uint32_t n = 0;
    while (from) {
        stack[n++] = describe(gguf, from, 0);
        char next[sizeof stack->name];
        snprintf(next, sizeof next, "%.*s.%u.weight", stem_length, stem, n);
        from = ps_gguf_find_tensor(gguf, next);
    }
    for (uint32_t i = 0; i < n; i++) {
        stack[i].expert = i;
        stack[i].n_experts = n;
        snprintf(stack[i].name, sizeof stack[i].name, "%.*s_exps.weight", stem_length, stem);
    }
    tensors->count += n;
}

/* A model that penstock runs has only vectors, matrices and stacks of experts, of short names, and
 * lacks no expert. */
ps_status ps_import_gguf_list(ps_import_tensors *tensors, const ps_gguf *gguf, ps_error *err)
{
    size_t room = 1;
    for (size_t i = 0; i < gguf->n_tensors; i++)
        room += gguf->tensors[i].dims[2];
    tensors->items = calloc(room, sizeof *tensors->items);
    if (!tensors->items)
        return ps_fail_memory(err, "the list of tensors");
    for (size_t i = 0; i < gguf->n_tensors; i++) {
        const ps_gguf_tensor *from = &gguf->tensors[i];
        if (ps_model_skips(from->name))
            continue;
        if (fnmatch("blk.*.ffn_*.[0-9]*.weight", from->name, 0) != 0) {
            for (uint32_t nth = 0; nth < from->dims[2]; nth++)
                tensors->items[tensors->count++] = describe(gguf, from, nth);
        } else if (ps_infile_ends_with(from->name, ".0.weight")) {
            stack_experts(tensors, gguf, from);
        }
    }
    return PS_OK;
}
