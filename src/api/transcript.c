#include "api/transcript.h"

#include <stdlib.h>
#include <string.h>

enum { TOKENS, TEXT, PROMPT_SCORES, SCORES };

static bool extend(ps_transcript *transcript, int which, const void *whole, size_t length)
{
    __typeof__(*transcript->buffers) *buffer = &transcript->buffers[which];
    if (!whole || length <= buffer->length)
        return true;
    if (length > buffer->capacity) {
        const size_t capacity = PS_MAX(length, 2 * buffer->capacity);
        char *larger = realloc(buffer->bytes, capacity);
        if (!larger)
            return false;
        buffer->bytes = larger;
        buffer->capacity = capacity;
    }
    memcpy(buffer->bytes + buffer->length, (const char *)whole + buffer->length,
           length - buffer->length);
    buffer->length = length;
    return true;
}

bool ps_transcript_update(ps_transcript *transcript, const ps_task *task, const ps_outcome *so_far)
{
    ps_transcript *t = transcript;
    const size_t n_tokens = so_far->n_tokens, score_bytes = sizeof(ps_token_score);
    const bool is_whole =
        extend(t, TOKENS, so_far->tokens, n_tokens * sizeof(int32_t)) &&
        extend(t, TEXT, so_far->text, so_far->text_length) &&
        extend(t, PROMPT_SCORES, so_far->prompt_scores, task->n_scored * score_bytes) &&
        extend(t, SCORES, so_far->scores, task->scores_output ? n_tokens * score_bytes : 0);
    if (is_whole)
        t->outcome = *so_far;
    t->outcome.tokens = (const int32_t *)t->buffers[TOKENS].bytes;
    t->outcome.text = t->buffers[TEXT].bytes;
    t->outcome.prompt_scores = (const ps_token_score *)t->buffers[PROMPT_SCORES].bytes;
    t->outcome.scores = (const ps_token_score *)t->buffers[SCORES].bytes;
    return is_whole;
}

void ps_transcript_free(ps_transcript *transcript)
{
    for (size_t i = 0; i < PS_COUNT(transcript->buffers); i++)
        free(transcript->buffers[i].bytes);
}
