/* Pre-tokenizers cut text into words, which byte-level BPE then merges one at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { PS_MAX_STAGES = 6 };

typedef struct {
    const char *names; /* values of tokenizer.ggml.pre, with spaces between */
    /* Each cuts before and after its matches, within the words that the one before it left. */
    const char *patterns[PS_MAX_STAGES];
    bool whole_words; /* a word that is a token is taken without merging */
    /* These two hold unless the file says otherwise. */
    bool adds_bos;
    bool normalises; /* to NFC */
} ps_pre;

extern const ps_pre ps_pre_table[];
extern const size_t ps_pre_count;

/* NULL if unknown. */
const ps_pre *ps_pre_find(const char *name);

/* A pre-tokenizer, compiled. Any number of threads may use one at once. */
typedef struct ps_splitter ps_splitter;

ps_status ps_splitter_create(ps_splitter **out, const ps_pre *pre, ps_error *err);
void ps_splitter_destroy(ps_splitter *splitter);
size_t ps_splitter_memory_bytes(const ps_splitter *splitter);

/* cuts: [length + 1], set to 1 at both ends and between words, and to 0 elsewhere. A byte that is
 * not part of a UTF-8 character is a word by itself. */
ps_status ps_splitter_cut(const ps_splitter *splitter, const char *text, size_t length,
                          uint8_t *cuts, ps_error *err);

static inline size_t ps_next_cut(const uint8_t *cuts, size_t at)
{
    while (!cuts[++at])
        continue;
    return at;
}
