/* Sorts the tensors of any architecture into layers and parts, by the names that GGUF and
 * transformers give them. Shapes say what each layer caches, so layers need not be alike. */
#include "tools/forecast/outline_builder.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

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

/* `name` is what follows the layer's number. */
static void add_to_layer(ps_outline_builder *builder, ps_outline *outline, ps_outline_layer *layer,
                         const char *name, const ps_outline_tensor *tensor)
{
    ps_part_kind kind = ps_role_matches(PS_ANY_FFN, name) ? PS_PART_FFN : PS_PART_ATTENTION;
    if (ps_role_matches(PS_ANY_EXPERT, name) || (kind == PS_PART_FFN && tensor->n_stacked > 1))
        kind = PS_PART_EXPERTS;
    count(&layer->parts[kind], outline, tensor);
    if (kind == PS_PART_EXPERTS)
        layer->n_stacked = PS_MAX(layer->n_stacked, dim(tensor->n_stacked));
    if (kind != PS_PART_ATTENTION) {
        builder->n_ff = PS_MAX(builder->n_ff, dim(tensor->n_in));
        return;
    }
    layer->is_recurrent |= ps_role_matches(PS_ANY_RECURRENT, name);
    if (ps_role_matches(PS_ATTN_K, name))
        layer->n_keys = dim(tensor->n_out);
    if (ps_role_matches(PS_ATTN_V, name))
        layer->n_values = dim(tensor->n_out);
    if (ps_role_matches(PS_ATTN_QKV, name))
        layer->n_fused = dim(tensor->n_out);
    if (ps_role_matches(PS_LATENT_KV, name))
        layer->n_latent = dim(tensor->n_out);
    if (ps_role_matches(PS_ATTN_OUT, name))
        layer->n_attended = dim(tensor->n_in ? tensor->n_in : outline->shape.n_embd);
}

void ps_outline_add(ps_outline_builder *builder, ps_outline *outline,
                    const ps_outline_tensor *tensor)
{
    outline->file_bytes += tensor->bytes;
    outline->n_params += (double)tensor->n_values;
    unsigned long layer;
    const char *in_layer = split_layer(tensor->name, &layer);
    if (ps_role_matches(PS_NOT_LOADED, tensor->name) ||
        (in_layer && layer >= outline->shape.n_layers - builder->n_mtp_layers)) {
        builder->unused_bytes += tensor->bytes;
    } else if (in_layer) {
        add_to_layer(builder, outline, &builder->layers[layer], in_layer, tensor);
    } else if (ps_role_matches(PS_TOKEN_TABLE, tensor->name)) {
        builder->token_table = (ps_part){tensor->bytes, tensor->n_values};
        builder->table_type = tensor->type;
        outline->footprint.table_bytes += tensor->bytes;
        outline->shape.n_vocab = tensor->n_out ? dim(tensor->n_out) : outline->shape.n_vocab;
        outline->shape.n_embd = outline->shape.n_embd ? outline->shape.n_embd : dim(tensor->n_in);
    } else if (ps_role_matches(PS_ANY_TABLE, tensor->name)) {
        outline->footprint.table_bytes += tensor->bytes;
    } else {
        builder->has_output_matrix |= ps_role_matches(PS_OUTPUT, tensor->name);
        count(&builder->output, outline, tensor);
    }
}

void ps_outline_set_windows(ps_outline_builder *builder, const ps_outline *outline, uint32_t period)
{
    const ps_hf_type *type;
    const ps_arch *of_type = ps_arch_find_hf(&type, outline->arch, NULL);
    for (const ps_arch *arch = ps_archs; arch->name && !period; arch++)
        if (arch->local == PS_CACHE_WINDOW &&
            (arch == of_type || strcmp(arch->name, outline->arch) == 0))
            period = arch->usual_period;
    for (uint32_t i = 0; i < outline->shape.n_layers && period; i++)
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
    for (uint32_t i = 0; i < outline->shape.n_layers; i++) {
        n_attending += builder->layers[i].kv.n_macs > 0;
        n_local += builder->layers[i].kv.n_macs > 0 && builder->layers[i].is_local;
    }
    if (n_local)
        ps_assume(&outline->assumed, "%u of the layers keep only a window of %u tokens", n_local,
                  builder->window);
    if (n_attending < outline->shape.n_layers)
        ps_assume(&outline->assumed, "%u of the layers have no KV",
                  outline->shape.n_layers - n_attending);
    if (builder->unused_bytes * 200 > outline->file_bytes)
        ps_assume(&outline->assumed, "%s for images, sound or further tokens is not loaded",
                  ps_size_format(builder->unused_bytes).text);
}

static void settle_experts(ps_outline *outline, double n_routed)
{
    if (n_routed == 0) {
        outline->shape.n_experts = outline->shape.n_used = 0;
        return;
    }
    if (!outline->shape.n_used || outline->shape.n_used > outline->shape.n_experts) {
        outline->shape.n_experts = outline->shape.n_used = PS_MAX(outline->shape.n_experts, 1);
        ps_assume(&outline->assumed, "every expert serves every token: the model does not say");
    }
    outline->n_active_params -=
        n_routed * (1 - (double)outline->shape.n_used / outline->shape.n_experts);
}

ps_status ps_outline_conclude(ps_outline_builder *builder, ps_outline *outline, const char *name,
                              ps_error *err)
{
    ps_text_defuse(outline->arch);
    ps_text_defuse(outline->why_not);
    outline->shape.n_layers -= builder->n_mtp_layers;
    outline->n_active_params = (double)(builder->token_table.n_values + builder->output.n_values);
    const bool counts_experts = outline->shape.n_experts == 0;
    double n_routed = 0, n_in_layers = 0;
    for (uint32_t i = 0; i < outline->shape.n_layers; i++) {
        ps_outline_layer *layer = &builder->layers[i];
        layer->kv = find_kv(builder, layer);
        layer->is_local &= builder->window > 0;
        if (i + (uint64_t)builder->n_shared_kv_layers >= outline->shape.n_layers)
            layer->kv.n_values = 0;
        if (counts_experts)
            outline->shape.n_experts = PS_MAX(outline->shape.n_experts, layer->n_stacked);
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
