/* Text to tokens: special tokens are cut out, the rest is cut into words, and each is merged. */
#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/meter.h"
#include "base/size.h"
#include "base/utf8.h"
#include "text/tokenizer/alphabet.h"
#include "text/tokenizer/nfc.h"

typedef struct {
    const ps_tokenizer *tokenizer;
    uint8_t *marks; /* [length of the text] */
    uint8_t *cuts;  /* one longer */
    ps_merger merger;
    ps_tokens *out;
    ps_error *err;
} encoder;

ps_status ps_tokens_append(ps_tokens *tokens, int32_t id, ps_error *err)
{
    if (tokens->count == tokens->capacity) {
        const size_t capacity = PS_MAX(2 * tokens->capacity, 64);
        int32_t *ids = reallocarray(tokens->ids, capacity, sizeof *ids);
        if (!ids)
            return ps_fail_memory(err, "a list of tokens");
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->count++] = id;
    return PS_OK;
}

void ps_tokens_free(ps_tokens *tokens)
{
    free(tokens->ids);
    *tokens = (ps_tokens){0};
}

/* SentencePiece merges a text as a whole. Cutting it where no token could join the two sides gives
 * the same tokens, in a fraction of the time and memory. */
static void cut_before_spaces(const ps_tokenizer *tokenizer, const char *text, size_t length,
                              uint8_t *cuts)
{
    for (size_t at = 1; at < length; at++) {
        const uint8_t before =
            text[at - 1] == ' ' ? PS_SPACE_MARK[PS_SPACE_MARK_BYTES - 1] : text[at - 1];
        cuts[at] = text[at] == ' ' && !tokenizer->joins_space[before];
    }
    cuts[length] = 1;
}

static bool needs_prefix(ps_prefix_scheme scheme, bool is_first, const char *text, size_t length)
{
    const bool has_one = text[0] == ' ' || (length >= PS_SPACE_MARK_BYTES &&
                                            memcmp(text, PS_SPACE_MARK, PS_SPACE_MARK_BYTES) == 0);
    return scheme == PS_PREFIX_LEGACY ||
           (!has_one && (scheme == PS_PREFIX_ALWAYS || (scheme == PS_PREFIX_FIRST && is_first)));
}

/* cuts: [length + 1] */
static ps_status encode_words(encoder *e, bool is_first, const char *text, size_t length,
                              uint8_t *cuts)
{
    const ps_tokenizer *tokenizer = e->tokenizer;
    if (tokenizer->pre)
        PS_TRY(ps_splitter_cut(tokenizer->splitter, text, length, cuts, e->err));
    else
        cut_before_spaces(tokenizer, text, length, cuts);
    const bool adds_space = needs_prefix(tokenizer->prefix, is_first, text, length);
    for (size_t at = 0, end; at < length; at = end) {
        end = ps_next_cut(cuts, at);
        PS_TRY(ps_merger_encode(&e->merger, at == 0 && adds_space, text + at, end - at, e->out,
                                e->err));
    }
    return PS_OK;
}

static ps_status encode_plain(encoder *e, bool is_first, const char *text, size_t length)
{
    bool differs = false;
    const size_t n = e->tokenizer->normalises ? ps_nfc_write(NULL, text, length, &differs) : 0;
    if (!differs)
        return encode_words(e, is_first, text, length, e->cuts);
    const size_t bytes = 2 * n + 1; /* with its cuts */
    char *normal = ps_meter_take(bytes) ? malloc(bytes) : NULL;
    if (!normal)
        return ps_fail_memory(e->err, "tokenizing a text");
    ps_nfc_write(normal, text, length, &differs);
    const ps_status status = encode_words(e, is_first, normal, n, (uint8_t *)normal + n);
    free(normal);
    ps_meter_give(bytes);
    return status;
}

/* The bytes of the white space character that the text starts with, or 0. */
static size_t space_length(const char *text, size_t length)
{
    int32_t c;
    const size_t n = ps_utf8_read(text, length, &c);
    const bool is_space =
        n && ((c >= '\t' && c <= '\r') || c == 0x85 || utf8proc_category_string(c)[0] == 'Z');
    return is_space ? n : 0;
}

static size_t length_without_last_spaces(const char *text, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length;) {
        const size_t n = space_length(text + at, length - at);
        at += PS_MAX(n, 1);
        kept = n ? kept : at;
    }
    return kept;
}

/* The first offset from `at` on that has another mark. */
static size_t skip_marks(const encoder *e, size_t at, size_t length, ps_mark mark)
{
    while (at < length && e->marks[at] == mark)
        at++;
    return at;
}

