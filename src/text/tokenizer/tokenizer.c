/* Loads a vocabulary from GGUF metadata, with llama.cpp's defaults for what a file leaves out. */
#include "text/tokenizer/vocabulary.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/keys.h"
#include "text/tokenizer/alphabet.h"

#define KEY(name) "tokenizer.ggml." name

/* GGUF's token types: 1 normal, 2 unknown, 3 control, 4 user-defined, 5 unused, 6 byte. */
static const uint8_t type_traits[] = {
    [1] = PS_TOKEN_TEXT,  [2] = PS_TOKEN_CONTROL, [3] = PS_TOKEN_CONTROL,
    [4] = PS_TOKEN_ADDED, [6] = PS_TOKEN_BYTE,
};

/* The byte that a spelling such as <0x0A> stands for, or -1. */
static int spelled_byte(const ps_gguf_string *spelling)
{
    const char *s = spelling->bytes;
    if (spelling->length != 6 || strncmp(s, "<0x", 3) != 0 || !isxdigit((uint8_t)s[3]) ||
        !isxdigit((uint8_t)s[4]) || s[5] != '>')
        return -1;
    return (int)strtol(s + 3, NULL, 16);
}

/* A number for each token; NULL if the file has none. */
static ps_status find_numbers(const ps_tokenizer *tokenizer, const ps_gguf *gguf, const char *key,
                              const ps_gguf_value **out, ps_error *err)
{
    const ps_gguf_value *value = ps_gguf_find(gguf, key);
    *out = value && value->count > 0 ? value : NULL;
    if (*out && (value->kind == PS_GGUF_STRING || value->count < tokenizer->size))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: %s does not hold a number for each of the %u tokens; download or "
                       "convert the model again",
                       gguf->path, key, tokenizer->size);
    return PS_OK;
}

static ps_status load_tokens(ps_tokenizer *tokenizer, const ps_gguf *gguf, ps_error *err)
{
    const ps_gguf_value *tokens = NULL, *types;
    PS_TRY(ps_gguf_get_array(gguf, KEY("tokens"), PS_GGUF_STRING, &tokens, err));
    if (!tokens || tokens->count == 0)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it has no " KEY("tokens") "; download or convert the model again",
                       gguf->path);
    tokenizer->size = (uint32_t)tokens->count;
    tokenizer->spellings = tokens->elements;
    PS_TRY(ps_string_index_init(&tokenizer->by_spelling, tokens->elements, tokens->count, err));

    PS_TRY(find_numbers(tokenizer, gguf, KEY("token_type"), &types, err));
    tokenizer->traits = calloc(tokens->count, sizeof *tokenizer->traits);
    if (!tokenizer->traits)
        return ps_fail_memory(err, "the vocabulary");
    for (uint32_t id = 0; id < tokenizer->size; id++) {
        const bool is_byte = !tokenizer->pre && spelled_byte(&tokenizer->spellings[id]) >= 0;
        const double type = types ? ps_gguf_number(types, id) : is_byte ? 6 : 1;
        if (type >= 0 && type < (double)sizeof type_traits)
            tokenizer->traits[id] = type_traits[(size_t)type];
    }
    return PS_OK;
}

static ps_status load_scores(ps_tokenizer *tokenizer, const ps_gguf *gguf, ps_error *err)
{
    const ps_gguf_value *scores;
    PS_TRY(find_numbers(tokenizer, gguf, KEY("scores"), &scores, err));
    tokenizer->scores = calloc(tokenizer->size, sizeof *tokenizer->scores);
    if (!tokenizer->scores)
        return ps_fail_memory(err, "the vocabulary");
    for (uint32_t id = 0; scores && id < tokenizer->size; id++)
        tokenizer->scores[id] = (float)ps_gguf_number(scores, id);
    return PS_OK;
}

static ps_status load_merges(ps_tokenizer *tokenizer, const ps_gguf *gguf, ps_error *err)
{
    const ps_gguf_value *merges = ps_gguf_find(gguf, KEY("merges"));
    if (merges && merges->count > 0) /* writers give an empty array any type */
        PS_TRY(ps_gguf_get_array(gguf, KEY("merges"), PS_GGUF_STRING, &merges, err));
    return ps_string_index_init(&tokenizer->merges, merges ? merges->elements : NULL,
                                merges ? merges->count : 0, err);
}

static void set_up_sentencepiece(ps_tokenizer *tokenizer)
{
    for (uint32_t id = 0; id < tokenizer->size; id++) {
        const ps_gguf_string *spelling = &tokenizer->spellings[id];
        for (size_t at = 1; at + PS_SPACE_MARK_BYTES <= spelling->length; at++)
            if (memcmp(spelling->bytes + at, PS_SPACE_MARK, PS_SPACE_MARK_BYTES) == 0)
                tokenizer->joins_space[(uint8_t)spelling->bytes[at - 1]] = true;
    }

    for (int byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        tokenizer->byte_tokens[byte] = ps_token_find(tokenizer, spelling, strlen(spelling));
    }
    tokenizer->adds_bos = true;
}

