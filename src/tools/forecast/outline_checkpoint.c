/* The outline of a safetensors checkpoint of any architecture, from config.json and the headers. */
#include "tools/forecast/outline_builder.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "tools/import/tensors.h"

/* With the GGUF type that computes most like each. Integers hold packed weights. */
static const struct {
    const char *prefix;
    uint32_t bits;
    ps_type type;
    bool is_packed;
} dtypes[] = {
    {"BF16", 16, PS_BF16, false}, {"F16", 16, PS_F16, false}, {"F8", 8, PS_Q8_0, false},
    {"I8", 8, PS_Q8_0, false},    {"U8", 8, PS_Q4_0, true},   {"I32", 32, PS_Q4_0, true},
    {"U32", 32, PS_Q4_0, true},   {"", 32, PS_F32, false},
};

/* What quantisers store beside the weights. */
static const char *const sidecars[] = {"*scales",  "*_scale", "*_scale_inv", "*_scale_2",
                                       "*.qzeros", "*.g_idx", "*.biases",    "*absmax",
                                       "*_map",    "*_shape", NULL};

/* The first of the spellings that has a sensible value; else 0. */
static uint32_t number(const json_t *config, const char *const *keys)
{
    uint64_t value = 0;
    while (*keys && !ps_json_index(json_object_get(config, *keys), PS_OUTLINE_MAX_DIM + 1, &value))
        keys++;
    return (uint32_t)value;
}

static ps_outline_tensor describe(const ps_safetensor *source, uint32_t packed_bits)
{
    size_t row = 0;
    while (strncmp(source->dtype, dtypes[row].prefix, strlen(dtypes[row].prefix)) != 0)
        row++;
    const bool is_packed = dtypes[row].is_packed;
    const uint32_t bits = is_packed ? packed_bits : dtypes[row].bits;
    ps_outline_tensor tensor = {source->name, bits == 8 ? PS_Q8_0 : dtypes[row].type, source->bytes,
                                .n_values = source->bytes * 8 / bits, .n_stacked = 1};
    if (source->rank > 2) {
        tensor.n_stacked = source->shape[0];
    } else if (source->rank == 2 && !is_packed) {
        tensor.n_out = source->shape[0];
        tensor.n_in = source->shape[1];
    } else if (source->rank < 2) {
        tensor.n_out = 1;
    }
    if (ps_name_matches(source->name, sidecars))
        tensor = (ps_outline_tensor){source->name, tensor.type, source->bytes, .n_out = 1};
    return tensor;
}

/* For a checkpoint that import refuses: whichever sizes config.json has, and 0 for the rest. */
static ps_import_config skim_sizes(const json_t *config)
{
    return (ps_import_config){
        .n_layers = number(config, PS_KEYS_LAYERS),
        .n_embd = number(config, PS_KEYS_EMBD),
        .n_heads = number(config, PS_KEYS_HEADS),
        .n_kv_heads = number(config, PS_NAMES("num_key_value_heads", "num_kv_heads")),
        .head_size = number(config, PS_NAMES("head_dim")),
        .n_vocab = number(config, PS_NAMES("vocab_size")),
        .n_context = number(config, PS_NAMES("max_position_embeddings", "n_positions")),
        .n_experts = number(config, PS_KEYS_EXPERTS),
        .n_used = number(config, PS_KEYS_USED),
    };
}

static void read_attention(ps_outline_builder *builder, ps_outline *outline,
                           const ps_import_config *sizes, const json_t *config)
{
    builder->n_heads = sizes->n_heads;
    builder->latent_rank = number(config, PS_NAMES("kv_lora_rank"));
    builder->n_shared_kv_layers = number(config, PS_NAMES("num_kv_shared_layers"));
    const uint64_t n_values =
        (uint64_t)2 * (sizes->n_kv_heads ? sizes->n_kv_heads : sizes->n_heads) *
        (sizes->head_size ? sizes->head_size : sizes->n_embd / PS_MAX(sizes->n_heads, 1));
    builder->usual_kv_values =
        builder->latent_rank ? builder->latent_rank + number(config, PS_NAMES("qk_rope_head_dim"))
                             : (uint32_t)PS_MIN(n_values, PS_OUTLINE_MAX_DIM);
    /* Mamba's and linear attention's inner widths are usually twice the model's. */
    builder->state_values = (uint64_t)2 * outline->shape.n_embd *
                            number(config, PS_NAMES("state_size", "mamba_d_state", "ssm_state_size",
                                                    "linear_key_head_dim"));

    builder->window = number(config, PS_NAMES("sliding_window"));
    const json_t *kinds = json_object_get(config, "layer_types");
    if (!json_is_array(kinds))
        ps_outline_set_windows(builder, outline,
                               number(config, PS_NAMES("sliding_window_pattern")));
    for (size_t i = 0; i < PS_MIN(json_array_size(kinds), outline->shape.n_layers); i++)
        builder->layers[i].is_local = ps_json_is(json_array_get(kinds, i), "sliding_attention");
}

ps_status ps_outline_from_checkpoint(ps_outline *outline, const json_t *top, const char *path,
                                     ps_safetensors *checkpoint, ps_error *err)
{
    *outline = (ps_outline){0};
    const json_t *inner = json_object_get(top, "text_config");
    const json_t *config = json_is_object(inner) ? inner : top;
    ps_import_config sizes;
    ps_import_tensors tensors = {0};
    ps_status status = ps_import_config_read(&sizes, top, path, err);
    if (status == PS_OK)
        status = ps_import_tensors_match(&tensors, &sizes, checkpoint, err);
    free(tensors.items);
    if (status == PS_NO_MEMORY)
        return status;
    if (status != PS_OK) {
        ps_outline_refuse(outline, path, err);
        outline->needs_gguf = sizes.needs_gguf;
        sizes = skim_sizes(config);
    }

    snprintf(outline->arch, sizeof outline->arch, "%s", ps_json_text(top, "model_type", ""));
    outline->shape.n_layers = sizes.n_layers;
    if (!outline->shape.n_layers || outline->shape.n_layers > PS_OUTLINE_MAX_LAYERS)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s does not give from 1 to %d layers in num_hidden_layers; name a language "
                       "model, or give --size and --params",
                       path, PS_OUTLINE_MAX_LAYERS);
    outline->shape.n_embd = sizes.n_embd;
    outline->shape.n_vocab = sizes.n_vocab;
    outline->shape.n_experts = sizes.n_experts;
    outline->shape.n_used = sizes.n_used;
    outline->shape.trained_context = sizes.n_context;
    ps_outline_builder builder = {0};
    read_attention(&builder, outline, &sizes, config);

    const uint32_t bits = number(json_object_get(top, "quantization_config"), PS_NAMES("bits"));
    for (size_t i = 0; i < checkpoint->n_tensors; i++) {
        const ps_outline_tensor tensor = describe(&checkpoint->tensors[i], bits ? bits : 4);
        ps_outline_add(&builder, outline, &tensor);
    }
    return ps_outline_conclude(&builder, outline, path, err);
}
