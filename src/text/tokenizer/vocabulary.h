/* What lies behind a ps_tokenizer. Only for this folder. */
#pragma once

#include "text/tokenizer/pre.h"
#include "text/tokenizer/string_index.h"
#include "text/tokenizer/tokenizer.h"

/* A token's traits. One with none prints nothing. */
enum {
    PS_TOKEN_TEXT = 1,         /* spelled in the vocabulary's alphabet */
    PS_TOKEN_BYTE = 2,         /* spelled <0xNN> */
    PS_TOKEN_ADDED = 4,        /* spelled as it prints, and always cut out of a text first */
    PS_TOKEN_CONTROL = 8,      /* prints nothing, and is cut out only on request; overrides those */
    PS_TOKEN_END = 16,         /* ends a generation */
    PS_TOKEN_EATS_SPACES = 32, /* the white space after it is dropped */
    PS_TOKEN_SHOWN = 64,       /* prints its spelling, though it is a control token */
    PS_TOKEN_EATS_SPACES_BEFORE = 128,
    PS_TOKEN_SINGLE_WORD = 256, /* it is not cut out where it touches a word */
    PS_TOKEN_REPLY_TAG = 512,   /* a control token around a reply's reasoning or calls */
};

/* The added and control tokens of one length. */
typedef struct {
    size_t length;
    uint8_t traits_by_first_byte[256];
} ps_special_group;

/* Where SentencePiece puts a space before a stretch of text. Special tokens end a stretch. */
typedef enum {
    PS_PREFIX_NEVER,
    PS_PREFIX_FIRST,  /* as the next, but only at the start of the whole text */
    PS_PREFIX_ALWAYS, /* unless the stretch starts with one */
    PS_PREFIX_LEGACY, /* even if it does */
} ps_prefix_scheme;

struct ps_tokenizer {
    uint32_t size;
    const ps_gguf_string *spellings; /* [size], in the header */
    ps_string_index by_spelling;
    uint16_t *traits;       /* [size] */
    uint32_t *piece_starts; /* [size + 1] */
    char *pieces;
    ps_special_group *groups; /* longest first */
    size_t n_groups;
    int32_t bos, eos, unknown;
    bool adds_bos, adds_eos;
    bool normalises; /* to NFC */

    /* Byte-level BPE; pre is NULL for SentencePiece. */
    const ps_pre *pre;
    ps_splitter *splitter;

    /* One of these ranks the pairs. Gemma 4 has SentencePiece's alphabet, and merges. */
    ps_string_index merges; /* "left right", the best first */
    float *scores;          /* [size]; or NULL */

    /* SentencePiece. */
    int32_t byte_tokens[256];
    bool joins_space[256]; /* some token has this byte right before a space */
    ps_prefix_scheme prefix;
};

static inline int32_t ps_token_find(const ps_tokenizer *tokenizer, const char *spelling,
                                    size_t length)
{
    return ps_string_index_find(&tokenizer->by_spelling, spelling, length);
}

/* Completes the traits that the file's token types gave, and sets the ids and groups. */
ps_status ps_special_load(ps_tokenizer *tokenizer, const ps_gguf *gguf, const ps_monitor *monitor,
                          ps_error *err);

typedef enum { PS_MARK_TEXT, PS_MARK_SPECIAL, PS_MARK_SPECIAL_REST } ps_mark;

/* marks: [length], all PS_MARK_TEXT at first. Marks the special tokens in the text that `filter`,
 * if there is one, allows. */
void ps_special_mark(const ps_tokenizer *tokenizer, const char *text, size_t length,
                     bool with_control, const ps_special_filter *filter, uint8_t *marks);

/* Space for merging words, reused from one to the next. Start with {.tokenizer = ...}. */
typedef struct {
    const ps_tokenizer *tokenizer;
    bool bars_control; /* merges that arrive at a control token are undone */
    void *memory;
    size_t capacity;
} ps_merger;

/* Appends the tokens of a stretch of text that no token reaches out of. */
ps_status ps_merger_encode(ps_merger *merger, bool after_space, const char *text, size_t length,
                           ps_tokens *out, ps_error *err);
void ps_merger_free(ps_merger *merger);
