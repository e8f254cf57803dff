/* Text to tokens: special tokens are cut out, the rest is cut into words, and each is merged. */
#include "tokenizer/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "tokenizer/alphabet.h"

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

static ps_status encode_plain(encoder *e, const char *text, size_t length)
{
    const ps_tokenizer *tokenizer = e->tokenizer;
    if (tokenizer->pre)
        PS_TRY(ps_splitter_cut(tokenizer->splitter, text, length, e->cuts, e->err));
    else
        cut_before_spaces(tokenizer, text, length, e->cuts);
    for (size_t at = 0, end; at < length; at = end) {
        end = ps_next_cut(e->cuts, at);
        PS_TRY(ps_merger_encode(&e->merger, at == 0 && tokenizer->adds_space, text + at, end - at,
                                e->out, e->err));
    }
    return PS_OK;
}

static bool is_ascii_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static ps_status encode_marked(encoder *e, const char *text, size_t length)
{
    const uint8_t *marks = e->marks;
    for (size_t at = 0, end; at < length; at = end) {
        const ps_mark rest = marks[at] == PS_MARK_TEXT ? PS_MARK_TEXT : PS_MARK_SPECIAL_REST;
        end = at + 1;
        while (end < length && marks[end] == rest)
            end++;
        if (rest == PS_MARK_TEXT) {
            PS_TRY(encode_plain(e, text + at, end - at));
            continue;
        }
        const int32_t id = ps_token_find(e->tokenizer, text + at, end - at);
        PS_TRY(ps_tokens_append(e->out, id, e->err));
        if (e->tokenizer->traits[id] & PS_TOKEN_EATS_SPACES)
            while (end < length && marks[end] == PS_MARK_TEXT && is_ascii_space(text[end]))
                end++;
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
