/* What the smaller files say of the vocabulary. */
#include <stdlib.h>
#include <string.h>

#include "base/infile.h"
#include "base/json.h"
#include "base/size.h"
#include "tools/import/vocab.h"

enum { TOKENIZER, SPECIAL, ADDED, GENERATION, MODEL, N_FILES };

static const char *const file_names[N_FILES] = {
    [TOKENIZER] = "tokenizer_config.json",
    [SPECIAL] = "special_tokens_map.json",
    [ADDED] = "added_tokens.json",
    [GENERATION] = "generation_config.json",
    [MODEL] = "config.json",
};

static const struct {
    const char *text_key, *id_key;
    const char *usual; /* in a SentencePiece vocabulary */
} roles[] = {
    [PS_IMPORT_BOS] = {"bos_token", "bos_token_id", "<s>"},
    [PS_IMPORT_EOS] = {"eos_token", "eos_token_id", "</s>"},
    [PS_IMPORT_UNK] = {"unk_token", "unk_token_id", "<unk>"},
    [PS_IMPORT_PAD] = {"pad_token", "pad_token_id", NULL},
};

static bool is_vacant(const ps_import_vocab *vocab, uint64_t id)
{
    return id < vocab->n_tokens && !vocab->tokens[id].text;
}

/* Added tokens that the main file lacks, as tokenizer.model always does. */
static ps_status read_added(ps_import_vocab *vocab, json_t *const *files, ps_error *err)
{
    json_t *by_id = json_object_get(files[TOKENIZER], "added_tokens_decoder");
    for (void *at = json_object_iter(by_id); at; at = json_object_iter_next(by_id, at)) {
        const uint64_t id = strtoull(json_object_iter_key(at), NULL, 10);
        if (is_vacant(vocab, id))
            PS_TRY(ps_import_vocab_add(vocab, id, json_object_iter_value(at), err));
    }
    json_t *by_text = files[ADDED];
    for (void *at = json_object_iter(by_text); at; at = json_object_iter_next(by_text, at)) {
        const char *text = json_object_iter_key(at);
        uint64_t id;
        if (ps_json_index(json_object_iter_value(at), UINT32_MAX, &id) && is_vacant(vocab, id))
            PS_TRY(ps_import_vocab_set(vocab, id, text, strlen(text), PS_IMPORT_USER_DEFINED, err));
    }
    return PS_OK;
}

static int32_t find_text(const ps_import_vocab *vocab, const char *text)
{
    for (uint32_t id = 0; text && id < vocab->n_tokens; id++)
        if (vocab->tokens[id].text && strcmp(vocab->tokens[id].text, text) == 0)
            return (int32_t)id;
    return -1;
}

/* `named` is a string, or an object with a content. */
static int32_t find_named(const ps_import_vocab *vocab, const json_t *named)
{
    return find_text(vocab, ps_json_text(named, "content", json_string_value(named)));
}

/* `ids` is a list, or one id. Configs often keep a default that is no token of theirs. */
static int32_t nth_id(const ps_import_vocab *vocab, const json_t *ids, size_t n)
{
    uint64_t id;
    const json_t *value = json_is_array(ids) ? json_array_get(ids, n) : ids;
    return ps_json_index(value, vocab->n_tokens, &id) ? (int32_t)id : -1;
}

static void read_role(ps_import_vocab *vocab, json_t *const *files, size_t role)
{
    int32_t *id = &vocab->roles[role];
    for (size_t file = TOKENIZER; *id < 0 && file <= SPECIAL; file++)
        *id = find_named(vocab, json_object_get(files[file], roles[role].text_key));
    /* transformers treats a token that is named here as special, even if it was never added. */
    if (*id >= 0 && role != PS_IMPORT_PAD)
        vocab->tokens[*id].type = PS_IMPORT_CONTROL;
    for (size_t file = GENERATION; *id < 0 && file <= MODEL; file++)
        *id = nth_id(vocab, json_object_get(files[file], roles[role].id_key), 0);
    if (*id < 0 && !vocab->pre)
        *id = find_text(vocab, roles[role].usual);
    if (*id >= 0 && !vocab->pre && role == PS_IMPORT_UNK)
        vocab->tokens[*id].type = PS_IMPORT_UNKNOWN;
}

