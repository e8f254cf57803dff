#include "tools/import/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
static const char *const buffers[] = {"*.rotary_emb.inv_freq", "*.attn.bias", "*.attn.masked_bias",
                                      NULL};

static const ps_type source_types[] = {PS_F32, PS_F16, PS_BF16}; /* named alike in both formats */

/* The ways to hold all of a layer's experts in two tensors: gate with up, and down. The first is
 * how transformers 5 holds most models in memory, and it can save them so too. */
typedef struct {
    const char *module, *router, *tensors[2];
} fused_layout;

static const fused_layout fused_layouts[] = {
    {"mlp", "gate", {"experts.gate_up_proj", "experts.down_proj"}},
    {"block_sparse_moe", "router", {"experts.gate_up_proj", "experts.down_proj"}},
    {"block_sparse_moe", "router.layer", {"input_linear.weight", "output_linear.weight"}},
};

static const struct {
    ps_role role;
    uint32_t fused;           /* which of those two tensors has it */
    uint32_t share, n_shares; /* of each expert's rows there */
} stacks[] = {
    {PS_FFN_GATE, 0, 0, 2},
    {PS_FFN_UP, 0, 1, 2},
    {PS_FFN_DOWN, 1, 0, 1},
};

typedef struct {
    ps_import_tensors *tensors;
    const ps_import_config *config;
    ps_safetensors *checkpoint;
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
    const ps_hf_arch *hf = &m->config->arch->hf;
    const char *prefix = hf->prefix ? hf->prefix : "model.";
    if (layer < 0)
        snprintf(full->text, sizeof full->text, "%s%s.%s", prefix, module, suffix);
    else
        snprintf(full->text, sizeof full->text, "%s%s.%d.%s.%s", prefix,
                 hf->layers ? hf->layers : "layers", layer, module, suffix);
    ps_safetensor *found = ps_safetensors_find(m->checkpoint, full->text);
    /* lm_head has no prefix, nor has anything in a bare model's checkpoint. */
    return found ? found : ps_safetensors_find(m->checkpoint, full->text + strlen(prefix));
}

static ps_status fail_missing(const matcher *m, const char *name)
{
    return ps_fail(m->err, PS_BAD_INPUT,
                   "%s is missing from the checkpoint, though config.json calls for it: are they "
                   "of one model?",
                   name);
}

