/* The options that concern an MoE model's experts. */
#pragma once

#include "cli/options.h"

/* The layers whose experts are to stay out of VRAM, by -cmoe, -ncmoe or -ot; PS_FILL_BUDGET if none
 * of them was given. */
ps_status ps_options_cpu_experts(const ps_options *options, uint32_t n_layers, int32_t *count,
                                 ps_error *err);

/* Replaces *n_used, the model's own, by what --experts-used asks for. A dense model has no experts.
 */
ps_status ps_options_experts_used(const ps_options *options, uint32_t n_experts, uint32_t *n_used,
                                  const ps_monitor *monitor, ps_error *err);