/* A chat model lists several end tokens. llama.cpp has keys for three, and Ollama a list. */
static void read_ends(ps_import_vocab *vocab, json_t *const *files)
{
    const json_t *ids = ps_json_get(files[GENERATION], "eos_token_id");
    if (!ids)
        ids = ps_json_get(files[MODEL], "eos_token_id");
    int32_t *const eot = &vocab->roles[PS_IMPORT_EOT], *const eom = &vocab->roles[PS_IMPORT_EOM];
    for (size_t n = PS_MAX(json_array_size(ids), 1); n-- > 0;) {
        const int32_t id = nth_id(vocab, ids, n);
        if (id >= 0)
            vocab->tokens[id].flags |= 1 << PS_IMPORT_ENDS;
        if (id < 0 || id == vocab->roles[PS_IMPORT_EOS] || id == *eot || id == *eom)
            continue;
        if (*eom < 0)
            *(*eot < 0 ? eot : eom) = id;
    }
}

static void read_flag(bool *flag, const json_t *settings, const char *key)
{
    const json_t *value = json_object_get(settings, key);
    if (json_is_boolean(value))
        *flag = json_is_true(value);
}

/* `given` is the default template, or a list of named ones. */
static ps_status copy_template(char **out, const json_t *given, const char *name, ps_error *err)
{
    const char *text = strcmp(name, "default") == 0 ? json_string_value(given) : NULL;
    for (size_t i = 0; i < json_array_size(given); i++)
        if (strcmp(ps_json_text(json_array_get(given, i), "name", ""), name) == 0)
            text = ps_json_text(json_array_get(given, i), "template", NULL);
    if (text && !(*out = strdup(text)))
        return ps_fail_memory(err, "the chat template");
    return PS_OK;
}

static ps_status read_template(ps_import_vocab *vocab, const json_t *settings, const char *folder,
                               ps_error *err)
{
    size_t length;
    if (ps_infile_exists(folder, "chat_template.jinja"))
        return ps_infile_load_text(&vocab->chat_template, &length,
                                   ps_infile_join(folder, "chat_template.jinja").text, err);
    const json_t *given = json_object_get(settings, "chat_template");
    PS_TRY(copy_template(&vocab->chat_template, given, "default", err));
    return copy_template(&vocab->tool_use_template, given, "tool_use", err);
}

static ps_status read_files(ps_import_vocab *vocab, json_t **files, const char *folder,
                            ps_error *err)
{
    for (size_t i = 0; i < N_FILES; i++)
        PS_TRY(ps_json_load_optional(&files[i], folder, file_names[i], err));
    PS_TRY(read_added(vocab, files, err));
    for (size_t role = 0; role < PS_COUNT(roles); role++)
        read_role(vocab, files, role);
    read_ends(vocab, files);

    read_flag(&vocab->add_bos, files[TOKENIZER], "add_bos_token");
    read_flag(&vocab->add_eos, files[TOKENIZER], "add_eos_token");
    read_flag(&vocab->add_space_prefix, files[TOKENIZER], "add_prefix_space");
    vocab->add_bos &= vocab->roles[PS_IMPORT_BOS] >= 0;
    vocab->add_eos &= vocab->roles[PS_IMPORT_EOS] >= 0;
    return read_template(vocab, files[TOKENIZER], folder, err);
}

ps_status ps_import_vocab_read_settings(ps_import_vocab *vocab, const char *folder, ps_error *err)
{
    json_t *files[N_FILES] = {0};
    const ps_status status = read_files(vocab, files, folder, err);
    for (size_t i = 0; i < N_FILES; i++)
        json_decref(files[i]);
    return status;
}
