/* Values of keys, checked for their ranges. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "model/shape/reading.h"

const char *ps_key_name(ps_keys *in, const char *suffix)
{
    snprintf(in->key, sizeof in->key, "%s.%s", in->arch, suffix);
    return in->key;
}

const ps_gguf_value *ps_key_find(ps_keys *in, const char *suffix)
{
    return ps_gguf_find(in->gguf, ps_key_name(in, suffix));
}

static void refuse_value(ps_keys *in, double value, double most)
{
    if (ps_gguf_find(in->gguf, in->key))
        in->status = ps_fail(in->err, PS_BAD_INPUT,
                             "%s gives %s as %.10g; it must be above 0 and at most %.10g",
                             in->gguf->path, in->key, value, most);
    else
        in->status = ps_fail(in->err, PS_BAD_INPUT, "%s lacks the key %s; convert the model again",
                             in->gguf->path, in->key);
}

uint32_t ps_key_count(ps_keys *in, const char *suffix, uint32_t fallback, uint32_t most)
{
    uint32_t value = fallback;
    if (in->status == PS_OK)
        in->status = ps_gguf_get_u32(in->gguf, ps_key_name(in, suffix), &value, in->err);
    if (in->status == PS_OK && (value == 0 || value > most))
        refuse_value(in, value, most);
    return in->status == PS_OK && value ? value : 1;
}

/* The key may hold an array, with an element for each layer. Those for draft layers are often
 * missing or 0, and the largest stands in. */
uint32_t ps_key_layer_count(ps_keys *in, const char *suffix, uint32_t fallback, uint32_t most)
{
    const ps_gguf_value *each = ps_key_find(in, suffix);
    if (in->status != PS_OK || !each || each->kind == PS_GGUF_STRING ||
        (each->count <= in->layer && !in->is_draft_layer) || each->count < 2)
        return ps_key_count(in, suffix, fallback, most);
    double value = in->layer < each->count ? ps_gguf_number(each, in->layer) : 0;
    const bool is_missing = in->is_draft_layer && value == 0;
    for (size_t i = 0; is_missing && i < each->count; i++)
        value = fmax(value, ps_gguf_number(each, i));
    if (!(value >= 1 && value <= most))
        refuse_value(in, value, most);
    return in->status == PS_OK ? (uint32_t)value : 1;
}

float ps_key_real(ps_keys *in, const char *suffix, float fallback)
{
    const float most = 1e12F;
    float value = fallback;
    if (in->status == PS_OK)
        in->status = ps_gguf_get_float(in->gguf, ps_key_name(in, suffix), &value, in->err);
    if (in->status == PS_OK && value == 0) /* converters write 0 for "not set" */
        value = fallback;
    if (in->status == PS_OK && !(value > 0 && value <= most))
        refuse_value(in, value, most);
    return in->status == PS_OK ? value : 1;
}

float ps_key_real_or_zero(ps_keys *in, const char *suffix, float most)
{
    const float value = ps_key_real(in, suffix, FLT_MIN);
    if (value > most)
        refuse_value(in, value, most);
    return value == FLT_MIN || value > most ? 0 : value;
}

/* The squares of such scales, and their quotients, stay far within a float's range. */
float ps_key_scale(ps_keys *in, const char *suffix, float fallback)
{
    const float value = ps_key_real(in, suffix, fallback);
    if (value < 1 / PS_MOST_SCALE || value > PS_MOST_SCALE)
        in->status = ps_fail(in->err, PS_BAD_INPUT, "%s gives %s as %g; it must be from %g to %g",
                             in->gguf->path, in->key, value, 1 / PS_MOST_SCALE, PS_MOST_SCALE);
    return value;
}
