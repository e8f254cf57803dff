#include "tools/import/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/infile.h"
#include "base/size.h"

#define QUANTISED "the checkpoint is quantised; use the original model, or a GGUF of it"
#define ADAPTER "the checkpoint holds a LoRA adapter; merge it with peft's merge_and_unload"

/* Tensors that tell what a checkpoint is, when its config.json does not. */
static const struct {
    const char *part, *verdict;
} giveaways[] = {
    {".qweight", QUANTISED},
    {".weight_scale", QUANTISED},
    {".scales", QUANTISED},
    {".lora_A", ADAPTER},
};

/* Older transformers saved these buffers, which hold nothing learned. */
static const char *const buffers[] = {".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"};

static const ps_type source_types[] = {PS_F32, PS_F16, PS_BF16}; /* named alike in both formats */

/* In memory, transformers 5 holds every MoE model under this name, with all of a layer's experts in
 * two tensors. It can save them so too. */
#define FUSED_BLOCK "mlp"

static const struct {
    const char *name, *fused;
    ps_family_extent n_out, n_in;
    uint32_t share, n_shares; /* of each expert's rows in the fused tensor */
} stacks[PS_FAMILY_STACKS] = {
    {"ffn_gate_exps", "gate_up_proj", PS_EXTENT_EXPERT, PS_EXTENT_WIDTH, 0, 2},
    {"ffn_up_exps", "gate_up_proj", PS_EXTENT_EXPERT, PS_EXTENT_WIDTH, 1, 2},
    {"ffn_down_exps", "down_proj", PS_EXTENT_WIDTH, PS_EXTENT_EXPERT, 0, 1},
};

typedef struct {
    ps_import_tensors *tensors;
    const ps_import_config *config;
    ps_safetensors *checkpoint;
    uint64_t extents[PS_EXTENT_KINDS];
    ps_error *err;
} matcher;

typedef struct {
    char text[128];
} label;

static label shape_label(size_t rank, const uint64_t *shape)
{
    label out;
    if (rank == 1)
        snprintf(out.text, sizeof out.text, "[%" PRIu64 "]", shape[0]);
    else if (rank == 2)
        snprintf(out.text, sizeof out.text, "[%" PRIu64 ", %" PRIu64 "]", shape[0], shape[1]);
    else if (rank == 3)
        snprintf(out.text, sizeof out.text, "[%" PRIu64 ", %" PRIu64 ", %" PRIu64 "]", shape[0],
                 shape[1], shape[2]);
    else
        snprintf(out.text, sizeof out.text, "of rank %zu", rank);
    return out;
}

/* Gives `tensor` the source's type and place, if the source has this shape. */
static ps_status claim(ps_import_tensor *tensor, ps_safetensor *source, size_t rank,
                       const uint64_t *shape, ps_error *err)
{
    const char *path = source->shard->path;
    size_t i = 0;
    while (i < PS_COUNT(source_types) &&
           strcmp(source->dtype, ps_quant_find(source_types[i])->name) != 0)
        i++;
    if (i == PS_COUNT(source_types))
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s in %s has the type %s: use a checkpoint in F32, F16 or BF16, or a GGUF",
                       source->name, path, source->dtype);
    tensor->source_type = source_types[i];
    tensor->type = ps_import_needs_f32(tensor) ? PS_F32 : tensor->source_type;
    tensor->place = (ps_import_place){path, source->shard->fd, source->offset};
    source->claimed = true;

    if (source->rank != rank || memcmp(source->shape, shape, rank * sizeof *shape) != 0)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s in %s is %s, but config.json implies %s: are they of one model?",
                       source->name, path, shape_label(source->rank, source->shape).text,
                       shape_label(rank, shape).text);
    uint64_t rest = source->bytes; /* divided, as a product could overflow */
    for (size_t d = 0; d < rank; d++)
        rest = rest % shape[d] == 0 ? rest / shape[d] : 0;
    if (rest != ps_quant_bytes(tensor->source_type, 1))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s in %s has %" PRIu64
                       " bytes, which do not fit its shape: download it again",
                       source->name, path, source->bytes);
    return PS_OK;
}

static ps_status append(matcher *m, const ps_import_tensor *tensor)
{
    ps_import_tensors *list = m->tensors;
    ps_import_tensor *grown = reallocarray(list->items, list->count + 1, sizeof *grown);
    if (!grown)
        return ps_fail_memory(m->err, "the list of tensors");
    list->items = grown;
    list->items[list->count++] = *tensor;
    return PS_OK;
}

/* `layer` is negative outside the layers. `full` receives the name with its prefix. */
static ps_safetensor *find_source(const matcher *m, const char *module, int layer,
                                  const char *suffix, label *full)
{
    const ps_family_layout *layout = m->config->family->layout;
    if (layer < 0)
        snprintf(full->text, sizeof full->text, "%s%s.%s", layout->prefix, module, suffix);
    else
        snprintf(full->text, sizeof full->text, "%s%s.%d.%s.%s", layout->prefix, layout->layers,
                 layer, module, suffix);
    ps_safetensor *found = ps_safetensors_find(m->checkpoint, full->text);
    return found ? found : ps_safetensors_find(m->checkpoint, full->text + strlen(layout->prefix));
}

