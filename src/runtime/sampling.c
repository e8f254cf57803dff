#include "runtime/sampling.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "runtime/params.h"
#include "text/chain.h"

const penstock_request ps_request_defaults = {
    .size = sizeof(penstock_request),
    .max_tokens = -1,
    .temperature = NAN,
    .top_p = NAN,
    .min_p = NAN,
    .repeat_penalty = NAN,
    .top_k = PENSTOCK_DEFAULT,
    .repeat_last_n = PENSTOCK_DEFAULT,
    .seed = PS_UNSET,
};

#define KEY(name) "general.sampling." name
#define FIELD(name)                                                                                \
    "request." #name, offsetof(penstock_request, name), offsetof(ps_sampler_params, name)

typedef struct {
    const char *key, *name;
    size_t in_request, in_params;
    float least, most;   /* in a file */
    uint32_t below_zero; /* what -1 means there, if it is a count */
    bool is_count;
} setting;

static const setting settings[] = {
    {KEY("temp"), FIELD(temperature), 0, .most = FLT_MAX},
    {KEY("top_k"), FIELD(top_k), -1, 0x1p31F, 0, true},
    {KEY("top_p"), FIELD(top_p), 0, .most = 1},
    {KEY("min_p"), FIELD(min_p), 0, .most = 1},
    {KEY("penalty_repeat"), FIELD(repeat_penalty), FLT_MIN, .most = FLT_MAX},
    {KEY("penalty_last_n"), FIELD(repeat_last_n), -1, PS_MAX_CONTEXT, PS_MAX_CONTEXT, true},
};

static bool is_given(const penstock_request *request, const setting *s)
{
    const void *field = (const char *)request + s->in_request;
    return s->is_count ? *(const int32_t *)field != PENSTOCK_DEFAULT
                       : !isnan(*(const float *)field);
}

static void take_given(ps_sampler_params *params, const penstock_request *request)
{
    for (const setting *s = settings; s < settings + PS_COUNT(settings); s++)
        if (is_given(request, s))
            memcpy((char *)params + s->in_params, (const char *)request + s->in_request,
                   sizeof(float));
    params->presence_penalty = request->presence_penalty;
    params->frequency_penalty = request->frequency_penalty;
}

ps_status ps_sampling_check(const penstock_request *request, ps_error *err)
{
    ps_sampler_params params = ps_sampler_defaults;
    take_given(&params, request);
    if ((int32_t)params.top_k < 0 || (int32_t)params.repeat_last_n < -1)
        return ps_fail(err, PS_USAGE,
                       "request.top_k takes a count, and request.repeat_last_n a count or -1");
    params.repeat_last_n = 0; /* a sequence cuts it to its own length */
    return ps_sampler_check(&params, err);
}

/* For a sampler that is off at 0. Its other keys, such as mirostat_tau, then change nothing. */
static ps_status refuse_lacking(const ps_gguf *gguf, const char *key, const char *way_out,
                                ps_error *err)
{
    float value = 0;
    PS_TRY(ps_gguf_get_float(gguf, key, &value, err));
    if (value == 0)
        return PS_OK;
    return ps_fail(err, PS_UNSUPPORTED,
                   "%s sets %s, a sampler that penstock lacks; give %s to do without it",
                   gguf->path, key, way_out);
}

ps_status ps_sampling_settle(ps_sampler_params *params, const penstock_request *request,
                             const ps_gguf *gguf, ps_error *err)
{
    take_given(params, request);
    for (const setting *s = settings; s < settings + PS_COUNT(settings); s++) {
        if (is_given(request, s) || !ps_gguf_find(gguf, s->key))
            continue;
        float value = NAN;
        PS_TRY(ps_gguf_get_float(gguf, s->key, &value, err));
        if (!(value >= s->least && value <= s->most))
            return ps_fail(err, PS_BAD_INPUT,
                           "%s has %g for %s, which is out of range; give %s in its place",
                           gguf->path, value, s->key, s->name);
        void *param = (char *)params + s->in_params;
        if (s->is_count)
            *(uint32_t *)param = value < 0 ? s->below_zero : (uint32_t)value;
        else
            *(float *)param = value;
    }
    if (!request->no_mirostat)
        PS_TRY(refuse_lacking(gguf, KEY("mirostat"), "request.no_mirostat", err));
    if (!request->no_xtc)
        PS_TRY(refuse_lacking(gguf, KEY("xtc_probability"), "request.no_xtc", err));
    const char *chain = "";
    if (!request->any_sampler_order)
        PS_TRY(ps_gguf_get_string(gguf, KEY("sequence"), &chain, err));
    if (*chain && !ps_sampler_follows(params, ps_sampler_chain_of_names(chain)))
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s sets %s, and the samplers' order is fixed; give "
                       "request.any_sampler_order to accept it",
                       gguf->path, KEY("sequence"));
    return PS_OK;
}
