#include "model/shape.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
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

/* Reads an architecture's keys. After a failure, which it keeps, it yields ones. */
typedef struct {
    const ps_gguf *gguf;
    const char *arch;
    ps_status status;
    ps_error *err;
    char key[96];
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

static ps_status read_yarn(ps_shape *shape, keys *in)
{
    ps_rope_shape *rope = &shape->rope;
    /* The converter writes either of two settings to this key. transformers' attention_factor is
     * the whole amplitude; vLLM's attn_factor multiplies the usual one, and is there to lower it.
     */
    const float usual = 1 + 0.1F * logf(fmaxf(rope->stretch, 1));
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

static ps_status read_rope(ps_shape *shape, keys *in)
{
    const char *scaling = "linear";
    PS_TRY(ps_gguf_get_string(in->gguf, key(in, "rope.scaling.type"), &scaling, in->err));
    ps_rope_shape *rope = &shape->rope;
    rope->is_yarn = strcmp(scaling, "yarn") == 0;
    const bool is_plain = strcmp(scaling, "none") == 0;
    if (!rope->is_yarn && !is_plain && strcmp(scaling, "linear") != 0)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s uses '%.32s' rope scaling; penstock supports linear and yarn",
                       in->gguf->path, scaling);

    const uint32_t head_size = shape->dims[PS_DIM_HEAD];
    rope->n_rope_pairs = count(in, "rope.dimension_count", head_size, head_size) / 2;
    rope->base = real(in, "rope.freq_base", 10000);
    rope->stretch =
        is_plain ? 1 : real(in, "rope.scaling.factor", real(in, "rope.scale_linear", 1));
    rope->amplitude = real(in, "rope.scaling.attn_factor", 1);
    return rope->is_yarn ? read_yarn(shape, in) : in->status;
}

static ps_status read_experts(ps_shape *shape, keys *in)
{
    const ps_expert_use use = shape->arch->experts;
    uint32_t n_experts = 0;
    PS_TRY(ps_gguf_get_u32(in->gguf, key(in, "expert_count"), &n_experts, in->err));
    memcpy(shape->roles, shape->arch->required, sizeof shape->roles);
    if (!n_experts && use != PS_EXPERTS_ALWAYS)
        return PS_OK;
    if (use == PS_EXPERTS_NEVER)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s is a mixture of %u experts; penstock runs only dense %s models",
                       in->gguf->path, n_experts, shape->arch->name);
    shape->roles[PS_FFN_GATE] = shape->roles[PS_FFN_UP] = shape->roles[PS_FFN_DOWN] = false;
    shape->roles[PS_FFN_ROUTER] = true;
    shape->dims[PS_DIM_EXPERTS] =
        count(in, "expert_count", 0, PS_MIN(MAX_EXPERTS, MAX_ALL_EXPERTS / shape->n_layers));
    shape->n_used = count(in, "expert_used_count", 0, shape->dims[PS_DIM_EXPERTS]);
    if (shape->roles[PS_SHARED_UP])
        shape->dims[PS_DIM_SHARED] = count(in, "expert_shared_feed_forward_length", 0, MAX_WIDTH);
    PS_TRY(in->status);
    shape->renormalises = true;
    PS_TRY(ps_gguf_get_bool(in->gguf, key(in, "norm_top_k_prob"), &shape->renormalises, in->err));
    return ps_gguf_get_bool(in->gguf, key(in, "expert_weights_norm"), &shape->renormalises,
                            in->err);
}