static ps_status fail_missing(const matcher *m, const char *name)
{
    return ps_fail(m->err, PS_BAD_INPUT,
                   "%s is missing from the checkpoint, though config.json calls for it: are they "
                   "of one model?",
                   name);
}

static ps_status add_tensor(matcher *m, const ps_family_part *part, int layer, bool is_bias)
{
    const char *suffix = is_bias ? "bias" : "weight";
    label wanted;
    ps_safetensor *source = find_source(m, part->source, layer, suffix, &wanted);
    if (!source)
        return fail_missing(m, wanted.text);

    ps_import_tensor tensor = {.is_vector = is_bias || part->n_in == PS_EXTENT_NONE,
                               .n_rows = m->extents[part->n_out],
                               .n_columns = is_bias ? 1 : m->extents[part->n_in],
                               .stored = part->stored};
    if ((part->stored == PS_STORED_TRANSPOSED && is_bias) ||
        (part->stored == PS_STORED_HALVES && !(m->config->traits & PS_TRAIT_PAIRED_ROPE)))
        tensor.stored = PS_STORED_PLAIN;
    if (layer < 0)
        snprintf(tensor.name, sizeof tensor.name, "%s.%s", part->name, suffix);
    else
        snprintf(tensor.name, sizeof tensor.name, "blk.%d.%s.%s", layer, part->name, suffix);
    const bool swap = tensor.stored == PS_STORED_TRANSPOSED;
    const uint64_t shape[] = {swap ? tensor.n_columns : tensor.n_rows,
                              swap ? tensor.n_rows : tensor.n_columns};
    PS_TRY(claim(&tensor, source, tensor.is_vector ? 1 : 2, shape, m->err));
    return append(m, &tensor);
}

static ps_status add_parts(matcher *m, const ps_family_part *parts, int layer)
{
    for (const ps_family_part *part = parts; part->name; part++) {
        if (!(m->config->traits & part->with))
            continue;
        PS_TRY(add_tensor(m, part, layer, false));
        if (m->config->traits & part->bias_with)
            PS_TRY(add_tensor(m, part, layer, true));
    }
    return PS_OK;
}

static ps_status claim_single(matcher *m, ps_import_tensor *tensor, int layer, size_t stack)
{
    const ps_family_moe *moe = m->config->family->layout->moe;
    char module[64];
    snprintf(module, sizeof module, "%s.experts.%u.%s", moe->block, tensor->expert,
             moe->matrices[stack]);
    label wanted;
    ps_safetensor *source = find_source(m, module, layer, "weight", &wanted);
    if (!source)
        return fail_missing(m, wanted.text);
    return claim(tensor, source, 2, (uint64_t[]){tensor->n_rows, tensor->n_columns}, m->err);
}

static ps_status claim_fused(matcher *m, ps_import_tensor *tensor, int layer, size_t stack)
{
    label wanted;
    ps_safetensor *source =
        find_source(m, FUSED_BLOCK ".experts", layer, stacks[stack].fused, &wanted);
    if (!source)
        return fail_missing(m, wanted.text);
    const uint64_t n_shares = stacks[stack].n_shares;
    const uint64_t shape[] = {tensor->n_experts, n_shares * tensor->n_rows, tensor->n_columns};
    PS_TRY(claim(tensor, source, 3, shape, m->err));
    tensor->place.offset += (tensor->expert * n_shares + stacks[stack].share) *
                            ps_quant_bytes(tensor->source_type, tensor->n_rows * tensor->n_columns);
    return PS_OK;
}

static ps_status add_moe(matcher *m, int layer)
{
    label unused;
    bool is_fused = false;
    for (size_t stack = 0; stack < PS_COUNT(stacks); stack++)
        if (find_source(m, FUSED_BLOCK ".experts", layer, stacks[stack].fused, &unused))
            is_fused = true;

    char gate[64];
    snprintf(gate, sizeof gate, "%s.gate",
             is_fused ? FUSED_BLOCK : m->config->family->layout->moe->block);
    const ps_family_part router = {"ffn_gate_inp", gate, PS_EXTENT_EXPERTS, PS_EXTENT_WIDTH,
                                   .stored = PS_STORED_PLAIN};
    PS_TRY(add_tensor(m, &router, layer, false));

    for (size_t stack = 0; stack < PS_COUNT(stacks); stack++) {
        ps_import_tensor tensor = {.n_rows = m->extents[stacks[stack].n_out],
                                   .n_columns = m->extents[stacks[stack].n_in],
                                   .n_experts = m->config->n_experts};
        snprintf(tensor.name, sizeof tensor.name, "blk.%d.%s.weight", layer, stacks[stack].name);
        for (; tensor.expert < tensor.n_experts; tensor.expert++) {
            PS_TRY((is_fused ? claim_fused : claim_single)(m, &tensor, layer, stack));
            PS_TRY(append(m, &tensor));
        }
    }
    return PS_OK;
}

