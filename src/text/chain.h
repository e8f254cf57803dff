/* llama.cpp's chains of samplers, and whether one picks as penstock's fixed order does. */
#pragma once

#include "text/sampler.h"

typedef enum {
    PS_SAMPLER_PENALTIES,
    PS_SAMPLER_TOP_K,
    PS_SAMPLER_TOP_P,
    PS_SAMPLER_MIN_P,
    PS_SAMPLER_TEMPERATURE,
    PS_SAMPLER_STEPS
} ps_sampler_step;

/* Each step's place in the chain, from 1, or 0 if it is left out. */
typedef struct {
    size_t places[PS_SAMPLER_STEPS];
} ps_sampler_chain;

/* From names with any punctuation between them, as in "top_k;temperature", or letters: "kt". */
ps_sampler_chain ps_sampler_chain_of_names(const char *names);
ps_sampler_chain ps_sampler_chain_of_letters(const char *letters);

/* Whether the chain would pick as these steps do. */
bool ps_sampler_follows(const ps_sampler_params *params, ps_sampler_chain chain);
