/* How to sample where a request does not say: as the options do, or else as the model's file does
 * in general.sampling.*, or else by the command's own defaults. */
#pragma once

#include <jansson.h>

#include "cli/options.h"
#include "model/gguf/gguf.h"

/* Changes `params` wherever the file has a value and the options have none. Refuses a file that
 * asks for a sampler that penstock lacks, unless an option turns that off. */
ps_status ps_sampling_settle(ps_sampler_params *params, const ps_options *options,
                             const ps_gguf *gguf, ps_error *err);

/* The same, as the fields of a request. The caller owns *fields. */
ps_status ps_sampling_fields(json_t **fields, const ps_options *options, const ps_gguf *gguf,
                             ps_error *err);