/* Each turn takes a stretch of text, which may be empty, and the special token after it. */
static ps_status encode_marked(encoder *e, const char *text, size_t length)
{
    uint16_t traits = 0; /* of the last special token */
    for (size_t at = 0, end; at < length; at = end) {
        const size_t special = skip_marks(e, at, length, PS_MARK_TEXT);
        end = skip_marks(e, special + 1, length, PS_MARK_SPECIAL_REST);
        if (traits & PS_TOKEN_EATS_SPACES)
            for (size_t n; (n = space_length(text + at, special - at));)
                at += n;
        const int32_t id = special < length
                               ? ps_token_find(e->tokenizer, text + special, end - special)
                               : PS_NO_TOKEN;
        traits = id == PS_NO_TOKEN ? 0 : e->tokenizer->traits[id];
        size_t n_plain = special - at;
        if (traits & PS_TOKEN_EATS_SPACES_BEFORE)
            n_plain = length_without_last_spaces(text + at, n_plain);
        if (n_plain)
            PS_TRY(encode_plain(e, at == 0, text + at, n_plain));
        if (id != PS_NO_TOKEN)
            PS_TRY(ps_tokens_append(e->out, id, e->err));
    }
    return PS_OK;
}

/* A text that has its own BOS or EOS, as a chat template's often does, keeps just that one. */
static ps_status add_ends(const ps_tokenizer *tokenizer, ps_tokens *out, size_t first, bool is_chat,
                          ps_error *err)
{
    size_t n_bos = 0;
    while (is_chat && first + n_bos < out->count && out->ids[first + n_bos] == tokenizer->bos)
        n_bos++;
    if (n_bos > 1) {
        out->count -= n_bos - 1;
        memmove(out->ids + first, out->ids + first + n_bos - 1,
                (out->count - first) * sizeof *out->ids);
    }
    const size_t n = out->count - first;
    const bool has_bos = n > 0 && out->ids[first] == tokenizer->bos;
    const bool has_eos = n > 0 && out->ids[out->count - 1] == tokenizer->eos;
    if (tokenizer->adds_bos && !has_bos) {
        PS_TRY(ps_tokens_append(out, tokenizer->bos, err));
        memmove(out->ids + first + 1, out->ids + first, n * sizeof *out->ids);
        out->ids[first] = tokenizer->bos;
    }
    if (tokenizer->adds_eos && !has_eos && !is_chat)
        PS_TRY(ps_tokens_append(out, tokenizer->eos, err));
    return PS_OK;
}

enum { IS_CHAT = PS_PARSE_SPECIAL << 1 };

static ps_status encode(const ps_tokenizer *tokenizer, const char *text, size_t length,
                        unsigned flags, const ps_special_filter *filter, ps_tokens *out,
                        ps_error *err)
{
    if (length > PS_MAX_TEXT_BYTES)
        return ps_fail(err, PS_USAGE, "the text is %zu bytes, over the limit of %s; shorten it",
                       length, ps_size_format(PS_MAX_TEXT_BYTES).text);
    uint8_t *marks = calloc(2 * length + 1, 1);
    if (!marks)
        return ps_fail_memory(err, "tokenizing a text");
    encoder e = {
        tokenizer, marks, marks + length, {.tokenizer = tokenizer, .bars_control = flags & IS_CHAT},
        out,       err};
    const ps_tokens before = *out;

    ps_special_mark(tokenizer, text, length, flags & PS_PARSE_SPECIAL, filter, marks);
    ps_status status = encode_marked(&e, text, length);
    if (status == PS_OK && (flags & PS_ADD_SPECIAL))
        status = add_ends(tokenizer, out, before.count, flags & IS_CHAT, err);
    if (status != PS_OK) {
        out->count = before.count;
        out->n_lost_bytes = before.n_lost_bytes;
    }
    ps_merger_free(&e.merger);
    free(marks);
    return status;
}

ps_status ps_tokenizer_encode(const ps_tokenizer *tokenizer, const char *text, size_t length,
                              unsigned flags, ps_tokens *out, ps_error *err)
{
    return encode(tokenizer, text, length, flags, NULL, out, err);
}

ps_status ps_tokenizer_encode_chat(const ps_tokenizer *tokenizer, const char *text, size_t length,
                                   const ps_special_filter *filter, ps_tokens *out, ps_error *err)
{
    return encode(tokenizer, text, length, PS_ADD_SPECIAL | PS_PARSE_SPECIAL | IS_CHAT, filter, out,
                  err);
}
