/* The options that say how to continue a prompt. */
#pragma once

#include "cli/options.h"
#include "schedule/task.h"

/* All but the prompt, with a fresh seed unless one was given. It borrows the stop strings. */
ps_status ps_options_task(ps_task *task, const ps_options *options, ps_error *err);
