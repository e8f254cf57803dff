#include "tools/import/config.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/size.h"

enum {
    MAX_COUNT = 1 << 30,
    MAX_LAYERS = 1 << 12,
    MAX_HEAD_SIZE = 1 << 12,
    MAX_VOCAB = 1 << 20,
    MAX_EXPERTS = 1 << 11,
};

const char *const ps_import_scale_keys[PS_IMPORT_SCALES][2] = {
    {"attention_multiplier", "attention.scale"},
    {"embedding_multiplier", "embedding_scale"},
    {"residual_multiplier", "residual_scale"},
    {"logits_scaling", "logit_scale"},
};

typedef struct {
    const json_t *object;
    const char *path;
    ps_error *err;
} source;

/* The first of a setting's spellings that has a value; else its first spelling. */
static const char *spelling(const source *s, const char *const *keys)
{
    for (const char *const *key = keys; *key; key++)
        if (ps_json_get(s->object, *key))
            return *key;
    return keys[0];
}

static ps_status fail_setting(const source *s, const char *key, const char *wanted)
{
    return ps_fail(s->err, PS_BAD_INPUT, "%s in %s %s %s", key, s->path,
                   ps_json_get(s->object, key) ? "must be" : "is missing; it must be", wanted);
}

/* Here and in get_real, a fallback of 0 makes the setting required. */
static ps_status get_count(const source *s, const char *const *keys, uint64_t fallback,
                           uint32_t most, uint32_t *out)
{
    const char *key = spelling(s, keys);
    const json_t *value = ps_json_get(s->object, key);
    uint64_t count = fallback;
    if ((value && !ps_json_index(value, UINT64_MAX, &count)) || count == 0)
        return fail_setting(s, key, "a whole number above 0");
    if (count > most)
        return ps_fail(s->err, PS_UNSUPPORTED, "%s in %s is over the limit of %u", key, s->path,
                       most);
    *out = (uint32_t)count;
    return PS_OK;
}

static ps_status get_real(const source *s, const char *const *keys, double fallback, double *out)
{
    const char *key = spelling(s, keys);
    const json_t *value = ps_json_get(s->object, key);
    *out = value ? json_number_value(value) : fallback;
    return *out > 0 && *out <= FLT_MAX ? PS_OK : fail_setting(s, key, "a finite number above 0");
}

static ps_status fail_variant(const source *s, const char *key, const char *value)
{
    return ps_fail(s->err, PS_UNSUPPORTED, "%s sets %s to %s, a variant that penstock cannot run",
                   s->path, key, value);
}

/* Fills an empty string with the model types that can be imported, as "a, b and c". */
static void list_types(char *text, size_t size)
{
    const char *last = NULL;
    for (const ps_arch *arch = ps_archs; arch->name; arch++)
        for (const ps_hf_type *type = arch->hf.types; type->model_type; type++) {
            if (!type->class_name || type->is_alias)
                continue;
            const size_t used = strlen(text);
            if (last)
                snprintf(text + used, size - used, "%s%s", used ? ", " : "", last);
            last = type->model_type;
        }
    snprintf(text + strlen(text), size - strlen(text), " and %s", last);
}

static ps_status read_type(ps_import_config *config, const source *s)
{
    const char *type = ps_json_text(s->object, "model_type", NULL);
    const char *class_name =
        json_string_value(json_array_get(json_object_get(s->object, "architectures"), 0));
    char choice[512] = "one of ";
    char *known = choice + strlen(choice);
    list_types(known, sizeof choice - strlen(choice));
    if (!type && !class_name)
        return fail_setting(s, "model_type", choice);
    config->arch = ps_arch_find_hf(&config->type, type, class_name);
    const bool runs = config->arch && ps_arch_runs(config->arch);
    config->needs_gguf = runs && !config->type->class_name;
    if (config->needs_gguf)
        return ps_fail(s->err, PS_UNSUPPORTED,
                       "%s has the architecture %s, which penstock runs from a GGUF but cannot "
                       "import; name a GGUF of this model (such repositories usually end in -GGUF)",
                       s->path, type);
    if (!runs)
        return ps_fail(s->err, PS_UNSUPPORTED, "%s has the architecture %s; penstock imports %s",
                       s->path, type ? type : class_name, known);
    if (class_name && strstr(class_name, "For") && !strstr(class_name, "ForCausalLM"))
        return ps_fail(s->err, PS_UNSUPPORTED, "%s describes a %s, which does not generate text",
                       s->path, class_name);

    const json_t *quantised =
        ps_json_get(s->object, spelling(s, PS_NAMES("quantization_config", "quantization")));
    if (quantised)
        return ps_fail(s->err, PS_UNSUPPORTED,
                       "%s describes a quantised checkpoint (%s): use the original model, or a "
                       "GGUF of it",
                       s->path, ps_json_text(quantised, "quant_method", "method not named"));
    return PS_OK;
}

