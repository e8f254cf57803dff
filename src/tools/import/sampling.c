#include "tools/import/sampling.h"

#include <math.h>

#include "base/json.h"

#define FILE_NAME "generation_config.json"

static const struct {
    const char *name, *key; /* transformers', and GGUF's */
    double least, most;
    bool is_whole;
} settings[PS_IMPORT_SETTINGS] = {
    {"temperature", "temp", 0, .most = 1e3},
    {"top_k", "top_k", -1, INT32_MAX, true}, /* -1 is vLLM's way of saying 0, for no limit */
    {"top_p", "top_p", 0, .most = 1},
    {"min_p", "min_p", 0, .most = 1},
    {"repetition_penalty", "penalty_repeat", 1e-3, .most = 1e3},
};

static ps_status read_settings(ps_import_sampling *sampling, const json_t *root, const char *folder,
                               ps_error *err)
{
    for (size_t i = 0; i < PS_IMPORT_SETTINGS; i++) {
        const json_t *given = ps_json_get(root, settings[i].name);
        if (!given)
            continue;
        const double value = json_number_value(given);
        if (!json_is_number(given) || value < settings[i].least || value > settings[i].most ||
            (settings[i].is_whole && value != floor(value)))
            return ps_fail(err, PS_BAD_INPUT,
                           "%s in %s/" FILE_NAME " must be a %snumber from %.10g to %.10g",
                           settings[i].name, folder, settings[i].is_whole ? "whole " : "",
                           settings[i].least, settings[i].most);
        sampling->items[sampling->count++] =
            (ps_import_setting){settings[i].key, fmax(value, 0), settings[i].is_whole};
    }
    return PS_OK;
}

ps_status ps_import_sampling_load(ps_import_sampling *sampling, const char *folder, ps_error *err)
{
    *sampling = (ps_import_sampling){0};
    json_t *root;
    PS_TRY(ps_json_load_optional(&root, folder, FILE_NAME, err));
    const ps_status status = read_settings(sampling, root, folder, err);
    json_decref(root);
    return status;
}
