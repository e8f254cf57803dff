/* The model that the self-test runs where it is given none. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* A Llama of four layers with seeded weights in Q4_0 and Q8_0, and no tokenizer: 130 MB, or if
 * `is_tiny` about 2. */
ps_status ps_sample_model_write(const char *path, bool is_tiny, ps_error *err);
