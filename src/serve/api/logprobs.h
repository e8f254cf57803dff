/* A choice's `logprobs`. A completion's is four lists, with an entry for each token; a chat's is
 * one. */
#pragma once

#include <jansson.h>

#include "schedule/task.h"
#include "text/tokenizer/tokenizer.h"

/* NULL when out of memory. */
json_t *ps_logprobs_create(void);

/* `values` is NULL for the first token of a prompt. False when out of memory. */
bool ps_logprobs_add(json_t *logprobs, const ps_tokenizer *tokenizer, int32_t token,
                     const ps_token_logprobs *values, size_t text_offset);

/* NULL when out of memory. */
json_t *ps_logprobs_chat_entry(const ps_tokenizer *tokenizer, int32_t token,
                               const ps_token_logprobs *values);
