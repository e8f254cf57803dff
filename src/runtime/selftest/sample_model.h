/* The models that the self-test runs where it is given none. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef enum {
    PS_SAMPLE_LLAMA, /* 130 MB */
    PS_SAMPLE_QWEN4, /* 270 MB: Qwen4-35B-A3B's sizes, but for its experts' number and its tables */
    PS_SAMPLES
} ps_sample;

/* It has four layers, seeded weights and no tokenizer. If `is_tiny`, it is narrow enough for the
 * emulator. */
ps_status ps_sample_model_write(const char *path, ps_sample sample, bool is_tiny, ps_error *err);
