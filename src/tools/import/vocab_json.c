/* Reads tokenizer.json. */
#include <search.h>
#include <string.h>

#include "base/json.h"
#include "base/memstream.h"
#include "tools/import/vocab.h"

/* Below every merge's score. */
#define UNMERGED (-1e9F)

typedef struct {
    ps_import_vocab *vocab;
    FILE *merges; /* grows vocab->merges */
    const char *path;
} reader;

static ps_status fail_model(const char *path, ps_error *err)
{
    return ps_fail(err, PS_UNSUPPORTED,
                   "%s is not a BPE tokenizer with an id for each token; penstock imports "
                   "byte-level and SentencePiece BPE",
                   path);
}

static ps_status take_token(void *context, const json_t *key, const json_t *value, ps_error *err)
{
    const reader *r = context;
    uint64_t id;
    if (!key || !ps_json_index(value, UINT32_MAX, &id))
        return fail_model(r->path, err);
    return ps_import_vocab_set(r->vocab, id, json_string_value(key), json_string_length(key),
                               PS_IMPORT_NORMAL, err);
}

static ps_status take_merge(void *context, const json_t *key, const json_t *value, ps_error *err)
{
    (void)key;
    const reader *r = context;
    const char *whole = json_string_value(value);
    const char *left = json_string_value(json_array_get(value, 0));
    const char *right = json_string_value(json_array_get(value, 1));
    if (whole ? !strchr(whole, ' ') : !left || !right)
        return ps_fail(err, PS_BAD_INPUT, "merge %zu in %s is not a pair of tokens",
                       r->vocab->n_merges + 1, r->path);
    if (!whole && (strchr(left, ' ') || strchr(right, ' ')))
        return PS_OK; /* it never applies: both kinds of BPE respell spaces before they merge */
    r->vocab->n_merges++;
    const int written = whole ? fprintf(r->merges, "%s%c", whole, 0)
                              : fprintf(r->merges, "%s %s%c", left, right, 0);
    return written < 0 ? ps_fail_memory(err, "the merges") : PS_OK;
}

static void rank_merges(ps_import_vocab *vocab, struct hsearch_data *by_text)
{
    char *merge = vocab->merges;
    for (size_t rank = 0; rank < vocab->n_merges; rank++) {
        const size_t bytes = strlen(merge) + 1;
        char *space = strchr(merge, ' ');
        if (space) /* SentencePiece has no further use for the merge */
            memmove(space, space + 1, strlen(space));
        ENTRY *found;
        if (hsearch_r((ENTRY){merge, NULL}, FIND, &found, by_text)) {
            ps_import_token *token = found->data;
            if (token->score == UNMERGED)
                token->score = -(float)rank;
        }
        merge += bytes;
    }
}

/* SentencePiece joins the pair whose result scores highest, so each token gets the rank of the
 * first merge that makes it. Ids will not do: Llama's runs of spaces come early and merge last. */
static ps_status score_by_merges(ps_import_vocab *vocab, ps_error *err)
{
    struct hsearch_data by_text = {0};
    if (!hcreate_r(2 * (size_t)vocab->n_tokens, &by_text))
        return ps_fail_memory(err, "the vocabulary");
    for (uint32_t id = 0; id < vocab->n_tokens; id++) {
        ps_import_token *token = &vocab->tokens[id];
        if (!token->text)
            continue;
        token->score = UNMERGED;
        if (token->length == 6 && strncmp(token->text, "<0x", 3) == 0 &&
            strspn(token->text + 3, "0123456789ABCDEF") == 2 && token->text[5] == '>')
            token->type = PS_IMPORT_BYTE;
        ENTRY *entry;
        hsearch_r((ENTRY){token->text, token}, ENTER, &entry, &by_text); /* it has room */
    }
    rank_merges(vocab, &by_text);
    hdestroy_r(&by_text);
    return PS_OK;
}

/* The id that an item of a template stands for, or -1 if it is the text itself. */
static int32_t template_id(const ps_import_vocab *vocab, const json_t *step, const json_t *item)
{
    const char *name = ps_json_text(json_object_get(item, "SpecialToken"), "id", "");
    const json_t *token = json_object_get(json_object_get(step, "special_tokens"), name);
    uint64_t id;
    const json_t *first = json_array_get(json_object_get(token, "ids"), 0);
    return ps_json_index(first, vocab->n_tokens, &id) ? (int32_t)id : -1;
}

static void read_post_processor(ps_import_vocab *vocab, const json_t *step)
{
    const json_t *steps = json_object_get(step, "processors");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (json_object_get(json_array_get(steps, i), "single"))
            step = json_array_get(steps, i);
    const json_t *items = json_object_get(step, "single");
    vocab->roles[PS_IMPORT_BOS] = template_id(vocab, step, json_array_get(items, 0));
    vocab->roles[PS_IMPORT_EOS] =
        template_id(vocab, step, json_array_get(items, json_array_size(items) - 1));
    vocab->add_bos = vocab->roles[PS_IMPORT_BOS] >= 0;
    vocab->add_eos = vocab->roles[PS_IMPORT_EOS] >= 0;
}

static ps_status read_rest(ps_import_vocab *vocab, const json_t *root, const char *path,
                           ps_error *err)
{
    const json_t *model = json_object_get(root, "model");
    if (strcmp(ps_json_text(model, "type", "BPE"), "BPE") != 0 || vocab->n_merges == 0 ||
        *ps_json_text(model, "continuing_subword_prefix", "") ||
        *ps_json_text(model, "end_of_word_suffix", ""))
        return fail_model(path, err);
    PS_TRY(ps_import_vocab_recognise(vocab, root, path, err));
    if (!vocab->pre) {
        if (!json_is_true(json_object_get(model, "byte_fallback")))
            return ps_fail(err, PS_UNSUPPORTED,
                           "%s is SentencePiece without byte_fallback, which penstock cannot run",
                           path);
        PS_TRY(score_by_merges(vocab, err));
    }

    const json_t *added = json_object_get(root, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        uint64_t id;
        if (!ps_json_index(json_object_get(entry, "id"), UINT32_MAX, &id))
            return ps_fail(err, PS_BAD_INPUT, "added token %zu in %s has no id", i + 1, path);
        PS_TRY(ps_import_vocab_add(vocab, id, entry, err));
    }
    read_post_processor(vocab, json_object_get(root, "post_processor"));
    return PS_OK;
}

ps_status ps_import_vocab_read_json(ps_import_vocab *vocab, const char *path, ps_error *err)
{
    static const ps_json_sink in_model[] = {
        {"vocab", .take = take_token}, {"merges", .take = take_merge}, {0}};
    static const ps_json_sink sinks[] = {{"model", .inner = in_model}, {0}};

    reader r = {vocab, ps_memstream_open(&vocab->merges, &vocab->merges_bytes), path};
    if (!r.merges)
        return ps_fail_memory(err, "the merges");
    json_t *root;
    ps_status status = ps_json_load(&root, path, sinks, &r, err);
    if (fclose(r.merges) != 0 && status == PS_OK)
        status = ps_fail_memory(err, "the merges");
    if (status == PS_OK)
        status = read_rest(vocab, root, path, err);
    json_decref(root);
    return status;
}