/* Gives `tensor` its source's type and place, if the source is there and has this shape. */
static ps_status claim(const matcher *m, ps_import_tensor *tensor, const char *module, int layer,
                       const char *suffix, size_t rank, const uint64_t *shape)
{
    ps_error *err = m->err;
    label wanted;
    ps_safetensor *source = find_source(m, module, layer, suffix, &wanted);
    if (!source)
        return fail_missing(m, wanted.text);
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

ps_import_tensor ps_import_describe(const ps_import_config *config, ps_role role, int layer,
                                    bool is_bias)
{
    const uint64_t n_q = (uint64_t)config->n_heads * config->head_size;
    const uint64_t n_kv = (uint64_t)config->n_kv_heads * config->head_size;
    const uint64_t dims[PS_DIMS] = {
        [PS_DIM_ONE] = 1,
        [PS_DIM_EMBD] = config->n_embd,
        [PS_DIM_HEAD] = config->head_size,
        [PS_DIM_QUERIES] = n_q,
        [PS_DIM_Q_OUT] = n_q,
        [PS_DIM_KEYS] = n_kv,
        [PS_DIM_FF] = config->n_experts ? config->n_ff_expert : config->n_ff,
        [PS_DIM_EXPERTS] = config->n_experts,
        [PS_DIM_VOCAB] = config->n_vocab,
    };
    const ps_role_info *info = &ps_roles[role];
    ps_import_tensor tensor = {.is_vector = is_bias || info->n_in == PS_DIM_ONE,
                               .n_rows = dims[info->n_out],
                               .n_columns = is_bias ? 1 : dims[info->n_in],
                               .n_experts = ps_role_is_expert(role) ? config->n_experts : 0};
    if (role == PS_ATTN_QKV)
        tensor.n_rows = n_q + 2 * n_kv;
    if (role == PS_POSITION_TABLE)
        tensor.n_rows = config->n_context;
    char prefix[16] = "";
    if (layer >= 0)
        snprintf(prefix, sizeof prefix, "blk.%d.", layer);
    snprintf(tensor.name, sizeof tensor.name, "%s%s%s.%s", prefix,
             ps_arch_role_name(config->arch, role), tensor.n_experts ? "_exps" : "",
             is_bias ? "bias" : "weight");
    return tensor;
}

static ps_stored stored_as(const ps_import_config *config, ps_role role, bool is_layer_matrix)
{
    if (config->traits & PS_HF_CONV1D)
        return is_layer_matrix ? PS_STORED_TRANSPOSED : PS_STORED_PLAIN;
    if (role == PS_ATTN_QKV)
        return PS_STORED_GROUPED;
    const bool has_rope = role == PS_ATTN_Q || role == PS_ATTN_K;
    return has_rope && config->arch->rope_style == PS_ROPE_PAIRS ? PS_STORED_HALVES
                                                                 : PS_STORED_PLAIN;
}

static bool has_bias(const ps_import_config *config, ps_role role)
{
    static const uint32_t traits[PS_ALL_ROLES] = {
        [PS_ATTN_Q] = PS_HF_QKV_BIAS,   [PS_ATTN_K] = PS_HF_QKV_BIAS,
        [PS_ATTN_V] = PS_HF_QKV_BIAS,   [PS_ATTN_QKV] = PS_HF_QKV_BIAS,
        [PS_ATTN_OUT] = PS_HF_OUT_BIAS, [PS_FFN_GATE] = PS_HF_FFN_BIAS,
        [PS_FFN_UP] = PS_HF_FFN_BIAS,   [PS_FFN_DOWN] = PS_HF_FFN_BIAS,
    };
    return ps_roles[role].n_in == PS_DIM_ONE ? config->arch->layer_norm
                                             : config->traits & traits[role];
}

static const char *hf_name(const matcher *m, ps_role role)
{
    const char *own = m->config->arch->hf.names[role];
    return own ? own : ps_roles[role].hf_name;
}

/* Adds the role's weight, and its bias if it has one, from that module of the checkpoint. */
static ps_status add_module(matcher *m, ps_role role, const char *module, int layer)
{
    for (int is_bias = 0; is_bias <= has_bias(m->config, role); is_bias++) {
        ps_import_tensor tensor = ps_import_describe(m->config, role, layer, is_bias);
        tensor.stored = stored_as(m->config, role, layer >= 0 && !tensor.is_vector);
        const bool swap = tensor.stored == PS_STORED_TRANSPOSED;
        const uint64_t shape[] = {swap ? tensor.n_columns : tensor.n_rows,
                                  swap ? tensor.n_rows : tensor.n_columns};
        PS_TRY(claim(m, &tensor, module, layer, is_bias ? "bias" : "weight",
                     tensor.is_vector ? 1 : 2, shape));
        PS_TRY(append(m, &tensor));
    }
    return PS_OK;
}

static ps_status add_role(matcher *m, ps_role role, int layer)
{
    return add_module(m, role, hf_name(m, role), layer);
}

static ps_status claim_single(matcher *m, ps_import_tensor *tensor, int layer, size_t stack)
{
    const ps_hf_type *type = m->config->type;
    char module[64];
    snprintf(module, sizeof module, "%s.experts.%u.%s", type->moe, tensor->expert,
             type->matrices[stack]);
    return claim(m, tensor, module, layer, "weight", 2,
                 (uint64_t[]){tensor->n_rows, tensor->n_columns});
}

static ps_status claim_fused(matcher *m, const fused_layout *layout, ps_import_tensor *tensor,
                             int layer, size_t stack)
{
    const uint64_t n_shares = stacks[stack].n_shares;
    const uint64_t shape[] = {tensor->n_experts, n_shares * tensor->n_rows, tensor->n_columns};
    PS_TRY(claim(m, tensor, layout->module, layer, layout->tensors[stacks[stack].fused], 3, shape));
    tensor->place.offset += (tensor->expert * n_shares + stacks[stack].share) *
                            ps_quant_bytes(tensor->source_type, tensor->n_rows * tensor->n_columns);
    return PS_OK;
}

/* NULL if each expert has tensors of its own. A model without that form gets the last layout. */
static const fused_layout *find_fused_layout(const matcher *m, int layer)
{
    const fused_layout *end = fused_layouts + PS_COUNT(fused_layouts);
    label unused;
    for (const fused_layout *layout = fused_layouts; layout < end; layout++)
        if (find_source(m, layout->module, layer, layout->tensors[0], &unused) ||
            find_source(m, layout->module, layer, layout->tensors[1], &unused))
            return layout;
    return m->config->type->matrices[0] ? NULL : end - 1;
}

static ps_status add_moe(matcher *m, int layer)
{
    const fused_layout *fused = find_fused_layout(m, layer);
    char router[64];
    snprintf(router, sizeof router, "%s.%s", fused ? fused->module : m->config->type->moe,
             fused ? fused->router : "gate");
    PS_TRY(add_module(m, PS_FFN_ROUTER, router, layer));

    for (size_t stack = 0; stack < PS_COUNT(stacks); stack++) {
        ps_import_tensor tensor = ps_import_describe(m->config, stacks[stack].role, layer, false);
        for (; tensor.expert < tensor.n_experts; tensor.expert++) {
            PS_TRY(fused ? claim_fused(m, fused, &tensor, layer, stack)
                         : claim_single(m, &tensor, layer, stack));
            PS_TRY(append(m, &tensor));
        }
    }
    return PS_OK;
}

/* In the order of the roles. */
static ps_status add_layer(matcher *m, int layer)
{
    const ps_import_config *config = m->config;
    const bool has_two_norms = config->traits & PS_HF_TWO_NORMS;
    PS_TRY(add_role(m, has_two_norms ? PS_ATTN_NORM_2 : PS_ATTN_NORM, layer));
    const bool has_qkv = hf_name(m, PS_ATTN_QKV);
    if (has_qkv)
        PS_TRY(add_role(m, PS_ATTN_QKV, layer));
    for (ps_role role = has_qkv ? PS_ATTN_V + 1 : PS_ATTN_Q; role < PS_OUTPUT_NORM; role++) {
        if (role == PS_FFN_NORM && has_two_norms) /* which GGUF calls attn_norm */
            PS_TRY(add_module(m, PS_ATTN_NORM, hf_name(m, role), layer));
        else if (role == PS_FFN_ROUTER && config->n_experts)
            PS_TRY(add_moe(m, layer));
        else if (config->arch->required[role] && !(config->n_experts && ps_role_is_expert(role)))
            PS_TRY(add_role(m, role, layer));
    }
    return PS_OK;
}

static ps_status add_all(matcher *m)
{
    const ps_import_config *config = m->config;
    if (config->rope.is_llama3)
        PS_TRY(append(m, &(ps_import_tensor){"rope_freqs.weight", PS_F32, .is_vector = true,
                                             .n_rows = config->head_size / 2, .n_columns = 1}));

    /* Of two tied matrices a checkpoint may hold either, or both. */
    const bool tied = config->traits & PS_HF_TIED;
    label unused;
    const bool has_embedding = find_source(m, hf_name(m, PS_TOKEN_TABLE), -1, "weight", &unused);
    const bool has_output = find_source(m, hf_name(m, PS_OUTPUT), -1, "weight", &unused);
    if (!tied && !has_output)
        return fail_missing(m, "lm_head.weight");
    const ps_role table = tied && has_output && !has_embedding ? PS_OUTPUT : PS_TOKEN_TABLE;

    PS_TRY(add_module(m, PS_TOKEN_TABLE, hf_name(m, table), -1));
    if (config->arch->learned_positions)
        PS_TRY(add_role(m, PS_POSITION_TABLE, -1));
    for (uint32_t layer = 0; layer < config->n_layers; layer++)
        PS_TRY(add_layer(m, (int)layer));
    PS_TRY(add_role(m, PS_OUTPUT_NORM, -1));
    return has_embedding && has_output ? add_role(m, PS_OUTPUT, -1) : PS_OK;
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

    PS_TRY(add_all(&(matcher){tensors, config, checkpoint, err}));

    for (size_t i = 0; i < checkpoint->n_tensors; i++)
        if (!sources[i].claimed && !ps_name_matches(sources[i].name, buffers))
            return ps_fail(err, PS_UNSUPPORTED,
                           "%s has the unexpected tensor %s, which is no part of the %s model that "
                           "config.json describes",
                           sources[i].shard->path, sources[i].name, config->type->model_type);
    return PS_OK;
}

bool ps_import_needs_f32(const ps_import_tensor *tensor)
{
    return tensor->is_vector ||
           ps_name_matches(tensor->name,
                           PS_NAMES("*.bias", "*.ssm_conv1d.weight", "*.ffn_gate_inp.weight"));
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
