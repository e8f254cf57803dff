#include "serve/api/transcript.h"

#include <stdlib.h>
#include <string.h>

enum { TOKENS, TEXT, PROMPT_LOGPROBS, LOGPROBS };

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
    const size_t n_tokens = so_far->n_tokens, record_bytes = sizeof(ps_token_logprobs);
    const bool is_whole =
        extend(t, TOKENS, so_far->tokens, n_tokens * sizeof(int32_t)) &&
        extend(t, TEXT, so_far->text, so_far->text_length) &&
        extend(t, PROMPT_LOGPROBS, so_far->prompt_logprobs, task->n_scored * record_bytes) &&
        extend(t, LOGPROBS, so_far->logprobs, task->wants_logprobs ? n_tokens * record_bytes : 0);
    if (is_whole)
        t->outcome = *so_far;
    t->outcome.tokens = (const int32_t *)t->buffers[TOKENS].bytes;
    t->outcome.text = t->buffers[TEXT].bytes;
    t->outcome.prompt_logprobs = (const ps_token_logprobs *)t->buffers[PROMPT_LOGPROBS].bytes;
    t->outcome.logprobs = (const ps_token_logprobs *)t->buffers[LOGPROBS].bytes;
    return is_whole;
}

void ps_transcript_free(ps_transcript *transcript)
{
    for (size_t i = 0; i < PS_COUNT(transcript->buffers); i++)
        free(transcript->buffers[i].bytes);
}
