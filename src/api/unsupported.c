/* Fields of OpenAI's API, llama.cpp's and vLLM's that change the result, and that penstock lacks.
 * Clients send many of them switched off, and that is harmless. */
#include <string.h>

#include "api/fields.h"
#include "base/size.h"

typedef struct {
    const char *name;
    const char *off; /* as JSON; so are null, "", [] and {} */
    const char *instead;
} field;

static const field in_completions[] = {
    {"messages", NULL, "prompt"},
    {"tools", NULL, NULL},
    {"max_completion_tokens", NULL, "max_tokens"},
    {"top_logprobs", "0", "logprobs"},
    {"add_special_tokens", "true", "a prompt of token ids"},
};

static const field in_chats[] = {
    {"prompt", NULL, "messages"},
    {"echo", "false", NULL},
    {"functions", NULL, "tools"},
    {"function_call", "\"none\"", "tools"},
    {"modalities", "[\"text\"]", NULL},
    {"audio", NULL, NULL},
    {"web_search_options", NULL, NULL},
    {"chat_template", NULL, "--chat-template-file"},
    {"documents", NULL, "chat_template_kwargs"},
    {"add_generation_prompt", "true", NULL},
    {"continue_final_message", "false", NULL},
};

static const field in_either[] = {
    {"suffix", NULL, NULL},
    {"best_of", "1", "n"},
    {"response_format", "{\"type\": \"text\"}", NULL},
    {"max_new_tokens", NULL, "max_tokens"},

    {"n_predict", NULL, "max_tokens"},
    {"n_probs", "0", "logprobs"},
    {"grammar", NULL, NULL},
    {"json_schema", NULL, NULL},
    {"lora", NULL, NULL},
    {"typical_p", "1", NULL},
    {"tfs_z", "1", NULL},
    {"top_a", "0", NULL},
    {"top_n_sigma", "-1", NULL},
    {"mirostat", "0", NULL},
    {"dynatemp_range", "0", NULL},
    {"dry_multiplier", "0", NULL},
    {"xtc_probability", "0", NULL},

    {"use_beam_search", "false", NULL},
    {"min_tokens", "0", NULL},
    {"stop_token_ids", NULL, "stop"},
    {"include_stop_str_in_output", "false", NULL},
    {"skip_special_tokens", "true", NULL},
    {"truncate_prompt_tokens", NULL, NULL},
    {"prompt_logprobs", NULL, "echo with logprobs"},
    {"prompt_embeds", NULL, NULL},
    {"allowed_token_ids", NULL, "logit_bias"},
    {"bad_words", NULL, "logit_bias"},
    {"logits_processors", NULL, NULL},
    {"structured_outputs", NULL, NULL},
    {"guided_json", NULL, NULL},
    {"guided_regex", NULL, NULL},
    {"guided_choice", NULL, NULL},
    {"guided_grammar", NULL, NULL},
};

static bool is_same(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b)
                                                  : json_equal(a, b);
}

static bool is_off(const json_t *value, const char *off_text)
{
    if (!json_is_number(value) && !json_is_boolean(value) &&
        json_string_length(value) + json_array_size(value) + json_object_size(value) == 0)
        return true;
    json_t *off = off_text ? json_loads(off_text, JSON_DECODE_ANY, NULL) : NULL;
    const bool is_equal = is_same(value, off);
    json_decref(off);
    return is_equal;
}

static ps_status check(const field *unsupported, size_t count, const json_t *body, ps_refusal *why)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = unsupported[i].name;
        const char *instead = unsupported[i].instead;
        const json_t *value = ps_field(body, name);
        if (is_off(value, unsupported[i].off) ||
            (strcmp(name, "best_of") == 0 && is_same(value, ps_field(body, "n"))))
            continue;
        return ps_refuse(why, name, "unsupported_parameter", "%s is not supported; %s%s", name,
                         instead ? "use " : "leave it out", instead ? instead : "");
    }
    return PS_OK;
}

ps_status ps_unsupported_check(const ps_request *request, const json_t *body, ps_refusal *why)
{
    PS_TRY(request->endpoint == PS_COMPLETIONS
               ? check(in_completions, PS_COUNT(in_completions), body, why)
               : check(in_chats, PS_COUNT(in_chats), body, why));
    return check(in_either, PS_COUNT(in_either), body, why);
}