static ps_status read_delta(ps_shape *shape, keys *in)
{
    uint32_t *dims = shape->dims;
    ps_delta_shape *delta = &shape->delta;
    dims[PS_DIM_DELTA_HEADS] = delta->n_heads = count(in, "ssm.time_step_rank", 0, MAX_HEADS);
    dims[PS_DIM_DELTA_HEAD] = delta->head_size = count(in, "ssm.state_size", 0, MAX_WIDTH);
    dims[PS_DIM_DELTA_VALUES] = count(in, "ssm.inner_size", 0, MAX_WIDTH);
    dims[PS_DIM_TAPS] = delta->n_taps = count(in, "ssm.conv_kernel", 0, MAX_WIDTH);
    delta->n_key_heads = count(in, "ssm.group_count", 0, delta->n_heads);
    dims[PS_DIM_CHANNELS] = (uint32_t)PS_DELTA_CHANNELS(*delta);
    PS_TRY(in->status);
    if (delta->n_heads % delta->n_key_heads)
        return ps_fail(in->err, PS_BAD_INPUT,
                       "%s has %u delta-net heads, which its %u key heads do not divide",
                       in->gguf->path, delta->n_heads, delta->n_key_heads);
    if (dims[PS_DIM_DELTA_VALUES] != delta->n_heads * delta->head_size ||
        delta->head_size % PS_DELTA_HEAD_STEP || delta->head_size > PS_MAX_DELTA_HEAD ||
        delta->n_taps < 2 || delta->n_taps > PS_MAX_TAPS)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has delta-net heads of %u keys and %g values, after %u taps; penstock "
                       "needs them equal, a multiple of %d and at most %d, after 2 to %d taps",
                       in->gguf->path, delta->head_size,
                       (double)dims[PS_DIM_DELTA_VALUES] / delta->n_heads, delta->n_taps,
                       PS_DELTA_HEAD_STEP, PS_MAX_DELTA_HEAD, PS_MAX_TAPS);
    return PS_OK;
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

/* An array with an element for each layer, which is not 0 where the layer keeps `local`. */
static const ps_gguf_value *find_pattern(keys *in, const ps_arch *arch)
{
    const char *suffix =
        arch->local == PS_CACHE_STATE ? "attention.recurrent_layers" : arch->period_key;
    const ps_gguf_value *value = ps_gguf_find(in->gguf, key(in, suffix));
    return value && value->is_array && value->kind != PS_GGUF_STRING ? value : NULL;
}

static ps_status read_period(ps_shape *shape, keys *in)
{
    const ps_arch *arch = shape->arch;
    const ps_gguf_value *pattern = arch->usual_period ? find_pattern(in, arch) : NULL;
    shape->period = 1;
    while (pattern && shape->period <= pattern->count &&
           ps_gguf_number(pattern, shape->period - 1) != 0)
        shape->period++;
    if (!pattern && arch->usual_period)
        shape->period = count(in, arch->period_key, arch->usual_period, MAX_LAYERS);
    return in->status;
}

static ps_status check_pattern(const ps_shape *shape, keys *in)
{
    const ps_gguf_value *pattern = shape->arch->usual_period ? find_pattern(in, shape->arch) : NULL;
    for (uint32_t i = 0; pattern && i < shape->n_layers; i++)
        if (i >= pattern->count ||
            (ps_gguf_number(pattern, i) == 0) != (ps_shape_cache_kind(shape, i) == PS_CACHE_FULL))
            return ps_fail(in->err, PS_UNSUPPORTED,
                           "%s has the key %s, whose pattern breaks at layer %u; penstock needs "
                           "full attention at a fixed interval",
                           in->gguf->path, pattern->key, i);
    return PS_OK;
}

/* Files announce draft layers that were left out. block_count may still count them, or may not. */
static ps_status read_draft_layers(ps_shape *shape, keys *in)
{
    uint32_t n = 0;
    PS_TRY(ps_gguf_get_u32(in->gguf, key(in, "nextn_predict_layers"), &n, in->err));
    if (n >= shape->n_layers)
        return ps_fail(in->err, PS_BAD_INPUT, "%s gives %u of its %u layers as draft layers",
                       in->gguf->path, n, shape->n_layers);
    const uint32_t first = shape->n_layers - n;
    const bool is_there = layer_has(in->gguf, first, "");
    const bool is_ordinary =
        is_there && !layer_has(in->gguf, first, "nextn.") && shape->n_layers % shape->period == 0;
    if (is_ordinary)
        return PS_OK;
    shape->n_layers = first;
    shape->n_draft_layers = is_there && shape->arch->optional[PS_JOIN] ? n : 0;
    return PS_OK;
}

static ps_status read_layers(ps_shape *shape, keys *in)
{
    shape->n_layers = count(in, "block_count", 0, MAX_LAYERS);
    PS_TRY(read_period(shape, in));
    PS_TRY(read_draft_layers(shape, in));
    PS_TRY(check_pattern(shape, in));
    const ps_cache_kind first = ps_shape_cache_kind(shape, 0);
    if (first == PS_CACHE_WINDOW)
        shape->window = count(in, "attention.sliding_window", 0, MAX_WINDOW);
    return first == PS_CACHE_STATE ? read_delta(shape, in) : in->status;
}

