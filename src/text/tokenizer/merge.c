/* Turns one word into tokens. It starts as single characters, and the best pair of neighbours is
 * joined until none can be. Vocabularies differ in what makes a pair good: its rank
 * among the merges, or the score of the token that it makes. */
#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/meter.h"
#include "base/size.h"
#include "base/utf8.h"
#include "text/tokenizer/alphabet.h"

/* Held at the offset where it starts in the spelling. */
typedef struct {
    uint32_t length; /* 0 once it has been joined to the one before */
    uint32_t previous;
} symbol;

typedef struct {
    float cost; /* exact for any rank */
    uint32_t start, length;
} pair;

typedef struct {
    const ps_tokenizer *tokenizer;
    char *spelling; /* [length] */
    uint32_t length;
    symbol *symbols; /* [length] */
    pair *heap;      /* room for two a character: a join takes one pair and offers two */
    size_t n_pairs;
    char *key; /* [length + 1] */
} word;

static bool is_better(pair a, pair b)
{
    return a.cost < b.cost || (a.cost == b.cost && a.start < b.start);
}

static void push(word *w, pair added)
{
    size_t at = w->n_pairs++;
    for (; at > 0 && is_better(added, w->heap[(at - 1) / 2]); at = (at - 1) / 2)
        w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = added;
}

