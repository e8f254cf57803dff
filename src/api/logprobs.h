/* A completion's `logprobs`: four lists, with an entry for each token. */
#pragma once

#include <jansson.h>

#include "schedule/task.h"
#include "tokenizer/tokenizer.h"

/* NULL when out of memory. */
json_t *ps_logprobs_create(void);

/* `score` is NULL for the first token of a prompt. False when out of memory. */
bool ps_logprobs_add(json_t *logprobs, const ps_tokenizer *tokenizer, int32_t token,
                     const ps_token_score *score, size_t text_offset);
