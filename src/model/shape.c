#include "model/shape.h"

#include <float.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

enum {
    MAX_LAYERS = 4096,
    MAX_HEADS = 1024,
    MAX_WIDTH = 1 << 20,
    MAX_VOCAB = 1 << 24,
    MAX_CONTEXT = 1 << 30,
    MAX_WINDOW = 1 << 20,
    MAX_EXPERTS = 1 << 11,
    MAX_ALL_EXPERTS = 1 << 18, /* in all layers together */
};

static const float most_scale = 1e4F;

/* Reads an architecture's keys. After a failure, which it keeps, it yields ones. */
typedef struct {
    const ps_gguf *gguf;
    const char *arch;
    ps_status status;
    ps_error *err;
    char key[96];
    uint32_t layer; /* whose element of an array is wanted */
    bool is_draft_layer;
    uint32_t usual_head_size;
} keys;

static const char *key(keys *in, const char *suffix)
{
    snprintf(in->key, sizeof in->key, "%s.%s", in->arch, suffix);
    return in->key;
}

static void refuse_value(keys *in, double value, double most)
{
    if (ps_gguf_find(in->gguf, in->key))
        in->status = ps_fail(in->err, PS_BAD_INPUT,
                             "%s gives %s as %.10g; it must be above 0 and at most %.10g",
                             in->gguf->path, in->key, value, most);
    else
        in->status = ps_fail(in->err, PS_BAD_INPUT, "%s lacks the key %s; convert the model again",
                             in->gguf->path, in->key);
}

/* In both, a fallback of 0 means that the key is required. */
static uint32_t count(keys *in, const char *suffix, uint32_t fallback, uint32_t most)
{
    uint32_t value = fallback;
    if (in->status == PS_OK)
        in->status = ps_gguf_get_u32(in->gguf, key(in, suffix), &value, in->err);
    if (in->status == PS_OK && (value == 0 || value > most))
        refuse_value(in, value, most);
    return in->status == PS_OK && value ? value : 1;
}

/* The key may hold an array, with an element for each layer. Those for draft layers are often
 * missing or 0, and the largest stands in. */
static uint32_t count_in_layer(keys *in, const char *suffix, uint32_t fallback, uint32_t most)
{
    const ps_gguf_value *each = ps_gguf_find(in->gguf, key(in, suffix));
    if (in->status != PS_OK || !each || each->kind == PS_GGUF_STRING ||
        (each->count <= in->layer && !in->is_draft_layer) || each->count < 2)
        return count(in, suffix, fallback, most);
    double value = in->layer < each->count ? ps_gguf_number(each, in->layer) : 0;
    const bool is_missing = in->is_draft_layer && value == 0;
    for (size_t i = 0; is_missing && i < each->count; i++)
        value = fmax(value, ps_gguf_number(each, i));
    if (!(value >= 1 && value <= most))
        refuse_value(in, value, most);
    return in->status == PS_OK ? (uint32_t)value : 1;
}

static float real(keys *in, const char *suffix, float fallback)
{
    const float most = 1e12F;
    float value = fallback;
    if (in->status == PS_OK)
        in->status = ps_gguf_get_float(in->gguf, key(in, suffix), &value, in->err);
    if (in->status == PS_OK && value == 0) /* converters write 0 for "not set" */
        value = fallback;
    if (in->status == PS_OK && !(value > 0 && value <= most))
        refuse_value(in, value, most);
    return in->status == PS_OK ? value : 1;
}

/* For a key whose absence turns something off. */
static float real_or_zero(keys *in, const char *suffix, float most)
{
    const float value = real(in, suffix, FLT_MIN);
    if (value > most)
        refuse_value(in, value, most);
    return value == FLT_MIN || value > most ? 0 : value;
}

/* The squares of such scales, and their quotients, stay far within a float's range. */
static float scale(keys *in, const char *suffix, float fallback)
{
    const float value = real(in, suffix, fallback);
    if (value < 1 / most_scale || value > most_scale)
        in->status = ps_fail(in->err, PS_BAD_INPUT, "%s gives %s as %g; it must be from %g to %g",
                             in->gguf->path, in->key, value, 1 / most_scale, most_scale);
    return value;
}

