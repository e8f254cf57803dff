/* From logits to log-probabilities. Damaged logits give NaN. */
#pragma once

#include "schedule/task.h"

ps_token_logprobs ps_logprobs_finish(const ps_logprobs *sums, uint32_t n_top);

ps_token_logprobs ps_logprobs_from_logits(const float *logits, uint32_t n_logits, uint32_t target,
                                          uint32_t n_top);
