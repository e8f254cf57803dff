/* Whether a draft can read a target's ids. Only the target reads and writes text, so merges, scores
 * and the way words are cut do not matter; and a rejected draft token costs time, never a wrong
 * token. */
#include "text/tokenizer/vocabulary.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

/* Fine-tunes add a few tokens, as Code Llama adds 16 to Llama 2's. With many more, the draft would
 * often meet a token that it has never seen. */
enum { MAX_EXTRA_TOKENS = 128 };

typedef enum {
    SPARE,    /* absent, padding, or a control token: no part of any text */
    ADDED,    /* text, but added after training */
    ORDINARY, /* text */
} token_use;

/* Older converters gave these the types of text. */
static const char *const spare_patterns[] = {"<|*|>", "\\[PAD*]", "<dummy*>", "<unused*>"};

static token_use use_of(const ps_tokenizer *tokenizer, uint32_t id)
{
    const uint16_t traits = id < tokenizer->size ? tokenizer->traits[id] : 0;
    if (traits & PS_TOKEN_CONTROL || !(traits & (PS_TOKEN_TEXT | PS_TOKEN_BYTE | PS_TOKEN_ADDED)))
        return SPARE;
    for (size_t i = 0; i < PS_COUNT(spare_patterns); i++)
        if (fnmatch(spare_patterns[i], tokenizer->spellings[id].bytes, 0) == 0)
            return SPARE;
    return traits & PS_TOKEN_ADDED ? ADDED : ORDINARY;
}

static bool are_spelled_alike(const ps_tokenizer *a, const ps_tokenizer *b, uint32_t id)
{
    return id < a->size && id < b->size && a->spellings[id].length == b->spellings[id].length &&
           memcmp(a->spellings[id].bytes, b->spellings[id].bytes, a->spellings[id].length) == 0;
}

typedef struct {
    char text[80];
} label;

static label quote(const ps_tokenizer *tokenizer, uint32_t id)
{
    label out = {"absent"};
    if (id < tokenizer->size)
        snprintf(out.text, sizeof out.text, "\"%.64s\"", tokenizer->spellings[id].bytes);
    return out;
}

static const char *family(const ps_tokenizer *tokenizer)
{
    return tokenizer->pre ? "byte-level BPE" : "SentencePiece";
}

#define WAY_OUT "use a draft of the model's own family, or make one by quantising"

ps_status ps_tokenizer_check_draft(const ps_tokenizer *target, const ps_tokenizer *draft,
                                   ps_error *err)
{
    if (!target->pre != !draft->pre)
        return ps_fail(err, PS_UNSUPPORTED,
                       "the draft's vocabulary is %s, and the model's is %s; " WAY_OUT,
                       family(draft), family(target));

    uint32_t first = 0, n_different = 0;
    bool conflicts = false;
    for (uint32_t id = 0; id < PS_MAX(target->size, draft->size); id++) {
        if (are_spelled_alike(target, draft, id))
            continue;
        const token_use in_target = use_of(target, id), in_draft = use_of(draft, id);
        if (in_target == SPARE && in_draft == SPARE)
            continue;
        if (n_different++ == 0)
            first = id;
        conflicts |= in_target == ORDINARY && in_draft == ORDINARY;
    }
    if (!conflicts && n_different <= MAX_EXTRA_TOKENS)
        return PS_OK;
    return ps_fail(err, PS_UNSUPPORTED,
                   "the draft's vocabulary differs from the model's in %u token%s: token %u is %s "
                   "in the draft and %s in the model; " WAY_OUT,
                   n_different, n_different == 1 ? "" : "s", first, quote(draft, first).text,
                   quote(target, first).text);
}