static ps_status read_yarn(ps_rope_shape *rope, const ps_shape *shape, keys *in)
{
    /* The converter writes either of two settings to this key. transformers' attention_factor is
     * the whole amplitude; vLLM's attn_factor multiplies the usual one, to lower it. */
    const float rise = 0.1F * logf(fmaxf(rope->stretch, 1));
    if (shape->arch->has_temperature)
        rope->log_multiplier = real_or_zero(in, "rope.scaling.yarn_log_multiplier", most_scale);
    const float usual = (1 + rise) / (1 + rope->log_multiplier * rise);
    const float given = real(in, "rope.scaling.yarn_attn_factor", usual);
    rope->amplitude *= given < 1 ? given * usual : given;
    rope->original_context =
        count(in, "rope.scaling.original_context_length", shape->trained_context, MAX_CONTEXT);
    rope->beta_fast = real(in, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = real(in, "rope.scaling.yarn_beta_slow", 1);
    PS_TRY(in->status);
    bool rounds = !shape->arch->has_exact_yarn;
    PS_TRY(ps_gguf_get_bool(in->gguf, key(in, "rope.scaling.yarn_truncate"), &rounds, in->err));
    rope->is_exact = !rounds;
    return PS_OK;
}

static ps_status read_rope(ps_rope_shape *rope, const ps_shape *shape, const ps_layer *layer,
                           keys *in)
{
    const float own_base = layer->window ? shape->arch->window_rope_base : 0;
    const char *scaling = own_base > 0 ? "none" : "linear";
    if (own_base == 0)
        PS_TRY(ps_gguf_get_string(in->gguf, key(in, "rope.scaling.type"), &scaling, in->err));
    rope->is_yarn = strcmp(scaling, "yarn") == 0;
    const bool is_plain = strcmp(scaling, "none") == 0;
    if (!rope->is_yarn && !is_plain && strcmp(scaling, "linear") != 0)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s uses '%.32s' rope scaling; penstock supports linear and yarn",
                       in->gguf->path, scaling);

    rope->style = shape->arch->rope_style;
    const char *own = "rope.dimension_count_swa";
    const bool has_own = layer->window && ps_gguf_find(in->gguf, key(in, own));
    rope->n_pairs =
        count(in, has_own ? own : "rope.dimension_count", layer->head_size, layer->head_size) / 2;
    rope->base = real(in, "rope.freq_base", 10000);
    if (layer->window)
        rope->base = real(in, "rope.freq_base_swa", own_base > 0 ? own_base : rope->base);
    rope->stretch =
        is_plain ? 1 : real(in, "rope.scaling.factor", real(in, "rope.scale_linear", 1));
    rope->amplitude = real(in, "rope.scaling.attn_factor", 1);
    return rope->is_yarn ? read_yarn(rope, shape, in) : in->status;
}

/* Only layers with a window can differ from the others, so there are at most two. */
static ps_status choose_rope(ps_shape *shape, ps_layer *layer, keys *in)
{
    ps_rope_shape rope = {0};
    PS_TRY(read_rope(&rope, shape, layer, in));
    const ps_rope_shape *first = shape->ropes;
    layer->rope =
        first->base != 0 && (first->base != rope.base || first->n_pairs != rope.n_pairs ||
                             first->stretch != rope.stretch || first->amplitude != rope.amplitude);
    shape->ropes[layer->rope] = rope;
    return PS_OK;
}

