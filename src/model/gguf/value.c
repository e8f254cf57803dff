/* Typed access to GGUF metadata. */
#include "model/gguf/header.h"

#include <float.h>
#include <math.h>

static const char *const kind_names[PS_GGUF_KINDS] = {
    [PS_GGUF_U8] = "u8",       [PS_GGUF_I8] = "i8",     [PS_GGUF_U16] = "u16",
    [PS_GGUF_I16] = "i16",     [PS_GGUF_U32] = "u32",   [PS_GGUF_I32] = "i32",
    [PS_GGUF_F32] = "f32",     [PS_GGUF_BOOL] = "bool", [PS_GGUF_STRING] = "string",
    [PS_GGUF_ARRAY] = "array", [PS_GGUF_U64] = "u64",   [PS_GGUF_I64] = "i64",
    [PS_GGUF_F64] = "f64",
};

#define MISWRITTEN "the file was written wrongly: download or convert the model again"

static ps_status refuse_kind(const ps_gguf *gguf, const ps_gguf_value *value, bool wants_array,
                             const char *wanted, ps_error *err)
{
    return ps_fail(err, PS_BAD_INPUT, "%s: key %s is of type %s%s, not %s%s; " MISWRITTEN,
                   gguf->path, value->key, value->is_array ? "array of " : "",
                   kind_names[value->kind], wants_array ? "array of " : "", wanted);
}

static bool is_number(ps_gguf_kind kind)
{
    return kind != PS_GGUF_BOOL && kind != PS_GGUF_STRING;
}

static bool is_integer(ps_gguf_kind kind)
{
    return is_number(kind) && kind != PS_GGUF_F32 && kind != PS_GGUF_F64;
}

double ps_gguf_number(const ps_gguf_value *value, size_t i)
{
    const void *elements = value->elements;
    switch (value->kind) {
    case PS_GGUF_U8:
    case PS_GGUF_BOOL:
        return ((const uint8_t *)elements)[i];
    case PS_GGUF_I8:
        return ((const int8_t *)elements)[i];
    case PS_GGUF_U16:
        return ((const uint16_t *)elements)[i];
    case PS_GGUF_I16:
        return ((const int16_t *)elements)[i];
    case PS_GGUF_U32:
        return ((const uint32_t *)elements)[i];
    case PS_GGUF_I32:
        return ((const int32_t *)elements)[i];
    case PS_GGUF_U64:
        return (double)((const uint64_t *)elements)[i];
    case PS_GGUF_I64:
        return (double)((const int64_t *)elements)[i];
    case PS_GGUF_F32:
        return ((const float *)elements)[i];
    default:
        return ((const double *)elements)[i];
    }
}

ps_status ps_gguf_get_u32(const ps_gguf *gguf, const char *key, uint32_t *out, ps_error *err)
{
    const ps_gguf_value *value = ps_gguf_find(gguf, key);
    if (!value)
        return PS_OK;
    if (!is_integer(value->kind) || value->count == 0)
        return refuse_kind(gguf, value, false, "integer", err);
    const double number = ps_gguf_number(value, 0);
    for (size_t i = 1; i < value->count; i++)
        if (ps_gguf_number(value, i) != number)
            return ps_fail(err, PS_UNSUPPORTED,
                           "%s: key %s differs from layer to layer (%.0f, %.0f); use a model "
                           "whose layers are all alike",
                           gguf->path, key, number, ps_gguf_number(value, i));
    if (number < 0 || number > UINT32_MAX)
        return ps_fail(err, PS_BAD_INPUT, "%s: key %s is %.0f, outside 0 to %u; " MISWRITTEN,
                       gguf->path, key, number, UINT32_MAX);
    *out = (uint32_t)number;
    return PS_OK;
}

ps_status ps_gguf_get_float(const ps_gguf *gguf, const char *key, float *out, ps_error *err)
{
    const ps_gguf_value *value = ps_gguf_find(gguf, key);
    if (!value)
        return PS_OK;
    if (!is_number(value->kind) || value->is_array)
        return refuse_kind(gguf, value, false, "number", err);
    const double number = ps_gguf_number(value, 0);
    if (isnan(number) || fabs(number) > FLT_MAX)
        return ps_fail(err, PS_BAD_INPUT, "%s: key %s is %g, not a finite f32; " MISWRITTEN,
                       gguf->path, key, number);
    *out = (float)number;
    return PS_OK;
}

static ps_status get_exactly(const ps_gguf *gguf, const char *key, ps_gguf_kind kind, bool is_array,
                             const ps_gguf_value **out, ps_error *err)
{
    const ps_gguf_value *value = ps_gguf_find(gguf, key);
    if (!value)
        return PS_OK;
    if (value->kind != kind || value->is_array != is_array)
        return refuse_kind(gguf, value, is_array, kind_names[kind], err);
    *out = value;
    return PS_OK;
}

ps_status ps_gguf_get_bool(const ps_gguf *gguf, const char *key, bool *out, ps_error *err)
{
    const ps_gguf_value *value = NULL;
    PS_TRY(get_exactly(gguf, key, PS_GGUF_BOOL, false, &value, err));
    if (value)
        *out = *(const bool *)value->elements;
    return PS_OK;
}

ps_status ps_gguf_get_string(const ps_gguf *gguf, const char *key, const char **out, ps_error *err)
{
    const ps_gguf_value *value = NULL;
    PS_TRY(get_exactly(gguf, key, PS_GGUF_STRING, false, &value, err));
    if (value)
        *out = ((const ps_gguf_string *)value->elements)->bytes;
    return PS_OK;
}

ps_status ps_gguf_get_array(const ps_gguf *gguf, const char *key, ps_gguf_kind kind,
                            const ps_gguf_value **out, ps_error *err)
{
    return get_exactly(gguf, key, kind, true, out, err);
}
