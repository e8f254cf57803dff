/* penstock's own cache: imported models and the machine's profile. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* Where the file `name` belongs. Touches nothing. */
ps_status ps_store_path(char path[PATH_MAX], const char *name, ps_error *err);

/* Creates the folders above such a path. */
ps_status ps_store_prepare(const char *path, ps_error *err);