static pair pop(word *w)
{
    const pair best = w->heap[0], last = w->heap[--w->n_pairs];
    size_t at = 0;
    for (size_t child = 1; child < w->n_pairs; at = child, child = 2 * at + 1) {
        child += child + 1 < w->n_pairs && is_better(w->heap[child + 1], w->heap[child]);
        if (!is_better(w->heap[child], last))
            break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return best;
}

/* Offers the symbol at `start` and the one after it. */
static void offer(word *w, uint32_t start)
{
    const ps_tokenizer *tokenizer = w->tokenizer;
    const uint32_t left = w->symbols[start].length;
    if (start + left == w->length)
        return;
    const uint32_t length = left + w->symbols[start + left].length;
    const char *spelling = w->spelling + start;
    if (!tokenizer->scores) {
        memcpy(w->key, spelling, left);
        w->key[left] = ' ';
        memcpy(w->key + left + 1, spelling + left, length - left);
        const int32_t rank = ps_string_index_find(&tokenizer->merges, w->key, length + 1);
        if (rank >= 0)
            push(w, (pair){(float)rank, start, length});
    } else {
        const int32_t id = ps_token_find(tokenizer, spelling, length);
        if (id != PS_NO_TOKEN)
            push(w, (pair){-tokenizer->scores[id], start, length});
    }
}

static void split_into_characters(word *w)
{
    for (uint32_t at = 0, previous = 0; at < w->length;) {
        const size_t n = ps_utf8_read(w->spelling + at, w->length - at, &(int32_t){0});
        w->symbols[at] = (symbol){(uint32_t)PS_MAX(n, 1), previous};
        if (at > 0)
            offer(w, previous);
        previous = at;
        at += w->symbols[at].length;
    }
}

static void join_pairs(word *w)
{
    while (w->n_pairs > 0) {
        const pair best = pop(w);
        symbol *left = &w->symbols[best.start];
        /* Symbols only grow, so a pair that has changed since it was offered has another length. */
        if (left->length == 0 || left->length >= best.length)
            continue;
        symbol *right = left + left->length;
        if (left->length + right->length != best.length)
            continue;
        left->length = best.length;
        right->length = 0;
        if (best.start + best.length < w->length)
            left[best.length].previous = best.start;
        if (best.start > 0)
            offer(w, left->previous);
        offer(w, best.start);
    }
}

/* For a symbol that is no token: one character, unless a merge makes what the vocabulary lacks. */
static ps_status append_characters(const ps_tokenizer *tokenizer, const char *spelling,
                                   size_t length, ps_tokens *out, ps_error *err)
{
    for (size_t at = 0, n; at < length; at += n) {
        n = ps_utf8_read(spelling + at, length - at, &(int32_t){0});
        const int32_t id = ps_token_find(tokenizer, spelling + at, n);
        if (id == PS_NO_TOKEN)
            out->n_lost_bytes++;
        else
            PS_TRY(ps_tokens_append(out, id, err));
    }
    return PS_OK;
}

/* For a character that is no token, or a symbol that may not be one. */
static ps_status append_bytes(const ps_tokenizer *tokenizer, const char *bytes, size_t length,
                              ps_tokens *out, ps_error *err)
{
    for (size_t i = 0; i < length; i++)
        if (tokenizer->byte_tokens[(uint8_t)bytes[i]] == PS_NO_TOKEN) {
            out->n_lost_bytes += length;
            return ps_tokens_append(out, tokenizer->unknown, err);
        }
    for (size_t i = 0; i < length; i++)
        PS_TRY(ps_tokens_append(out, tokenizer->byte_tokens[(uint8_t)bytes[i]], err));
    return PS_OK;
}

static int32_t find_merged(const ps_merger *merger, const char *spelling, size_t length)
{
    const int32_t id = ps_token_find(merger->tokenizer, spelling, length);
    const bool is_control = id != PS_NO_TOKEN && (merger->tokenizer->traits[id] & PS_TOKEN_CONTROL);
    return is_control && merger->bars_control ? PS_NO_TOKEN : id;
}

static ps_status append_symbols(const ps_merger *merger, const word *w, ps_tokens *out,
                                ps_error *err)
{
    const ps_tokenizer *tokenizer = w->tokenizer;
    for (uint32_t at = 0; at < w->length; at += w->symbols[at].length) {
        const char *spelling = w->spelling + at;
        const size_t length = w->symbols[at].length;
        const int32_t id = find_merged(merger, spelling, length);
        if (id != PS_NO_TOKEN)
            PS_TRY(ps_tokens_append(out, id, err));
        else if (tokenizer->pre)
            PS_TRY(append_characters(tokenizer, spelling, length, out, err));
        else
            PS_TRY(append_bytes(tokenizer, spelling, length, out, err));
    }
    return PS_OK;
}

/* Makes room for a word of `n_bytes`: no more characters than that, and a longer spelling. */
static ps_status lay_out(ps_merger *merger, word *w, size_t n_bytes, ps_error *err)
{
    const size_t spelled = n_bytes * PS_SPACE_MARK_BYTES;
    const size_t needed = 2 * n_bytes * sizeof(pair) + spelled * (sizeof(symbol) + 2) + 1;
    if (!merger->memory || needed > merger->capacity) {
        if (!ps_meter_take(needed - PS_MIN(merger->capacity, needed)))
            return ps_fail_memory(err, "tokenizing a word");
        free(merger->memory);
        merger->capacity = needed;
        merger->memory = malloc(needed);
        if (!merger->memory)
            return ps_fail_memory(err, "tokenizing a word");
    }
    *w = (word){.tokenizer = merger->tokenizer, .heap = merger->memory};
    w->symbols = (symbol *)(w->heap + 2 * n_bytes);
    w->spelling = (char *)(w->symbols + spelled);
    w->key = w->spelling + spelled;
    return PS_OK;
}

ps_status ps_merger_encode(ps_merger *merger, bool after_space, const char *text, size_t length,
                           ps_tokens *out, ps_error *err)
{
    const ps_pre *pre = merger->tokenizer->pre;
    size_t (*spell)(char *, const char *, size_t) = pre ? ps_spell_bytes : ps_spell_spaces;
    word w;
    PS_TRY(lay_out(merger, &w, after_space + length, err));
    const size_t prefix = spell(w.spelling, " ", after_space);
    w.length = (uint32_t)(prefix + spell(w.spelling + prefix, text, length));

    if (pre && pre->whole_words) {
        const int32_t id = find_merged(merger, w.spelling, w.length);
        if (id != PS_NO_TOKEN)
            return ps_tokens_append(out, id, err);
    }
    split_into_characters(&w);
    join_pairs(&w);
    return append_symbols(merger, &w, out, err);
}

void ps_merger_free(ps_merger *merger)
{
    free(merger->memory);
    ps_meter_give(merger->capacity);
}
