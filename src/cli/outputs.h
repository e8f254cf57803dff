/* The files that a command was asked to write. */
#pragma once

#include "cli/options.h"

/* That each can be written, and is no input or model: now, rather than after minutes of work, and
 * without touching what it holds. */
ps_status ps_outputs_check(const ps_options *options, ps_error *err);