static ps_status read_attention(ps_shape *shape, ps_layer *layer, keys *in)
{
    const char *path = in->gguf->path;
    layer->mixer = PS_BLOCK_ATTENTION;
    layer->n_heads = count_in_layer(in, "attention.head_count", 0, MAX_HEADS);
    layer->n_kv_heads =
        count_in_layer(in, "attention.head_count_kv", layer->n_heads, layer->n_heads);
    if (!in->usual_head_size) /* as for llama.cpp, the first layer settles it */
        in->usual_head_size = shape->n_embd / layer->n_heads;
    uint32_t key_size = count(in, "attention.key_length", in->usual_head_size, MAX_WIDTH);
    uint32_t value_size = count(in, "attention.value_length", key_size, MAX_WIDTH);
    if (layer->window) {
        key_size = count(in, "attention.key_length_swa", key_size, MAX_WIDTH);
        value_size = count(in, "attention.value_length_swa", value_size, MAX_WIDTH);
    }
    PS_TRY(in->status);
    if (layer->n_heads % layer->n_kv_heads)
        return ps_fail(in->err, PS_BAD_INPUT,
                       "%s has %u heads, which its %u KV heads do not divide", path, layer->n_heads,
                       layer->n_kv_heads);
    if (value_size != key_size || value_size > PS_MAX_HEAD_SIZE)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has heads of %u keys and %u values; penstock needs them equal and at "
                       "most %d",
                       path, key_size, value_size, PS_MAX_HEAD_SIZE);
    layer->head_size = key_size;
    layer->n_queries = layer->n_heads * key_size;
    layer->n_keys = layer->n_kv_heads * key_size;
    layer->n_gates = shape->arch->gates_attention ? layer->n_queries : 0;
    const bool is_odd = shape->n_layers == shape->arch->odd_scale_layers;
    layer->attention_scale = 1 / sqrtf((float)(is_odd ? PS_MAX(in->usual_head_size, 1) : key_size));
    if (shape->arch->has_scales)
        layer->attention_scale = scale(in, "attention.scale", layer->attention_scale);
    return shape->arch->learned_positions ? PS_OK : choose_rope(shape, layer, in);
}

static ps_status read_delta(ps_layer *layer, keys *in)
{
    ps_delta_shape *delta = &layer->delta;
    layer->mixer = PS_BLOCK_DELTA;
    delta->n_heads = count(in, "ssm.time_step_rank", 0, MAX_HEADS);
    delta->head_size = count(in, "ssm.state_size", 0, MAX_WIDTH);
    const uint32_t n_values = count(in, "ssm.inner_size", 0, MAX_WIDTH);
    delta->n_taps = count(in, "ssm.conv_kernel", 0, MAX_WIDTH);
    delta->n_key_heads = count(in, "ssm.group_count", 0, delta->n_heads);
    PS_TRY(in->status);
    if (delta->n_heads % delta->n_key_heads)
        return ps_fail(in->err, PS_BAD_INPUT,
                       "%s has %u delta-net heads, which its %u key heads do not divide",
                       in->gguf->path, delta->n_heads, delta->n_key_heads);
    if (n_values != delta->n_heads * delta->head_size || delta->head_size % PS_DELTA_HEAD_STEP ||
        delta->head_size > PS_MAX_DELTA_HEAD || delta->n_taps < 2 || delta->n_taps > PS_MAX_TAPS)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has delta-net heads of %u keys and %g values, after %u taps; penstock "
                       "needs them equal, a multiple of %d and at most %d, after 2 to %d taps",
                       in->gguf->path, delta->head_size, (double)n_values / delta->n_heads,
                       delta->n_taps, PS_DELTA_HEAD_STEP, PS_MAX_DELTA_HEAD, PS_MAX_TAPS);
    return PS_OK;
}

static ps_status read_ffn(const ps_shape *shape, ps_layer *layer, keys *in)
{
    const ps_arch *arch = shape->arch;
    const bool has_experts = shape->n_experts && in->layer >= shape->n_leading_dense;
    const char *own = "expert_feed_forward_length";
    const bool has_own = has_experts && ps_gguf_find(in->gguf, key(in, own));
    uint32_t n_ff = count_in_layer(in, has_own ? own : "feed_forward_length", 0, MAX_WIDTH);
    if (has_experts && arch->required[PS_SHARED_UP]) {
        /* Several shared experts are stored as one. Old files give only that one's width, which a
         * row's routed experts add up to. */
        const char *width = "expert_shared_feed_forward_length";
        const bool is_old = !has_own && !ps_gguf_find(in->gguf, key(in, width));
        const uint32_t n =
            PS_MAX((uint32_t)real_or_zero(in, "expert_shared_count", MAX_EXPERTS), is_old);
        layer->n_ff_shexp = count(in, width, n * n_ff, MAX_WIDTH);
        n_ff = is_old ? PS_MAX(n_ff / shape->n_used, 1) : n_ff;
    }
    *(has_experts ? &layer->n_ff_exp : &layer->n_ff) = n_ff;
    layer->activation = arch->activation;
    layer->has_ffn_gate = arch->required[PS_FFN_GATE];
    layer->is_parallel = !arch->required[PS_FFN_NORM];
    PS_TRY(in->status);
    if ((shape->n_embd | n_ff | layer->head_size) % PS_WIDTH_STEP)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has width %u, FFN width %u and head size %u; penstock needs multiples "
                       "of %d",
                       in->gguf->path, shape->n_embd, n_ff, layer->head_size, PS_WIDTH_STEP);
    if (layer->n_ff_shexp % PS_WIDTH_STEP)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has a shared expert of width %u; penstock needs a multiple of %d",
                       in->gguf->path, layer->n_ff_shexp, PS_WIDTH_STEP);
    return PS_OK;
}