static ps_status load_prefix(ps_tokenizer *tokenizer, const ps_gguf *gguf, ps_error *err)
{
    static const char *const names[PS_PREFIX_LEGACY] = {
        [PS_PREFIX_NEVER] = "never", [PS_PREFIX_FIRST] = "first", [PS_PREFIX_ALWAYS] = "always"};
    const char *key = KEY("metaspace.prepend_scheme"), *name = NULL;
    PS_TRY(ps_gguf_get_string(gguf, key, &name, err));
    ps_prefix_scheme scheme = PS_PREFIX_NEVER;
    while (scheme < PS_PREFIX_LEGACY && !(name && strcmp(name, names[scheme]) == 0))
        scheme++;
    if (name && (scheme == PS_PREFIX_LEGACY || (!tokenizer->scores && scheme != PS_PREFIX_NEVER)))
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s has the key %s ('%.32s'), which penstock does not support with this "
                       "kind of vocabulary",
                       gguf->path, key, name);
    /* Files with merges have this key too, but there it does not describe tokenizer.json. */
    bool adds_space = tokenizer->scores;
    if (adds_space)
        PS_TRY(ps_gguf_get_bool(gguf, KEY("add_space_prefix"), &adds_space, err));
    tokenizer->prefix = adds_space ? scheme : PS_PREFIX_NEVER;
    return PS_OK;
}

static ps_status set_up_byte_level(ps_tokenizer *tokenizer, ps_error *err)
{
    tokenizer->adds_bos = tokenizer->pre->adds_bos;
    tokenizer->normalises = tokenizer->pre->normalises;
    return ps_splitter_create(&tokenizer->splitter, tokenizer->pre, err);
}

/* Returns the length written, which is at most the spelling's. */
static size_t write_piece(const ps_tokenizer *tokenizer, uint32_t id, char *out)
{
    const ps_gguf_string *spelling = &tokenizer->spellings[id];
    const uint16_t traits = tokenizer->traits[id];
    if ((traits & PS_TOKEN_CONTROL) && !(traits & PS_TOKEN_SHOWN))
        return 0;
    if (traits & (PS_TOKEN_ADDED | PS_TOKEN_SHOWN)) {
        memcpy(out, spelling->bytes, spelling->length);
        return spelling->length;
    }
    if ((traits & PS_TOKEN_BYTE) && spelled_byte(spelling) >= 0) {
        *out = (char)spelled_byte(spelling);
        return 1;
    }
    if (!(traits & (PS_TOKEN_TEXT | PS_TOKEN_BYTE)))
        return 0;
    return tokenizer->pre ? ps_unspell_bytes(out, spelling->bytes, spelling->length)
                          : ps_unspell_spaces(out, spelling->bytes, spelling->length);
}

static size_t spelling_bytes(const ps_tokenizer *tokenizer)
{
    size_t total = 0;
    for (uint32_t id = 0; id < tokenizer->size; id++)
        total += tokenizer->spellings[id].length;
    return total;
}

static ps_status write_pieces(ps_tokenizer *tokenizer, ps_error *err)
{
    uint32_t *starts = tokenizer->piece_starts = calloc(tokenizer->size + 1, sizeof *starts);
    tokenizer->pieces = malloc(spelling_bytes(tokenizer) + 1);
    if (!starts || !tokenizer->pieces)
        return ps_fail_memory(err, "the vocabulary");
    for (uint32_t id = 0; id < tokenizer->size; id++)
        starts[id + 1] =
            starts[id] + (uint32_t)write_piece(tokenizer, id, tokenizer->pieces + starts[id]);
    return PS_OK;
}

/* Leaves *pre NULL for SentencePiece. */
static ps_status choose_pre(const ps_pre **pre, const char *model, const ps_gguf *gguf,
                            const ps_monitor *monitor, ps_error *err)
{
    const char *name = "";
    if (strcmp(model, "llama") == 0 || strcmp(model, "gemma4") == 0)
        return PS_OK;
    if (strcmp(model, "none") == 0 || strcmp(model, "no_vocab") == 0)
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s: it has no vocabulary, so it cannot read or write text; use a GGUF "
                       "that includes the tokenizer",
                       gguf->path);
    if (strcmp(model, "gpt2") != 0)
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s: its tokenizer \"%.64s\" is not supported; use a model with "
                       "SentencePiece (\"llama\" or \"gemma4\") or byte-level BPE (\"gpt2\")",
                       gguf->path, model);

    PS_TRY(ps_gguf_get_string(gguf, KEY("pre"), &name, err));
    if (!*name)
        ps_monitor_notice(monitor, "the model names no pre-tokenizer, so the default one is used "
                                   "and output may be worse; a newer GGUF of it will name one");
    *pre = ps_pre_find(*name ? name : "default");
    if (!*pre)
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s: its pre-tokenizer \"%.64s\" is unknown, and another would give wrong "
                       "tokens; update penstock, or use another model",
                       gguf->path, name);
    return PS_OK;
}

