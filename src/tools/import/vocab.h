/* A checkpoint's tokenizer, in the terms that GGUF has for it. */
#pragma once

#include <jansson.h>

#include "base/monitor.h"

/* GGUF's values, which are SentencePiece's too. */
typedef enum {
    PS_IMPORT_NORMAL = 1,
    PS_IMPORT_UNKNOWN,
    PS_IMPORT_CONTROL,
    PS_IMPORT_USER_DEFINED,
    PS_IMPORT_UNUSED,
    PS_IMPORT_BYTE,
} ps_import_token_type;

typedef enum {
    PS_IMPORT_ENDS,   /* a generation */
    PS_IMPORT_LSTRIP, /* it takes the white space to its left */
    PS_IMPORT_RSTRIP,
    PS_IMPORT_SINGLE_WORD, /* it is text where it touches a word */
} ps_import_token_flag;

typedef struct {
    char *text; /* ends in a NUL, though it may hold others; NULL until the id is defined */
    uint32_t length;
    int32_t type;
    float score;
    uint8_t flags; /* a bit for each ps_import_token_flag */
} ps_import_token;

typedef enum {
    PS_IMPORT_BOS,
    PS_IMPORT_EOS,
    PS_IMPORT_UNK,
    PS_IMPORT_PAD,
    PS_IMPORT_EOT, /* this and the next: further tokens that end a generation */
    PS_IMPORT_EOM,
    PS_IMPORT_ROLES,
} ps_import_role;

typedef struct {
    ps_import_token *tokens; /* one for each row of the embedding */
    uint32_t n_tokens;
    uint32_t n_dropped; /* added tokens that have no row */
    const char *pre;    /* tokenizer.ggml.pre of byte-level BPE; NULL for SentencePiece */
    char *merges;       /* each is "left right" and a NUL */
    size_t merges_bytes, n_merges;
    int32_t roles[PS_IMPORT_ROLES]; /* ids, or -1 */
    bool add_bos, add_eos, add_space_prefix;
    bool normalises;                         /* to NFC */
    const char *prepend_scheme;              /* of a Metaspace step, or NULL */
    char *chat_template, *tool_use_template; /* or NULL */
} ps_import_vocab;

/* Fills a zeroed structure, which must be freed even after a failure. */
ps_status ps_import_vocab_load(ps_import_vocab *vocab, const char *folder, uint32_t n_tokens,
                               const ps_monitor *monitor, ps_error *err);
void ps_import_vocab_free(ps_import_vocab *vocab);

/* The rest is for the readers of each file. */

ps_status ps_import_vocab_init(ps_import_vocab *vocab, uint32_t n_tokens, ps_error *err);
/* Defines a token, or redefines it. Fails if the embedding has no such row. */
ps_status ps_import_vocab_set(ps_import_vocab *vocab, uint64_t id, const char *text, size_t length,
                              ps_import_token_type type, ps_error *err);
/* `added` is an entry of added_tokens or added_tokens_decoder, or a plain string. */
ps_status ps_import_vocab_add(ps_import_vocab *vocab, uint64_t id, const json_t *added,
                              ps_error *err);

/* tokenizer.json */
ps_status ps_import_vocab_read_json(ps_import_vocab *vocab, const char *path, ps_error *err);
/* Sets `pre`, or where spaces are added, from the steps in which tokenizer.json prepares text. */
ps_status ps_import_vocab_recognise(ps_import_vocab *vocab, const json_t *tokenizer,
                                    const char *path, ps_error *err);
/* tokenizer.model */
ps_status ps_import_vocab_read_proto(ps_import_vocab *vocab, const char *path, ps_error *err);
/* The smaller files: further added tokens, the tokens' roles and the chat template. */
ps_status ps_import_vocab_read_settings(ps_import_vocab *vocab, const char *folder, ps_error *err);
