#include "tools/import/vocab.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/infile.h"

ps_status ps_import_vocab_init(ps_import_vocab *vocab, uint32_t n_tokens, ps_error *err)
{
    if (!(vocab->tokens = calloc(n_tokens, sizeof *vocab->tokens)))
        return ps_fail_memory(err, "the vocabulary");
    vocab->n_tokens = n_tokens;
    for (size_t role = 0; role < PS_IMPORT_ROLES; role++)
        vocab->roles[role] = -1;
    return PS_OK;
}

void ps_import_vocab_free(ps_import_vocab *vocab)
{
    for (uint32_t id = 0; id < vocab->n_tokens; id++)
        free(vocab->tokens[id].text);
    free(vocab->tokens);
    free(vocab->merges);
    free(vocab->chat_template);
    free(vocab->tool_use_template);
    *vocab = (ps_import_vocab){0};
}

ps_status ps_import_vocab_set(ps_import_vocab *vocab, uint64_t id, const char *text, size_t length,
                              ps_import_token_type type, ps_error *err)
{
    if (id >= vocab->n_tokens)
        return ps_fail(err, PS_BAD_INPUT,
                       "the tokenizer has the id %" PRIu64 ", but the embedding has %u rows: are "
                       "they of one model?",
                       id, vocab->n_tokens);
    char *copy = calloc(length + 1, 1);
    if (!copy)
        return ps_fail_memory(err, "the vocabulary");
    ps_import_token *token = &vocab->tokens[id];
    free(token->text);
    *token = (ps_import_token){memcpy(copy, text, length), (uint32_t)length, type, token->score,
                               token->flags};
    return PS_OK;
}

ps_status ps_import_vocab_add(ps_import_vocab *vocab, uint64_t id, const json_t *added,
                              ps_error *err)
{
    const json_t *content = json_is_string(added) ? added : json_object_get(added, "content");
    if (!json_is_string(content))
        return ps_fail(err, PS_BAD_INPUT, "the tokenizer's added token %" PRIu64 " has no content",
                       id);
    if (id >= vocab->n_tokens) { /* often a padding token that was added for training */
        vocab->n_dropped++;
        return PS_OK;
    }
    const bool special = json_is_true(json_object_get(added, "special"));
    PS_TRY(ps_import_vocab_set(vocab, id, json_string_value(content), json_string_length(content),
                               special ? PS_IMPORT_CONTROL : PS_IMPORT_USER_DEFINED, err));
    vocab->tokens[id].flags = json_is_true(json_object_get(added, "lstrip")) << PS_IMPORT_LSTRIP |
                              json_is_true(json_object_get(added, "rstrip")) << PS_IMPORT_RSTRIP |
                              json_is_true(json_object_get(added, "single_word"))
                                  << PS_IMPORT_SINGLE_WORD;
    return PS_OK;
}

/* tokenizer.json defines the tokens, but only tokenizer.model has their scores. One that was left
 * behind when the vocabulary was extended is passed over. */
static ps_status borrow_scores(ps_import_vocab *vocab, const char *path, ps_error *err)
{
    ps_import_vocab scored = {0};
    ps_status status = ps_import_vocab_init(&scored, vocab->n_tokens, err);
    if (status == PS_OK)
        status = ps_import_vocab_read_proto(&scored, path, err);
    bool same = status == PS_OK;
    for (uint32_t id = 0; same && id < vocab->n_tokens; id++)
        if (vocab->tokens[id].type == PS_IMPORT_NORMAL)
            same =
                scored.tokens[id].text && !strcmp(scored.tokens[id].text, vocab->tokens[id].text);
    for (uint32_t id = 0; same && id < vocab->n_tokens; id++)
        vocab->tokens[id].score = scored.tokens[id].score;
    ps_import_vocab_free(&scored);
    return status;
}

static ps_status read_tokens(ps_import_vocab *vocab, const char *folder, ps_error *err)
{
    const bool has_proto = ps_infile_exists(folder, "tokenizer.model");
    const ps_infile_path proto = ps_infile_join(folder, "tokenizer.model");
    if (ps_infile_exists(folder, "tokenizer.json")) {
        PS_TRY(
            ps_import_vocab_read_json(vocab, ps_infile_join(folder, "tokenizer.json").text, err));
        return has_proto && !vocab->pre ? borrow_scores(vocab, proto.text, err) : PS_OK;
    }
    if (has_proto)
        return ps_import_vocab_read_proto(vocab, proto.text, err);
    return ps_fail(err, PS_BAD_INPUT,
                   "%s has neither tokenizer.json nor tokenizer.model: copy the base model's, or "
                   "write one with AutoTokenizer's save_pretrained",
                   folder);
}

/* Gemma lists its runs of spaces as added tokens. Those would be looked for, and printed, with
 * their marks; it is by merging that a text's spaces reach them. */
static void merge_space_runs(ps_import_vocab *vocab)
{
    for (ps_import_token *token = vocab->tokens; token < vocab->tokens + vocab->n_tokens; token++)
        if (token->type == PS_IMPORT_USER_DEFINED && strspn(token->text, "▁") == token->length)
            token->type = PS_IMPORT_NORMAL;
}

ps_status ps_import_vocab_load(ps_import_vocab *vocab, const char *folder, uint32_t n_tokens,
                               const ps_monitor *monitor, ps_error *err)
{
    PS_TRY(ps_import_vocab_init(vocab, n_tokens, err));
    PS_TRY(read_tokens(vocab, folder, err));
    if (vocab->n_dropped)
        ps_monitor_notice(monitor, "added tokens left out, for want of a row in the embedding: %u",
                          vocab->n_dropped);
    PS_TRY(ps_import_vocab_read_settings(vocab, folder, err));
    if (!vocab->pre)
        merge_space_runs(vocab);

    /* Embeddings are often padded to a round size. */
    for (uint32_t id = 0; id < n_tokens; id++) {
        if (vocab->tokens[id].text)
            continue;
        char text[32];
        const int length = snprintf(text, sizeof text, "[PAD%u]", id);
        PS_TRY(ps_import_vocab_set(vocab, id, text, (size_t)length, PS_IMPORT_UNUSED, err));
    }
    return PS_OK;
}
