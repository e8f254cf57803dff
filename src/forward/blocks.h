/* The arithmetic of a transformer. A block reads the residual stream, computes with one unit's
 * weights, and adds its result to the stream. Each has a file of its own. */
#pragma once

#include "forward/step.h"

/* Queues the step's work, by its unit's block. */
ps_status ps_block_run(const ps_step *s);

/* For a unit that has a cache: before its first micro-batch, and after its last. */
ps_status ps_block_begin(const ps_step *s);
ps_status ps_block_end(const ps_step *s);

ps_status ps_attention_block(const ps_step *s);
ps_status ps_attention_begin(const ps_step *s);
ps_status ps_attention_end(const ps_step *s);
/* The part that runs beside the KV cache: from Q, K and V to PS_ATTENDED. */
ps_status ps_rope_and_attend(const ps_step *s);

ps_status ps_delta_block(const ps_step *s);
ps_status ps_delta_begin(const ps_step *s);

ps_status ps_ffn_block(const ps_step *s);
ps_status ps_join_block(const ps_step *s);
/* The output's first unit leaves the residual stream normed, for the others. */
ps_status ps_output_block(const ps_step *s);
