/* Sorts the tensors of any architecture into layers and parts, by the names that GGUF and
 * transformers give them. Shapes say what each layer caches, so layers need not be alike. */
#include "tools/forecast/outline_builder.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

typedef const char *const patterns[];

/* Whole names. */
static patterns unused = {"v.*",       "a.*",    "mm.*",        "*vision*",           "*visual.*",
                          "*audio_*",  "mtp.*",  "*.mtp.*",     "*multi_modal_*",     "*.nextn.*",
                          "*inv_freq", "rope_*", "*.attn.bias", "*.attn.masked_bias", NULL};
static patterns token_tables = {
    "token_embd.weight",   "*embed_tokens.weight", "*wte.weight", "*word_embeddings.weight",
    "*.embeddings.weight", "*embed_in.weight",     NULL};
static patterns other_tables = {"*_embd.weight",
                                "token_types.*",
                                "*wpe.weight",
                                "*embed_positions*",
                                "*embed_tokens_per_layer*",
                                NULL};
static patterns output_matrices = {"output.weight", "*lm_head.*weight", "embed_out.weight", NULL};

/* What follows a layer's number. */
static patterns experts = {"ffn_*_exps.*", "ffn_*_chexps.*", "ffn_*.[0-9]*.*", "*.experts.*", NULL};
static patterns ffns = {"*ffn*",
                        "*mlp*",
                        "*moe*",
                        "exp_probs*",
                        "*expert*",
                        "feed_forward*",
                        "channel_mix*",
                        "post_ffw*",
                        "ln_2.*",
                        "fc[12].*",
                        "post_attention_layernorm.*",
                        NULL};
static patterns recurrent = {"ssm_*", "time_mix*", "linear_attn.*", "mamba.*", "*.A_log", NULL};

static const struct {
    const char *const *names;
    size_t offset; /* in ps_outline_layer */
    bool is_input;
} telling[] = {
    {(patterns){"attn_k.weight", "*.k_proj.weight", NULL}, offsetof(ps_outline_layer, n_keys),
     false},
    {(patterns){"attn_v.weight", "*.v_proj.weight", NULL}, offsetof(ps_outline_layer, n_values),
     false},
    {(patterns){"attn_qkv.weight", "*.qkv_proj.weight", "*.query_key_value.weight", NULL},
     offsetof(ps_outline_layer, n_fused), false},
    {(patterns){"attn_kv_a_mqa.weight", "*.kv_a_proj_with_mqa.weight", NULL},
     offsetof(ps_outline_layer, n_latent), false},
    {(patterns){"attn_output.weight", "attn_o.weight", "attn_out.weight", "*.o_proj.*weight",
                "*attention.dense.weight", "self_attn.dense.weight", "self_attn.out_proj.weight",
                "attn.c_proj.weight", NULL},
     offsetof(ps_outline_layer, n_attended), true},
};

/* Files of these architectures state a window, but not that only every nth layer goes without. */
static const struct {
    const char *arch;
    uint32_t period;
} window_periods[] = {
    {"gemma2", 2},  {"gemma3", 6},  {"gemma3_text", 6}, {"gemma3n", 5},
    {"gpt-oss", 2}, {"gpt_oss", 2}, {"cohere2", 4},     {"exaone4", 4},
    {"olmo2", 4},   {"llama4", 4},  {"gptoss", 2},
};

static bool matches(const char *name, const char *const *list)
{
    for (; *list; list++)
        if (fnmatch(*list, name, 0) == 0)
            return true;
    return false;
}

/* The first part that is a number is the layer's. NULL if there is none; else what follows. */
static const char *split_layer(const char *name, unsigned long *layer)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        char *end;
        *layer = strtoul(dot + 1, &end, 10);
        if (isdigit((unsigned char)dot[1]) && *end == '.')
            return end + 1;
    }
    return NULL;
}

static uint32_t dim(uint64_t size)
{
    return (uint32_t)PS_MIN(size, PS_OUTLINE_MAX_DIM);
}

static void count(ps_part *part, ps_outline *outline, const ps_outline_tensor *tensor)
{
    part->bytes += tensor->bytes;
    part->n_values += tensor->n_values;
    if (tensor->n_out != 1)
        outline->mix.bytes[tensor->type] += tensor->bytes;
}

static void add_to_layer(ps_outline_builder *builder, ps_outline *outline, ps_outline_layer *layer,
                         const char *role, const ps_outline_tensor *tensor)
{
    ps_part_kind kind = matches(role, ffns) ? PS_PART_FFN : PS_PART_ATTENTION;
    if (matches(role, experts) || (kind == PS_PART_FFN && tensor->n_stacked > 1))
        kind = PS_PART_EXPERTS;
    count(&layer->parts[kind], outline, tensor);
    if (kind == PS_PART_EXPERTS)
        layer->n_stacked = PS_MAX(layer->n_stacked, dim(tensor->n_stacked));
    if (kind != PS_PART_ATTENTION) {
        builder->n_ff = PS_MAX(builder->n_ff, dim(tensor->n_in));
        return;
    }
    layer->is_recurrent |= matches(role, recurrent);
    for (size_t i = 0; i < PS_COUNT(telling); i++)
        if (matches(role, telling[i].names)) {
            const uint32_t size = dim(!telling[i].is_input ? tensor->n_out
                                      : tensor->n_in       ? tensor->n_in
                                                           : outline->n_embd);
            memcpy((char *)layer + telling[i].offset, &size, sizeof size);
        }
}

