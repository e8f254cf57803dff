#pragma once

#include "tests/support/unit.h"

#include <stdio.h>

#include "base/size.h"
#include "plan/plan.h"

/* Follows the advice of each refusal, which must be the least that works. */
static inline void plan_by_advice(ps_plan *plan, const ps_sizes *sizes, ps_limits *limits)
{
    ps_error err;
    for (int n_refusals = 0; ps_plan_make(plan, sizes, limits, &err) != PS_OK;) {
        ps_plan_free(plan);
        char size[24];
        char *flag = strstr(err.message, "ram_budget = ");
        require(++n_refusals <= PS_DISK && flag && sscanf(flag, "%*s = %23s", size) == 1, "%s",
                err.message);
        uint64_t *budget = &limits->budgets[flag[-1] == 'v' ? PS_VRAM : PS_RAM].bytes;
        assert_true(ps_size_parse(size, budget));
        *budget -= PS_MIB;
        assert_fails(ps_plan_make(plan, sizes, limits, &err), PS_OVER_BUDGET, size);
        ps_plan_free(plan);
        *budget += PS_MIB;
    }
}
