/* What holds of any model's outline. */
#pragma once

#include <math.h>

#include "tests/fuzz/fuzz.h"
#include "tools/forecast/outline.h"

static inline void fuzz_check_outline(const ps_outline *outline)
{
    check(outline->n_layers && outline->n_units && outline->n_used <= outline->n_experts);
    check(outline->n_active_params >= 0 && outline->n_active_params <= outline->n_params &&
          isfinite(outline->n_params));
    for (int has_gpu = 0; has_gpu < 2; has_gpu++) {
        const ps_outline_job job = {.has_gpu = has_gpu,
                                    .n_sequences = 2,
                                    .context = 4096,
                                    .max_rows = 512,
                                    .kv_types = {PS_F16, PS_F16}};
        check(ps_outline_sizes(outline, &job).n_units == outline->n_units);
    }
}
