/* What holds of any model's outline. */
#pragma once

#include <math.h>

#include "tests/fuzz/fuzz.h"
#include "tools/forecast/scenario.h"

static inline void fuzz_check_outline(const ps_outline *outline)
{
    check(outline->shape.n_layers && outline->footprint.n_units &&
          outline->shape.n_used <= outline->shape.n_experts);
    check(outline->n_active_params >= 0 && outline->n_active_params <= outline->n_params &&
          isfinite(outline->n_params));
    for (int has_gpu = 0; has_gpu < 2; has_gpu++) {
        static const ps_card card;
        const ps_scenario scenario = {
            outline,
            {has_gpu ? &card : NULL, .n_cores = 2},
            .work = {256, .n_sequences = 2, .context = 4096, .kv_types = {PS_F16, PS_F16}}};
        ps_scenario_policy described;
        ps_scenario_policy_init(&described, &scenario, PS_BY_AUTO);
        ps_decision sized = {0};
        ps_error err;
        check(
            succeeds(ps_decision_size(&sized, &described.policy, described.policy.workload, &err)));
        check(sized.sizing.sizes.n_units == outline->footprint.n_units);
    }
}