/* Ollama gives a number for each layer, with 0 for those that keep a state. */
static uint32_t count_kv_heads(const ps_shape *shape, keys *in)
{
    const char *suffix = "attention.head_count_kv";
    const ps_gguf_value *each = ps_gguf_find(in->gguf, key(in, suffix));
    bool is_by_layer = each && each->kind != PS_GGUF_STRING && shape->delta.n_heads &&
                       each->count >= PS_MAX(shape->n_layers, shape->period);
    const double n = is_by_layer ? ps_gguf_number(each, shape->period - 1) : 0;
    for (uint32_t i = 0; is_by_layer && i < shape->n_layers; i++)
        is_by_layer =
            ps_gguf_number(each, i) == (ps_shape_cache_kind(shape, i) == PS_CACHE_FULL ? n : 0);
    return is_by_layer && n >= 1 && n <= shape->n_heads
               ? (uint32_t)n
               : count(in, suffix, shape->n_heads, shape->n_heads);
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

static ps_status read_sizes(ps_shape *shape, keys *in)
{
    uint32_t *dims = shape->dims;
    shape->trained_context = count(in, "context_length", 0, MAX_CONTEXT);
    shape->n_heads = count(in, "attention.head_count", 0, MAX_HEADS);
    shape->n_kv_heads = count_kv_heads(shape, in);
    shape->norm_eps = shape->arch->layer_norm ? real(in, "attention.layer_norm_epsilon", 0)
                                              : real(in, "attention.layer_norm_rms_epsilon", 0);
    dims[PS_DIM_ONE] = 1;
    dims[PS_DIM_EMBD] = count(in, "embedding_length", 0, MAX_WIDTH);
    PS_TRY(in->status);
    PS_TRY(read_experts(shape, in));
    const char *expert_width = "expert_feed_forward_length";
    const bool has_own = shape->n_used && ps_gguf_find(in->gguf, key(in, expert_width));
    dims[PS_DIM_FF] = count(in, has_own ? expert_width : "feed_forward_length", 0, MAX_WIDTH);
    dims[PS_DIM_HEAD] =
        count(in, "attention.key_length", dims[PS_DIM_EMBD] / shape->n_heads, MAX_WIDTH);
    dims[PS_DIM_QUERIES] = shape->n_heads * dims[PS_DIM_HEAD];
    dims[PS_DIM_Q_OUT] = (1 + shape->arch->gates_attention) * dims[PS_DIM_QUERIES];
    dims[PS_DIM_HEADS] = shape->n_heads;
    dims[PS_DIM_JOINED] = 2 * dims[PS_DIM_EMBD];
    dims[PS_DIM_KEYS] = shape->n_kv_heads * dims[PS_DIM_HEAD];
    const uint32_t value_size = count(in, "attention.value_length", dims[PS_DIM_HEAD], MAX_WIDTH);
    PS_TRY(in->status);

    const char *path = in->gguf->path;
    if (shape->n_heads % shape->n_kv_heads)
        return ps_fail(in->err, PS_BAD_INPUT,
                       "%s has %u heads, which its %u KV heads do not divide", path, shape->n_heads,
                       shape->n_kv_heads);
    if (value_size != dims[PS_DIM_HEAD] || value_size > PS_MAX_HEAD_SIZE)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has heads of %u keys and %u values; penstock needs them equal and at "
                       "most %d",
                       path, dims[PS_DIM_HEAD], value_size, PS_MAX_HEAD_SIZE);
    if ((dims[PS_DIM_EMBD] | dims[PS_DIM_FF] | dims[PS_DIM_HEAD]) % PS_WIDTH_STEP)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has width %u, FFN width %u and head size %u; penstock needs multiples "
                       "of %d",
                       path, dims[PS_DIM_EMBD], dims[PS_DIM_FF], dims[PS_DIM_HEAD], PS_WIDTH_STEP);
    if (dims[PS_DIM_SHARED] % PS_WIDTH_STEP)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s has a shared expert of width %u; penstock needs a multiple of %d", path,
                       dims[PS_DIM_SHARED], PS_WIDTH_STEP);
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
    shape->dims[PS_DIM_VOCAB] = (uint32_t)table->dims[1];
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
    PS_TRY(read_layers(shape, &in));
    PS_TRY(read_sizes(shape, &in));
    PS_TRY(check_activation(shape, &in));
    if (!shape->arch->learned_positions)
        PS_TRY(read_rope(shape, &in));
    return read_longest_context(shape, &in);
}