static ps_status add_all(matcher *m)
{
    const ps_import_config *config = m->config;
    const ps_family_layout *layout = config->family->layout;
    if (config->rope.kind == PS_IMPORT_ROPE_LLAMA3)
        PS_TRY(append(m, &(ps_import_tensor){"rope_freqs.weight", PS_F32, .is_vector = true,
                                             .n_rows = config->head_size / 2, .n_columns = 1}));

    /* Of two tied matrices a checkpoint may hold either, or both. */
    const bool tied = config->traits & PS_TRAIT_TIED;
    ps_family_part embedding = layout->first[0], output = embedding;
    output.name = "output";
    output.source = "lm_head";
    label unused;
    const bool has_embedding = find_source(m, embedding.source, -1, "weight", &unused);
    const bool has_output = find_source(m, output.source, -1, "weight", &unused);
    if (!tied && !has_output)
        return fail_missing(m, "lm_head.weight");
    if (tied && has_output && !has_embedding)
        embedding.source = output.source;

    PS_TRY(add_tensor(m, &embedding, -1, false));
    PS_TRY(add_parts(m, layout->first + 1, -1));
    for (uint32_t layer = 0; layer < config->n_layers; layer++) {
        PS_TRY(add_parts(m, layout->layer, (int)layer));
        if (layout->moe)
            PS_TRY(add_moe(m, (int)layer));
    }
    PS_TRY(add_parts(m, layout->last, -1));
    return has_embedding && has_output ? add_tensor(m, &output, -1, false) : PS_OK;
}

static bool is_buffer(const char *name)
{
    for (size_t i = 0; i < PS_COUNT(buffers); i++)
        if (ps_infile_ends_with(name, buffers[i]))
            return true;
    return false;
}

ps_status ps_import_tensors_match(ps_import_tensors *tensors, const ps_import_config *config,
                                  ps_safetensors *checkpoint, ps_error *err)
{
    const ps_safetensor *sources = checkpoint->tensors;
    for (size_t i = 0; i < checkpoint->n_tensors; i++)
        for (size_t g = 0; g < PS_COUNT(giveaways); g++)
            if (strstr(sources[i].name, giveaways[g].part))
                return ps_fail(err, PS_UNSUPPORTED, "%s has %s: %s", sources[i].shard->path,
                               sources[i].name, giveaways[g].verdict);

    const uint64_t q = (uint64_t)config->n_heads * config->head_size;
    const uint64_t kv = (uint64_t)config->n_kv_heads * config->head_size;
    matcher m = {tensors, config, checkpoint, .err = err,
                 .extents = {
                     [PS_EXTENT_NONE] = 1,
                     [PS_EXTENT_WIDTH] = config->width,
                     [PS_EXTENT_FFN] = config->ffn_width,
                     [PS_EXTENT_EXPERT] = config->expert_width,
                     [PS_EXTENT_EXPERTS] = config->n_experts,
                     [PS_EXTENT_HEAD] = config->head_size,
                     [PS_EXTENT_Q] = q,
                     [PS_EXTENT_KV] = kv,
                     [PS_EXTENT_QKV] = q + 2 * kv,
                     [PS_EXTENT_VOCAB] = config->n_vocab,
                     [PS_EXTENT_CONTEXT] = config->n_context,
                 }};
    PS_TRY(add_all(&m));

    for (size_t i = 0; i < checkpoint->n_tensors; i++)
        if (!sources[i].claimed && !is_buffer(sources[i].name))
            return ps_fail(err, PS_UNSUPPORTED,
                           "%s has the unexpected tensor %s, which is no part of the %s model that "
                           "config.json describes",
                           sources[i].shard->path, sources[i].name, config->family->model_type);
    return PS_OK;
}

bool ps_import_needs_f32(const ps_import_tensor *tensor)
{
    return tensor->is_vector || ps_infile_ends_with(tensor->name, ".bias") ||
           ps_infile_ends_with(tensor->name, ".ssm_conv1d.weight") ||
           ps_infile_ends_with(tensor->name, ".ffn_gate_inp.weight");
}

ps_status ps_import_tensors_check_stacks(const ps_import_tensors *tensors, ps_error *err)
{
    for (size_t i = 0; i < tensors->count; i++) {
        const ps_import_tensor *tensor = &tensors->items[i], *first = tensor - tensor->expert;
        if (tensor->type != first->type)
            return ps_fail(err, PS_UNSUPPORTED,
                           "%s: expert %u of %s is %s and expert 0 is %s, but they become one "
                           "tensor: save the model in one type",
                           tensor->place.path, tensor->expert, tensor->name,
                           ps_quant_find(tensor->type)->name, ps_quant_find(first->type)->name);
    }
    return PS_OK;
}
