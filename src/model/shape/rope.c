/* The kinds of RoPE that a model has. */
#include <math.h>
#include <string.h>

#include "model/shape/reading.h"

static ps_status read_yarn(ps_rope_shape *rope, const ps_shape *shape, ps_keys *in)
{
    /* The converter writes either of two settings to this key. transformers' attention_factor is
     * the whole amplitude; vLLM's attn_factor multiplies the usual one, to lower it. */
    const float rise = 0.1F * logf(fmaxf(rope->stretch, 1));
    if (shape->arch->has_temperature || shape->arch->required[PS_LATENT_KV])
        rope->log_multiplier =
            ps_key_real_or_zero(in, "rope.scaling.yarn_log_multiplier", PS_MOST_SCALE);
    /* With latents the multiplier raises all of attention's scale, in place of the amplitude. */
    const bool is_in_scale = shape->arch->required[PS_LATENT_KV] && rope->log_multiplier > 0;
    const float usual = is_in_scale ? 1 : (1 + rise) / (1 + rope->log_multiplier * rise);
    const float given = ps_key_real(in, "rope.scaling.yarn_attn_factor", usual);
    rope->amplitude *= given < 1 ? given * usual : given;
    rope->original_context = ps_key_count(in, "rope.scaling.original_context_length",
                                          shape->trained_context, PS_MAX_CONTEXT);
    rope->beta_fast = ps_key_real(in, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = ps_key_real(in, "rope.scaling.yarn_beta_slow", 1);
    PS_TRY(in->status);
    bool rounds = !shape->arch->has_exact_yarn;
    PS_TRY(ps_gguf_get_bool(in->gguf, ps_key_name(in, "rope.scaling.yarn_truncate"), &rounds,
                            in->err));
    rope->is_exact = !rounds;
    return PS_OK;
}

static ps_status read_rope(ps_rope_shape *rope, const ps_shape *shape, const ps_layer *layer,
                           ps_keys *in)
{
    const float own_base = layer->window ? shape->arch->window_rope_base : 0;
    const char *scaling = own_base > 0 ? "none" : "linear";
    if (own_base == 0)
        PS_TRY(
            ps_gguf_get_string(in->gguf, ps_key_name(in, "rope.scaling.type"), &scaling, in->err));
    rope->is_yarn = strcmp(scaling, "yarn") == 0;
    const bool is_plain = strcmp(scaling, "none") == 0;
    if (!rope->is_yarn && !is_plain && strcmp(scaling, "linear") != 0)
        return ps_fail(in->err, PS_UNSUPPORTED,
                       "%s uses '%.32s' rope scaling; penstock supports linear and yarn",
                       in->gguf->path, scaling);

    rope->style = shape->arch->rope_style;
    const char *own = "rope.dimension_count_swa";
    const bool has_own = layer->window && ps_key_find(in, own);
    rope->n_pairs = ps_key_count(in, has_own ? own : "rope.dimension_count", layer->head_size,
                                 layer->head_size) /
                    2;
    if (shape->arch->lacks_global_rope && !layer->window)
        rope->n_pairs = 0;
    rope->is_divided = !(shape->arch->divides_global_rope && layer->window);
    rope->base = ps_key_real(in, "rope.freq_base", 10000);
    if (layer->window)
        rope->base = ps_key_real(in, "rope.freq_base_swa", own_base > 0 ? own_base : rope->base);
    rope->stretch =
        is_plain ? 1
                 : ps_key_real(in, "rope.scaling.factor", ps_key_real(in, "rope.scale_linear", 1));
    rope->amplitude = ps_key_real(in, "rope.scaling.attn_factor", 1);
    return rope->is_yarn ? read_yarn(rope, shape, in) : in->status;
}

/* Only layers with a window can differ from the others, so there are at most two. */
ps_status ps_shape_choose_rope(ps_shape *shape, ps_layer *layer, ps_keys *in)
{
    ps_rope_shape rope = {0};
    PS_TRY(read_rope(&rope, shape, layer, in));
    const ps_rope_shape *first = shape->ropes;
    layer->rope =
        first->base != 0 && (first->base != rope.base || first->n_pairs != rope.n_pairs ||
                             first->stretch != rope.stretch || first->amplitude != rope.amplitude ||
                             first->is_divided != rope.is_divided);
    shape->ropes[layer->rope] = rope;
    return PS_OK;
}
