/* How to sample: as a request says, or else as the model's file does in general.sampling.*, or else
 * by the caller's own defaults. */
#pragma once

#include "model/gguf/gguf.h"
#include "text/sampler.h"

extern const penstock_request ps_request_defaults;

/* PS_USAGE for a value of the request's that is out of range. */
ps_status ps_sampling_check(const penstock_request *request, ps_error *err);

/* `params` has the caller's defaults. Refuses a file that asks for a sampler that penstock lacks,
 * unless the request does without it. */
ps_status ps_sampling_settle(ps_sampler_params *params, const penstock_request *request,
                             const ps_gguf *gguf, ps_error *err);
