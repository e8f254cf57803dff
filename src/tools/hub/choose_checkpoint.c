/* The files of a safetensors checkpoint. */
#include "tools/hub/choose.h"

#include <stdlib.h>

#include "base/size.h"

#define WEIGHTS "model.safetensors"

bool ps_choose_has_checkpoint(const ps_listing *listing)
{
    return ps_listing_find(listing, PS_HUB_INDEX) || ps_listing_find(listing, WEIGHTS);
}

ps_status ps_choose_config(ps_choice *choice, const ps_listing *listing, const char *repo,
                           ps_error *err)
{
    *choice = (ps_choice){.files = choice->files};
    if (!ps_choose_has_checkpoint(listing))
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s has neither a GGUF model nor " WEIGHTS
                       "; look for a GGUF version among the quantizations on its page",
                       repo);
    return ps_choose_add(choice, listing, repo, PS_HUB_CONFIG, err);
}

ps_status ps_choose_metadata(ps_choice *choice, const ps_listing *listing, const char *repo,
                             ps_error *err)
{
    static const char *const extras[] = {
        "tokenizer.json",          "tokenizer.model",   "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json", "generation_config.json",
        "chat_template.jinja",     PS_HUB_INDEX,
    };
    PS_TRY(ps_choose_config(choice, listing, repo, err));
    if (!ps_listing_find(listing, "tokenizer.json") && !ps_listing_find(listing, "tokenizer.model"))
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s has no tokenizer.json or tokenizer.model; look for a GGUF version",
                       repo);
    /* A folder alone cannot tell what the repository has, but nearly all have this one. */
    if (listing->is_partial && !ps_listing_find(listing, "tokenizer_config.json"))
        return ps_fail(err, PS_BAD_INPUT, "%s lacks tokenizer_config.json", repo);
    for (size_t i = 0; i < PS_COUNT(extras); i++)
        if (ps_listing_find(listing, extras[i]))
            PS_TRY(ps_choose_add(choice, listing, repo, extras[i], err));
    return PS_OK;
}

ps_status ps_choose_indexed(ps_choice *choice, const ps_listing *listing, const char *repo,
                            const json_t *index, ps_error *err)
{
    *choice = (ps_choice){.files = choice->files};
    if (!ps_listing_find(listing, PS_HUB_INDEX))
        return ps_choose_add(choice, listing, repo, WEIGHTS, err);

    json_t *map = json_object_get(index, "weight_map");
    bool *is_chosen = calloc(listing->n_files, sizeof *is_chosen);
    ps_status status = is_chosen ? PS_OK : ps_fail_memory(err, "a list of files");
    bool is_valid = json_object_size(map) > 0;
    for (void *at = json_object_iter(map); at && is_valid && status == PS_OK;
         at = json_object_iter_next(map, at)) {
        const char *path = json_string_value(json_object_iter_value(at));
        is_valid = path && ps_hub_ends_with(path, ".safetensors");
        const ps_hub_file *file = is_valid ? ps_listing_find(listing, path) : NULL;
        if (is_valid && !(file && is_chosen[file - listing->files]))
            status = ps_choose_add(choice, listing, repo, path, err);
        if (file)
            is_chosen[file - listing->files] = true;
    }
    free(is_chosen);
    if (!is_valid)
        return ps_fail(err, PS_BAD_INPUT,
                       PS_HUB_INDEX " of %s does not map tensors to safetensors files; look for a "
                                    "GGUF version of the model",
                       repo);
    return status;
}
