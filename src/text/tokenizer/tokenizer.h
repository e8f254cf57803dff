/* Text to tokens and back, with the vocabulary in a GGUF header: SentencePiece or byte-level BPE.
 * A tokenizer never changes once created, so any number of threads may use it at once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/monitor.h"
#include "model/gguf/gguf.h"

typedef struct ps_tokenizer ps_tokenizer;

/* A growable list. Start with {0}. */
typedef struct {
    int32_t *ids;
    size_t count, capacity;
    /* Bytes of text that the vocabulary could not spell. As in llama.cpp, BPE leaves them out;
     * SentencePiece has its unknown token stand for them. */
    size_t n_lost_bytes;
} ps_tokens;

ps_status ps_tokens_append(ps_tokens *tokens, int32_t id, ps_error *err);
void ps_tokens_free(ps_tokens *tokens); /* leaves an empty list */

enum { PS_NO_TOKEN = -1 };

enum {
    PS_ADD_SPECIAL = 1,   /* BOS and EOS, if the model wants them; never a second BOS */
    PS_PARSE_SPECIAL = 2, /* spellings such as <|im_start|> become their control tokens */
};

enum { PS_MAX_TEXT_BYTES = 64 << 20 };

/* Borrows `gguf` for life. PS_UNSUPPORTED if the file has no vocabulary, or one of another kind. */
ps_status ps_tokenizer_create(ps_tokenizer **out, const ps_gguf *gguf, const ps_monitor *monitor,
                              ps_error *err);
void ps_tokenizer_destroy(ps_tokenizer *tokenizer);

/* Appends to `out`; nothing after a failure. The text may be any bytes. */
ps_status ps_tokenizer_encode(const ps_tokenizer *tokenizer, const char *text, size_t length,
                              unsigned flags, ps_tokens *out, ps_error *err);

/* Asked about each spelling of a control or user-defined token. One that it refuses stays text. */
typedef struct {
    bool (*allows)(const void *context, int32_t id, bool is_control, size_t at, size_t length);
    const void *context;
} ps_special_filter;

/* Likewise, for a rendered chat. It gets no EOS, and starts with one BOS if the model wants one or
 * the text starts with any. */
ps_status ps_tokenizer_encode_chat(const ps_tokenizer *tokenizer, const char *text, size_t length,
                                   const ps_special_filter *filter, ps_tokens *out, ps_error *err);

/* The bytes to print: not terminated, and perhaps part of a character. Empty for ids outside the
 * vocabulary, and for control tokens but a reply's markers and tags. They last as long as
 * the tokenizer. */
const char *ps_tokenizer_piece(const ps_tokenizer *tokenizer, int32_t id, size_t *length);

/* The token as the vocabulary spells it, such as "<s>"; "" for an id outside it. */
const char *ps_tokenizer_spelling(const ps_tokenizer *tokenizer, int32_t id);

/* Whether the token ends a generation: end of text, of turn or of message. */
bool ps_tokenizer_is_end(const ps_tokenizer *tokenizer, int32_t id);

/* Whether it is a control token that a model writes within its reply, such as [THINK]. */
bool ps_tokenizer_is_reply_tag(const ps_tokenizer *tokenizer, int32_t id);

/* PS_UNSUPPORTED, with the reason, unless ids mean the same to both, apart from padding, special
 * tokens, and up to 128 tokens that one of them adds. So either may have ids that the other lacks.
 */
ps_status ps_tokenizer_check_draft(const ps_tokenizer *target, const ps_tokenizer *draft,
                                   ps_error *err);

/* Whether tokens spell the NFC form of the text that was encoded. */
bool ps_tokenizer_normalises(const ps_tokenizer *tokenizer);

uint32_t ps_tokenizer_size(const ps_tokenizer *tokenizer);
int32_t ps_tokenizer_bos(const ps_tokenizer *tokenizer);         /* or PS_NO_TOKEN */
int32_t ps_tokenizer_eos(const ps_tokenizer *tokenizer);         /* or PS_NO_TOKEN */
size_t ps_tokenizer_memory_bytes(const ps_tokenizer *tokenizer); /* apart from the header's */