static ps_status load(ps_tokenizer *tokenizer, const ps_gguf *gguf, const ps_monitor *monitor,
                      ps_error *err)
{
    const char *model = "none";
    PS_TRY(ps_gguf_get_string(gguf, KEY("model"), &model, err));
    PS_TRY(choose_pre(&tokenizer->pre, model, gguf, monitor, err));
    const bool is_gemma4 = strcmp(model, "gemma4") == 0;
    PS_TRY(ps_keys_check(gguf, NULL, err));
    PS_TRY(load_tokens(tokenizer, gguf, err));
    PS_TRY(tokenizer->pre || is_gemma4 ? load_merges(tokenizer, gguf, err)
                                       : load_scores(tokenizer, gguf, err));
    if (is_gemma4 && !ps_gguf_find(gguf, KEY("merges")))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it has no " KEY("merges") "; download or convert the model again",
                       gguf->path);
    if (tokenizer->pre)
        PS_TRY(set_up_byte_level(tokenizer, err));
    else
        set_up_sentencepiece(tokenizer);
    PS_TRY(load_prefix(tokenizer, gguf, err));
    PS_TRY(ps_gguf_get_bool(gguf, KEY("normalizer.nfc"), &tokenizer->normalises, err));
    PS_TRY(ps_special_load(tokenizer, gguf, monitor, err));
    PS_TRY(ps_gguf_get_bool(gguf, KEY("add_bos_token"), &tokenizer->adds_bos, err));
    PS_TRY(ps_gguf_get_bool(gguf, KEY("add_eos_token"), &tokenizer->adds_eos, err));
    tokenizer->adds_bos |= is_gemma4; /* the model needs it, though its first files say no */
    tokenizer->adds_bos &= tokenizer->bos != PS_NO_TOKEN;
    tokenizer->adds_eos &= tokenizer->eos != PS_NO_TOKEN;
    return write_pieces(tokenizer, err);
}

ps_status ps_tokenizer_create(ps_tokenizer **out, const ps_gguf *gguf, const ps_monitor *monitor,
                              ps_error *err)
{
    *out = NULL;
    ps_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return ps_fail_memory(err, "the tokenizer");
    const ps_status status = load(tokenizer, gguf, monitor, err);
    if (status == PS_OK)
        *out = tokenizer;
    else
        ps_tokenizer_destroy(tokenizer);
    return status;
}

void ps_tokenizer_destroy(ps_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    ps_string_index_free(&tokenizer->by_spelling);
    ps_string_index_free(&tokenizer->merges);
    ps_splitter_destroy(tokenizer->splitter);
    free(tokenizer->traits);
    free(tokenizer->piece_starts);
    free(tokenizer->pieces);
    free(tokenizer->groups);
    free(tokenizer->scores);
    free(tokenizer);
}

static bool has_token(const ps_tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && (uint32_t)id < tokenizer->size;
}

const char *ps_tokenizer_piece(const ps_tokenizer *tokenizer, int32_t id, size_t *length)
{
    *length = 0;
    if (!has_token(tokenizer, id))
        return "";
    *length = tokenizer->piece_starts[id + 1] - tokenizer->piece_starts[id];
    return tokenizer->pieces + tokenizer->piece_starts[id];
}

const char *ps_tokenizer_spelling(const ps_tokenizer *tokenizer, int32_t id)
{
    return has_token(tokenizer, id) ? tokenizer->spellings[id].bytes : "";
}

bool ps_tokenizer_is_end(const ps_tokenizer *tokenizer, int32_t id)
{
    return has_token(tokenizer, id) && (tokenizer->traits[id] & PS_TOKEN_END);
}

bool ps_tokenizer_is_reply_tag(const ps_tokenizer *tokenizer, int32_t id)
{
    return has_token(tokenizer, id) && (tokenizer->traits[id] & PS_TOKEN_REPLY_TAG);
}

bool ps_tokenizer_normalises(const ps_tokenizer *tokenizer)
{
    return tokenizer->normalises;
}

uint32_t ps_tokenizer_size(const ps_tokenizer *tokenizer)
{
    return tokenizer->size;
}

int32_t ps_tokenizer_bos(const ps_tokenizer *tokenizer)
{
    return tokenizer->bos;
}

int32_t ps_tokenizer_eos(const ps_tokenizer *tokenizer)
{
    return tokenizer->eos;
}

size_t ps_tokenizer_memory_bytes(const ps_tokenizer *tokenizer)
{
    const size_t size = tokenizer->size;
    const size_t n_slots = tokenizer->by_spelling.n_slots + tokenizer->merges.n_slots;
    return sizeof *tokenizer + n_slots * sizeof(uint32_t) +
           size * (sizeof *tokenizer->traits + sizeof(uint32_t)) + spelling_bytes(tokenizer) +
           tokenizer->n_groups * sizeof(ps_special_group) +
           (tokenizer->pre ? ps_splitter_memory_bytes(tokenizer->splitter) : 0) +
           (tokenizer->scores ? size * sizeof(float) : 0);
}
