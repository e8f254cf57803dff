#include "cli/sampling.h"

#include <float.h>
#include <math.h>

#include "base/size.h"
#include "cli/words.h"
#include "text/chain.h"

#define KEY(name) "general.sampling." name
#define OPTION(field) offsetof(ps_options, field)
#define PARAM(field) offsetof(ps_sampler_params, field)

static const struct {
    const char *key, *flag;
    size_t option, param;
    float least, most;
    uint32_t below_zero; /* what -1 means, if it is a count */
    bool is_count;
} keys[] = {
    {KEY("temp"), "--temp", OPTION(sampling.temperature), PARAM(temperature), 0, .most = FLT_MAX},
    {KEY("top_k"), "--top-k", OPTION(sampling.top_k), PARAM(top_k), -1, 0x1p31F, 0, true},
    {KEY("top_p"), "--top-p", OPTION(sampling.top_p), PARAM(top_p), 0, .most = 1},
    {KEY("min_p"), "--min-p", OPTION(sampling.min_p), PARAM(min_p), 0, .most = 1},
    {KEY("penalty_repeat"), "--repeat-penalty", OPTION(sampling.repeat_penalty),
     PARAM(repeat_penalty), FLT_MIN, .most = FLT_MAX},
    {KEY("penalty_last_n"), "--repeat-last-n", OPTION(repeat_last_n), PARAM(repeat_last_n), -1,
     PS_MAX_CONTEXT, PS_MAX_CONTEXT, true},
};

/* Samplers that are off at 0. Their other keys, such as mirostat_tau, then change nothing. */
static const struct {
    const char *key, *flag;
} lacking[] = {{KEY("mirostat"), "--mirostat"}, {KEY("xtc_probability"), "--xtc-probability"}};

static bool is_overruled(const ps_options *options, const char *flag)
{
    for (size_t i = 0; i < options->harmless.count; i++)
        if (ps_words_find(options->harmless.items[i], flag) >= 0)
            return true;
    return false;
}

static ps_status refuse_lacking(const ps_sampler_params *params, const ps_options *options,
                                const ps_gguf *gguf, ps_error *err)
{
    for (size_t i = 0; i < PS_COUNT(lacking); i++) {
        float value = 0;
        if (!is_overruled(options, lacking[i].flag))
            PS_TRY(ps_gguf_get_float(gguf, lacking[i].key, &value, err));
        if (value != 0)
            return ps_fail(err, PS_UNSUPPORTED,
                           "%s sets %s, a sampler that penstock lacks; give %s 0 to do without it",
                           gguf->path, lacking[i].key, lacking[i].flag);
    }
    const char *chain = "";
    if (!is_overruled(options, "--sampler-seq"))
        PS_TRY(ps_gguf_get_string(gguf, KEY("sequence"), &chain, err));
    if (*chain && !ps_sampler_follows(params, ps_sampler_chain_of_names(chain)))
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s sets " KEY("sequence") ", and the samplers' order is fixed; give "
                                                  "--sampler-seq " PS_SAMPLER_ORDER " to accept it",
                       gguf->path);
    return PS_OK;
}

ps_status ps_sampling_settle(ps_sampler_params *params, const ps_options *options,
                             const ps_gguf *gguf, ps_error *err)
{
    for (size_t i = 0; i < PS_COUNT(keys); i++) {
        if (ps_options_has(options, keys[i].option) || !ps_gguf_find(gguf, keys[i].key))
            continue;
        float value = NAN;
        PS_TRY(ps_gguf_get_float(gguf, keys[i].key, &value, err));
        if (!(value >= keys[i].least && value <= keys[i].most))
            return ps_fail(err, PS_BAD_INPUT,
                           "%s has %g for %s, which is out of range; give %s in its place",
                           gguf->path, value, keys[i].key, keys[i].flag);
        void *param = (char *)params + keys[i].param;
        if (keys[i].is_count)
            *(uint32_t *)param = value < 0 ? keys[i].below_zero : (uint32_t)value;
        else
            *(float *)param = value;
    }
    return refuse_lacking(params, options, gguf, err);
}

ps_status ps_sampling_fields(json_t **fields, const ps_options *options, const ps_gguf *gguf,
                             ps_error *err)
{
    ps_sampler_params s = options->sampling;
    s.repeat_last_n = (uint32_t)options->repeat_last_n;
    PS_TRY(ps_sampling_settle(&s, options, gguf, err));
    const bool has_window =
        ps_options_has(options, OPTION(repeat_last_n)) || ps_gguf_find(gguf, KEY("penalty_last_n"));
    /* Options that are given together share a window, as they do in `run`. */
    const ps_sampler_params *given = &options->sampling;
    const bool shares_window =
        (given->presence_penalty != 0 || given->frequency_penalty != 0) &&
        (given->repeat_penalty != 1 || ps_options_has(options, OPTION(repeat_last_n)));
    *fields = json_pack(
        "{sf sI sf sf sf sf so* so* so* so*}", "temperature", (double)s.temperature, "top_k",
        (json_int_t)s.top_k, "top_p", (double)s.top_p, "min_p", (double)s.min_p, "presence_penalty",
        (double)s.presence_penalty, "frequency_penalty", (double)s.frequency_penalty, "max_tokens",
        options->n_predict < 0 ? NULL : json_integer(options->n_predict), "repeat_penalty",
        s.repeat_penalty == 1 ? NULL : json_real(s.repeat_penalty), "repeat_last_n",
        has_window ? json_integer((int32_t)s.repeat_last_n) : NULL, "penalties_share_window",
        shares_window ? json_true() : NULL);
    return *fields ? PS_OK : ps_fail_memory(err, "the defaults");
}
