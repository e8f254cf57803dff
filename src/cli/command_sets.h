/* Sets of commands, for the tables of options. */
#pragma once

#include "cli/options.h"

enum {
    RUN = 1 << PS_RUN,
    CHAT = 1 << PS_CHAT,
    SERVE = 1 << PS_SERVE,
    BATCH = 1 << PS_BATCH,
    PERPLEXITY = 1 << PS_PERPLEXITY,
    BENCH = 1 << PS_BENCH,
    PLAN = 1 << PS_PLAN,
    PROBE = 1 << PS_PROBE,
    SELFTEST = 1 << PS_SELFTEST,
    IMPORT = 1 << PS_IMPORT,
    PROMPTED = RUN | 1 << PS_TOKENIZE,
    JOBS = BATCH | PERPLEXITY,
    TALKING = RUN | CHAT,
    RUNNING = TALKING | SERVE | JOBS,
    LOADING = RUNNING | BENCH,
    DRAFTING = TALKING | SERVE | BATCH | BENCH | PLAN,
    ALL = (1 << PS_COMMANDS) - 1,
};