/* Which layers have the architecture's `local` cache: those whose element of `flags` is not 0, or
 * without flags all but the last of each period. The others attend to everything. */
typedef struct {
    const ps_gguf_value *flags;
    uint32_t period;
} layer_pattern;

static layer_pattern read_pattern(const ps_arch *arch, keys *in)
{
    if (!arch->usual_period ||
        (arch->may_lack_window && real_or_zero(in, "attention.sliding_window", MAX_WINDOW) == 0))
        return (layer_pattern){.period = 1};
    const char *suffix =
        arch->local == PS_CACHE_STATE ? "attention.recurrent_layers" : arch->period_key;
    const ps_gguf_value *flags = ps_gguf_find(in->gguf, key(in, suffix));
    if (flags && flags->is_array && flags->kind != PS_GGUF_STRING)
        return (layer_pattern){flags, .period = 1};
    return (layer_pattern){.period = count(in, arch->period_key, arch->usual_period, MAX_LAYERS)};
}

static bool is_local(layer_pattern pattern, uint32_t layer)
{
    return pattern.flags
               ? layer >= pattern.flags->count || ps_gguf_number(pattern.flags, layer) != 0
               : (layer + 1) % pattern.period != 0;
}

/* Whether some tensor of the layer has a name that goes on with `start`. */
static bool layer_has(const ps_gguf *gguf, uint32_t layer, const char *start)
{
    char prefix[32];
    const size_t length = (size_t)snprintf(prefix, sizeof prefix, "blk.%u.%s", layer, start);
    for (size_t i = 0; i < gguf->n_tensors; i++)
        if (strncmp(gguf->tensors[i].name, prefix, length) == 0)
            return true;
    return false;
}

/* Files announce draft layers that were left out. block_count may still count them, or may not. */
static ps_status read_draft_layers(ps_shape *shape, layer_pattern pattern, keys *in)
{
    uint32_t n = 0;
    PS_TRY(ps_gguf_get_u32(in->gguf, key(in, "nextn_predict_layers"), &n, in->err));
    if (n >= shape->n_layers)
        return ps_fail(in->err, PS_BAD_INPUT, "%s gives %u of its %u layers as draft layers",
                       in->gguf->path, n, shape->n_layers);
    const uint32_t first = shape->n_layers - n;
    const bool is_there = layer_has(in->gguf, first, "");
    const bool is_ordinary = is_there && !layer_has(in->gguf, first, "nextn.") &&
                             !is_local(pattern, shape->n_layers - 1);
    if (is_ordinary)
        return PS_OK;
    shape->n_layers = first;
    shape->n_draft_layers = is_there && shape->arch->optional[PS_JOIN] ? n : 0;
    return PS_OK;
}

static ps_status read_sigmoid_gating(ps_shape *shape, keys *in)
{
    ps_gating *gating = &shape->gating;
    const uint32_t n_experts = shape->n_experts;
    gating->is_sigmoid = true;
    gating->scale = scale(in, "expert_weights_scale", 1);
    PS_TRY(in->status);
    uint32_t n_groups = 0;
    PS_TRY(ps_gguf_get_u32(in->gguf, key(in, "expert_group_count"), &n_groups, in->err));
    if (n_groups < 2)
        return PS_OK;
    if (n_experts % n_groups || n_groups > PS_MIN(n_experts / 2, PS_MAX_EXPERT_GROUPS))
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has %u experts in %u groups; penstock needs at most %d equal groups, of "
                       "two or more",
                       in->gguf->path, n_experts, n_groups, PS_MAX_EXPERT_GROUPS);
    gating->n_groups = n_groups;
    gating->n_used_groups = count(in, "expert_group_used_count", 0, n_groups);
    PS_TRY(in->status);
    if (shape->n_used > n_experts / n_groups * gating->n_used_groups)
        return ps_fail(in->err, PS_BAD_INPUT, "%s picks %u experts from %u groups of only %u",
                       in->gguf->path, shape->n_used, gating->n_used_groups, n_experts / n_groups);
    return PS_OK;
}