static ps_status read_switch(ps_import_config *config, const source *s, const ps_hf_switch *row)
{
    const json_t *value = ps_json_get(s->object, row->key);
    if (!value || row->traits & config->type->fixed_traits)
        return PS_OK;
    if (!json_is_boolean(value))
        return fail_setting(s, row->key, "true or false");
    const bool on = json_is_true(value);
    if (!row->traits && on != row->only)
        return fail_variant(s, row->key, on ? "true" : "false");
    config->traits = on ? config->traits | row->traits : config->traits & ~row->traits;
    return PS_OK;
}

static ps_status read_traits(ps_import_config *config, const source *s)
{
    static const ps_hf_switch tied = {"tie_word_embeddings", .traits = PS_HF_TIED};
    config->traits = config->type->traits;
    PS_TRY(read_switch(config, s, &tied));
    for (const ps_hf_switch *row = config->arch->hf.switches; row->key; row++)
        PS_TRY(read_switch(config, s, row));

    if (config->traits & PS_HF_KV_GROUPS) {
        uint32_t n_norms;
        PS_TRY(get_count(s, PS_NAMES("num_ln_in_parallel_attn"), 2, 2, &n_norms));
        if (n_norms == 2)
            config->traits |= PS_HF_TWO_NORMS;
    }

    /* GGUF has only the tanh form of GELU, which is within 0.0005 of the exact one. */
    const char *const *known = config->arch->activation == PS_GELU
                                   ? PS_NAMES("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
                                   : PS_NAMES("silu", "swish");
    const char *key = spelling(s, PS_NAMES("hidden_act", "activation_function", "activation"));
    const char *activation = ps_json_text(s->object, key, known[0]);
    return ps_name_matches(activation, known) ? PS_OK : fail_variant(s, key, activation);
}

static ps_status read_heads(ps_import_config *c, const source *s)
{
    PS_TRY(get_count(s, PS_KEYS_HEADS, 0, MAX_COUNT, &c->n_heads));
    PS_TRY(
        get_count(s, PS_NAMES("head_dim"), c->n_embd / c->n_heads, MAX_HEAD_SIZE, &c->head_size));
    if (c->traits & PS_HF_KV_GROUPS)
        PS_TRY(get_count(s, PS_NAMES("num_kv_heads", "n_head_kv"), c->n_heads, MAX_COUNT,
                         &c->n_kv_heads));
    else if (c->traits & PS_HF_MULTI_QUERY)
        c->n_kv_heads = 1;
    else
        PS_TRY(
            get_count(s, PS_NAMES("num_key_value_heads"), c->n_heads, MAX_COUNT, &c->n_kv_heads));
    if (c->n_heads % c->n_kv_heads != 0)
        return ps_fail(s->err, PS_BAD_INPUT, "%s has %u heads, which %u KV heads do not divide",
                       s->path, c->n_heads, c->n_kv_heads);
    return PS_OK;
}

static ps_status read_sizes(ps_import_config *c, const source *s)
{
    PS_TRY(get_count(s, PS_KEYS_LAYERS, 0, MAX_LAYERS, &c->n_layers));
    PS_TRY(get_count(s, PS_KEYS_EMBD, 0, MAX_COUNT, &c->n_embd));
    PS_TRY(get_count(s, PS_NAMES("intermediate_size", "ffn_hidden_size", "n_inner"),
                     c->arch->required[PS_FFN_GATE] ? 0 : 4 * (uint64_t)c->n_embd, MAX_COUNT,
                     &c->n_ff));
    PS_TRY(get_count(s, PS_NAMES("vocab_size"), 0, MAX_VOCAB, &c->n_vocab));
    PS_TRY(get_count(s, PS_NAMES("max_position_embeddings", "n_positions", "n_ctx"), 2048,
                     MAX_COUNT, &c->n_context));
    const double usual_eps = c->arch->layer_norm ? 1e-5 : 1e-6;
    PS_TRY(get_real(s, PS_NAMES("rms_norm_eps", "layer_norm_epsilon"),
                    c->type->eps > 0 ? c->type->eps : usual_eps, &c->eps));
    for (size_t i = 0; c->arch->has_scales && i < PS_IMPORT_SCALES; i++)
        PS_TRY(get_real(s, PS_NAMES(ps_import_scale_keys[i][0]), 1, &c->scales[i]));
    return read_heads(c, s);
}

static ps_status fail_dense_layers(const source *s, const char *key)
{
    return ps_fail(
        s->err, PS_UNSUPPORTED,
        "%s asks for layers without experts (%s); penstock imports only models that have "
        "experts in every layer",
        s->path, key);
}

static ps_status read_experts(ps_import_config *c, const source *s)
{
    const json_t *dense_layers = ps_json_get(s->object, "mlp_only_layers");
    if (dense_layers && !json_is_array(dense_layers))
        return fail_setting(s, "mlp_only_layers", "a list");
    if (json_array_size(dense_layers))
        return fail_dense_layers(s, "mlp_only_layers");
    uint32_t step;
    PS_TRY(get_count(s, PS_NAMES("decoder_sparse_step"), 1, MAX_COUNT, &step));
    if (step != 1)
        return fail_dense_layers(s, "decoder_sparse_step");

    PS_TRY(get_count(s, PS_KEYS_EXPERTS, 0, MAX_EXPERTS, &c->n_experts));
    PS_TRY(get_count(s, PS_KEYS_USED, 0, MAX_COUNT, &c->n_used));
    if (c->n_used > c->n_experts)
        return ps_fail(s->err, PS_BAD_INPUT,
                       "num_experts_per_tok in %s is %u, but a layer has only %u experts", s->path,
                       c->n_used, c->n_experts);
    c->n_ff_expert = c->n_ff;
    if (c->traits & PS_HF_EXPERT_WIDTH)
        PS_TRY(get_count(s, PS_NAMES("moe_intermediate_size"), 0, MAX_COUNT, &c->n_ff_expert));
    return PS_OK;
}

/* For a setting that GGUF cannot carry. */
static ps_status require_usual(const source *s, const char *key, double usual)
{
    const json_t *value = ps_json_get(s->object, key);
    const double number = json_is_true(value) ? 1 : json_number_value(value);
    return !value || fabs(number - usual) < 1e-4 ? PS_OK : fail_variant(s, key, "an unusual value");
}

static ps_status read_yarn(ps_import_config *config, const source *s)
{
    const ps_import_rope *rope = &config->rope;
    PS_TRY(require_usual(s, "beta_fast", 32));
    PS_TRY(require_usual(s, "beta_slow", 1));
    PS_TRY(require_usual(s, "truncate", 1));
    PS_TRY(require_usual(s, "mscale_all_dim", 0));
    PS_TRY(require_usual(s, "attention_factor", 1 + 0.1 * log(rope->factor)));
    /* Qwen's instructions add the scaling and leave max_position_embeddings as it was. */
    const double stretched = fmin(rope->original_context * rope->factor, MAX_COUNT);
    config->n_context = PS_MAX(config->n_context, (uint32_t)stretched);
    return PS_OK;
}

static ps_status read_llama3(ps_import_config *config, const source *s)
{
    if (config->arch->rope_style != PS_ROPE_PAIRS)
        return fail_variant(s, "rope_type", "llama3");
    PS_TRY(get_real(s, PS_NAMES("low_freq_factor"), 0, &config->rope.low_factor));
    PS_TRY(get_real(s, PS_NAMES("high_freq_factor"), 0, &config->rope.high_factor));
    return PS_OK;
}

static ps_status read_rope(ps_import_config *config, const source *top)
{
    const char *key = spelling(top, PS_NAMES("rope_scaling", "rope_parameters"));
    const source s = {ps_json_get(top->object, key), top->path, top->err};
    const source newer = {ps_json_get(top->object, "rope_parameters"), top->path, top->err};
    if (s.object && !json_is_object(s.object))
        return fail_setting(top, key, "an object");
    if (config->head_size % 2 != 0)
        return fail_setting(top, "head_dim", "even");
    PS_TRY(require_usual(top, "partial_rotary_factor", 1));
    PS_TRY(require_usual(&s, "partial_rotary_factor", 1));

    ps_import_rope *rope = &config->rope;
    const double own_base = config->type->rope_base;
    PS_TRY(get_real(top, PS_NAMES("rope_theta"), own_base > 0 ? own_base : 10000, &rope->base));
    PS_TRY(get_real(&newer, PS_NAMES("rope_theta"), rope->base, &rope->base));
    PS_TRY(get_real(&s, PS_NAMES("rope_theta"), rope->base, &rope->base));

    const char *type =
        ps_json_text(s.object, spelling(&s, PS_NAMES("rope_type", "type")), "default");
    /* Dynamic scaling acts only beyond max_position_embeddings. */
    if (ps_name_matches(type, PS_NAMES("default", "dynamic")))
        return PS_OK;
    if (!ps_name_matches(type, PS_NAMES("linear", "yarn", "llama3")))
        return fail_variant(&s, "rope_type", type);
    PS_TRY(get_real(&s, PS_NAMES("factor"), 0, &rope->factor));
    PS_TRY(get_count(&s, PS_NAMES("original_max_position_embeddings"), config->n_context, MAX_COUNT,
                     &rope->original_context));
    rope->is_yarn = strcmp(type, "yarn") == 0;
    rope->is_llama3 = strcmp(type, "llama3") == 0;
    if (rope->is_yarn)
        return read_yarn(config, &s);
    return rope->is_llama3 ? read_llama3(config, &s) : PS_OK;
}

ps_status ps_import_config_read(ps_import_config *config, const json_t *root, const char *path,
                                ps_error *err)
{
    *config = (ps_import_config){0};
    const source *s = &(source){root, path, err};
    PS_TRY(read_type(config, s));
    PS_TRY(read_traits(config, s));
    PS_TRY(read_sizes(config, s));
    if (config->type->moe)
        PS_TRY(read_experts(config, s));
    if (!config->arch->learned_positions)
        PS_TRY(read_rope(config, s));
    if (config->traits & PS_HF_WINDOW) {
        uint32_t window;
        PS_TRY(get_count(s, PS_NAMES("sliding_window"), config->n_context, MAX_COUNT, &window));
        config->has_short_window = window < config->n_context;
        config->n_context = PS_MIN(config->n_context, window);
    }
    return PS_OK;
}

ps_status ps_import_config_load(ps_import_config *config, const char *path, ps_error *err)
{
    json_t *root;
    PS_TRY(ps_json_load(&root, path, NULL, NULL, err));
    const ps_status status = ps_import_config_read(config, root, path, err);
    json_decref(root);
    return status;
}

/* Pairs that turn often within the original context are left alone, those that turn seldom are
 * slowed by the whole factor, and the frequencies of those between are blended. */
float ps_import_config_rope_divisor(const ps_import_config *config, uint32_t pair)
{
    const ps_import_rope *rope = &config->rope;
    const double frequency = pow(rope->base, -2.0 * pair / config->head_size);
    const double n_rotations = rope->original_context * frequency / (2 * M_PI);
    if (n_rotations >= rope->high_factor)
        return 1;
    if (n_rotations <= rope->low_factor)
        return (float)rope->factor;
    const double unscaled =
        (n_rotations - rope->low_factor) / (rope->high_factor - rope->low_factor);
    return (float)(1 / (unscaled + (1 - unscaled) / rope->factor));
}