void ps_outline_add(ps_outline_builder *builder, ps_outline *outline,
                    const ps_outline_tensor *tensor)
{
    outline->file_bytes += tensor->bytes;
    outline->n_params += (double)tensor->n_values;
    unsigned long layer;
    const char *role = split_layer(tensor->name, &layer);
    if (matches(tensor->name, unused) ||
        (role && layer >= outline->n_layers - builder->n_spare_layers)) {
        builder->unused_bytes += tensor->bytes;
    } else if (role) {
        add_to_layer(builder, outline, &builder->layers[layer], role, tensor);
    } else if (matches(tensor->name, token_tables)) {
        builder->token_table = (ps_part){tensor->bytes, tensor->n_values};
        builder->table_type = tensor->type;
        outline->table_bytes += tensor->bytes;
        outline->n_vocab = tensor->n_out ? dim(tensor->n_out) : outline->n_vocab;
        outline->n_embd = outline->n_embd ? outline->n_embd : dim(tensor->n_in);
    } else if (matches(tensor->name, other_tables)) {
        outline->table_bytes += tensor->bytes;
    } else {
        builder->has_output_matrix |= matches(tensor->name, output_matrices);
        count(&builder->output, outline, tensor);
    }
}

void ps_outline_set_windows(ps_outline_builder *builder, const ps_outline *outline, uint32_t period)
{
    for (size_t i = 0; i < PS_COUNT(window_periods) && !period; i++)
        if (strcmp(outline->arch, window_periods[i].arch) == 0)
            period = window_periods[i].period;
    for (uint32_t i = 0; i < outline->n_layers && period; i++)
        builder->layers[i].is_local = (i + 1) % period != 0;
}

static ps_outline_kv find_kv(const ps_outline_builder *builder, const ps_outline_layer *layer)
{
    /* Every head reads the one compressed vector: whole as its key, and its rank as its value. */
    if (layer->n_latent) {
        const uint64_t rank = builder->latent_rank ? builder->latent_rank : layer->n_latent;
        return (ps_outline_kv){layer->n_latent, builder->n_heads * (layer->n_latent + rank)};
    }
    if (!layer->n_attended)
        return (ps_outline_kv){0};
    ps_outline_kv kv = {builder->usual_kv_values, (uint64_t)2 * layer->n_attended};
    if (layer->n_keys)
        kv.n_values = layer->n_keys + (layer->n_values ? layer->n_values : layer->n_keys);
    else if (layer->n_fused > layer->n_attended)
        kv.n_values = layer->n_fused - layer->n_attended;
    return kv;
}

static void note_kinds_of_layer(ps_outline *outline, const ps_outline_builder *builder)
{
    uint32_t n_local = 0, n_attending = 0;
    for (uint32_t i = 0; i < outline->n_layers; i++) {
        n_attending += builder->layers[i].kv.n_macs > 0;
        n_local += builder->layers[i].kv.n_macs > 0 && builder->layers[i].is_local;
    }
    if (n_local)
        ps_outline_assume(outline, "%u of the layers keep only a window of %u tokens", n_local,
                          outline->window);
    if (n_attending < outline->n_layers)
        ps_outline_assume(outline, "%u of the layers have no KV", outline->n_layers - n_attending);
    if (builder->unused_bytes * 200 > outline->file_bytes)
        ps_outline_assume(outline, "%s for images, sound or further tokens is not loaded",
                          ps_size_format(builder->unused_bytes).text);
}

static void settle_experts(ps_outline *outline, double n_routed)
{
    if (n_routed == 0) {
        outline->n_experts = outline->n_used = 0;
        return;
    }
    if (!outline->n_used || outline->n_used > outline->n_experts) {
        outline->n_experts = outline->n_used = PS_MAX(outline->n_experts, 1);
        ps_outline_assume(outline, "every expert serves every token: the model does not say");
    }
    outline->n_active_params -= n_routed * (1 - (double)outline->n_used / outline->n_experts);
}

ps_status ps_outline_conclude(ps_outline_builder *builder, ps_outline *outline, const char *name,
                              ps_error *err)
{
    ps_text_defuse(outline->arch);
    ps_text_defuse(outline->why_not);
    outline->n_layers -= builder->n_spare_layers;
    outline->n_active_params = (double)(builder->token_table.n_values + builder->output.n_values);
    const bool counts_experts = outline->n_experts == 0;
    double n_routed = 0, n_in_layers = 0;
    for (uint32_t i = 0; i < outline->n_layers; i++) {
        ps_outline_layer *layer = &builder->layers[i];
        layer->kv = find_kv(builder, layer);
        layer->is_local &= outline->window > 0;
        if (i + (uint64_t)builder->n_cacheless >= outline->n_layers)
            layer->kv.n_values = 0;
        if (counts_experts)
            outline->n_experts = PS_MAX(outline->n_experts, layer->n_stacked);
        n_routed += (double)layer->parts[PS_PART_EXPERTS].n_values;
        for (ps_part_kind kind = 0; kind < PS_PARTS; kind++)
            n_in_layers += (double)layer->parts[kind].n_values;
    }
    if (n_in_layers == 0 || !builder->token_table.bytes)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s has no %s, so it is not a whole language model; name one, or give "
                       "--size and --params",
                       name, n_in_layers == 0 ? "layers of weights" : "embedding table");
    outline->n_active_params += n_in_layers;
    if (!builder->has_output_matrix) {
        builder->output.bytes += builder->token_table.bytes;
        builder->output.n_values += builder->token_table.n_values;
        outline->mix.bytes[builder->table_type] += builder->token_table.bytes;
    }
    settle_experts(outline, n_routed);
    note_kinds_of_layer(outline, builder);
    return ps_outline_finish(builder, outline, err);
}