static ps_status read_experts(ps_shape *shape, keys *in)
{
    const ps_expert_use use = shape->arch->experts;
    uint32_t n_experts = 0;
    PS_TRY(ps_gguf_get_u32(in->gguf, key(in, "expert_count"), &n_experts, in->err));
    if (!n_experts && use != PS_EXPERTS_ALWAYS)
        return PS_OK;
    if (use == PS_EXPERTS_NEVER)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s is a mixture of %u experts; penstock runs only dense %s models",
                       in->gguf->path, n_experts, shape->arch->name);
    shape->n_experts =
        count(in, "expert_count", 0, PS_MIN(MAX_EXPERTS, MAX_ALL_EXPERTS / shape->n_layers));
    shape->n_used = count(in, "expert_used_count", 0, shape->n_experts);
    PS_TRY(in->status);
    PS_TRY(ps_gguf_get_u32(in->gguf, key(in, "leading_dense_block_count"), &shape->n_leading_dense,
                           in->err));
    ps_gating *gating = &shape->gating;
    gating->renormalises = !shape->arch->has_raw_weights;
    PS_TRY(ps_gguf_get_bool(in->gguf, key(in, "norm_top_k_prob"), &gating->renormalises, in->err));
    PS_TRY(
        ps_gguf_get_bool(in->gguf, key(in, "expert_weights_norm"), &gating->renormalises, in->err));
    return shape->arch->required[PS_FFN_ROUTER_BIASES] ? read_sigmoid_gating(shape, in) : PS_OK;
}

static ps_status read_layer(ps_shape *shape, layer_pattern pattern, keys *in)
{
    ps_layer *layer = &shape->layers[in->layer];
    in->is_draft_layer = in->layer >= shape->n_layers;
    const ps_cache_kind kind =
        !in->is_draft_layer && is_local(pattern, in->layer) ? shape->arch->local : PS_CACHE_FULL;
    if (kind == PS_CACHE_WINDOW)
        layer->window = count(in, "attention.sliding_window", 0, MAX_WINDOW);
    PS_TRY(kind == PS_CACHE_STATE ? read_delta(layer, in) : read_attention(shape, layer, in));
    return read_ffn(shape, layer, in);
}

static ps_status read_layers(ps_shape *shape, keys *in)
{
    const layer_pattern pattern = read_pattern(shape->arch, in);
    PS_TRY(in->status);
    PS_TRY(read_draft_layers(shape, pattern, in));
    if (pattern.flags && pattern.flags->count < shape->n_layers)
        return ps_fail(in->err, PS_BAD_INPUT, "%s has %u layers, but its key %s lists %zu",
                       in->gguf->path, shape->n_layers, pattern.flags->key, pattern.flags->count);
    PS_TRY(read_experts(shape, in));
    const uint32_t n_all = shape->n_layers + shape->n_draft_layers;
    shape->layers = calloc(n_all, sizeof *shape->layers);
    if (!shape->layers)
        return ps_fail_memory(in->err, "the model's description");
    for (in->layer = 0; in->layer < n_all; in->layer++)
        PS_TRY(read_layer(shape, pattern, in));
    PS_TRY(ps_shape_sum_up(shape, in->gguf->path, in->err));
    if (shape->n_experts && !shape->n_all_experts)
        return ps_fail(in->err, PS_BAD_INPUT,
                       "%s has experts, but by %s.leading_dense_block_count no layer has any",
                       in->gguf->path, in->arch);
    return PS_OK;
}

static ps_status check_activation(const ps_shape *shape, keys *in)
{
    const char *name = NULL;
    PS_TRY(ps_gguf_get_string(in->gguf, key(in, "hidden_activation"), &name, in->err));
    const char *own = shape->arch->activation == PS_GELU ? "gelu*" : "@(silu|swish|swiglu)";
    if (name && fnmatch(own, name, FNM_EXTMATCH) != 0)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has the key %s ('%.32s'), which is not the activation of a %s model",
                       in->gguf->path, in->key, name, shape->arch->name);
    return PS_OK;
}

static ps_status read_vocab_size(ps_shape *shape, const ps_gguf *gguf, ps_error *err)
{
    const ps_gguf_tensor *table = ps_gguf_find_tensor(gguf, "token_embd.weight");
    if (!table)
        return ps_fail(err, PS_BAD_INPUT, "%s %s", gguf->path,
                       gguf->n_tensors ? "lacks the tensor token_embd.weight, so it is not a whole "
                                         "model (an adapter, perhaps)"
                                       : "has no weights: it is only a vocabulary");
    if (table->dims[1] == 0 || table->dims[1] > MAX_VOCAB)
        return ps_fail(err, PS_UNSUPPORTED, "%s has %" PRIu64 " tokens; penstock takes 1 to %d",
                       gguf->path, table->dims[1], MAX_VOCAB);
    shape->n_vocab = (uint32_t)table->dims[1];
    return PS_OK;
}

/* A window that the architecture does not have is the end of the context, as it is in an import: up
 * to there, full attention gives the same results. */
static ps_status read_longest_context(ps_shape *shape, keys *in)
{
    uint32_t window = 0;
    if (shape->arch->local != PS_CACHE_WINDOW)
        PS_TRY(ps_gguf_get_u32(in->gguf, key(in, "attention.sliding_window"), &window, in->err));
    if (window && window < shape->trained_context && !shape->arch->learned_positions)
        shape->trained_context = window;
    return PS_OK;
}

static ps_status read_scales(ps_shape *shape, keys *in)
{
    const ps_arch *arch = shape->arch;
    shape->embedding_scale = arch->scales_embeddings ? sqrtf((float)shape->n_embd) : 1;
    shape->residual_scale = shape->logit_divisor = shape->gating.scale = 1;
    if (arch->has_temperature) {
        shape->temperature_scale = real_or_zero(in, "attention.temperature_scale", most_scale);
        shape->temperature_length =
            count(in, "rope.scaling.original_context_length", shape->trained_context, MAX_CONTEXT);
    }
    if (!arch->has_scales)
        return in->status;
    shape->embedding_scale = scale(in, "embedding_scale", 1);
    shape->residual_scale = scale(in, "residual_scale", 1);
    shape->logit_divisor = scale(in, "logit_scale", 0);
    PS_TRY(in->status);
    bool has_rope = true; /* what this key means in such files */
    PS_TRY(ps_gguf_get_bool(in->gguf, key(in, "rope.scaling.finetuned"), &has_rope, in->err));
    return has_rope ? PS_OK
                    : ps_fail(in->err, PS_UNSUPPORTED,
                              "%s has the key %s (false), which asks for attention without RoPE",
                              in->gguf->path, in->key);
}

ps_status ps_shape_read(ps_shape *shape, const ps_gguf *gguf, ps_error *err)
{
    *shape = (ps_shape){0};
    keys in = {.gguf = gguf, .err = err};
    PS_TRY(ps_gguf_get_string(gguf, "general.architecture", &in.arch, err));
    if (!in.arch)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s lacks the key general.architecture, so it is no model", gguf->path);
    PS_TRY(ps_arch_find(&shape->arch, in.arch, gguf->path, err));
    PS_TRY(read_vocab_size(shape, gguf, err));
    shape->n_layers = count(&in, "block_count", 0, MAX_LAYERS);
    shape->trained_context = count(&in, "context_length", 0, MAX_CONTEXT);
    shape->n_embd = count(&in, "embedding_length", 0, MAX_WIDTH);
    shape->layer_norm = shape->arch->layer_norm;
    shape->norm_eps = real(
        &in,
        shape->layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", 0);
    PS_TRY(read_scales(shape, &in));
    PS_TRY(read_layers(shape, &in));
    PS_TRY(check_activation(shape, &in));
    return read_longest_context(shape, &in);
}
