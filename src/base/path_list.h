/* Sets of fast paths as text: "all", "none", or names with commas between. A name stands for all
 * the steps of its path, and NAME=HEX for those in that mask. */
#pragma once

#include "base/error.h"
#include "base/paths.h"

typedef struct {
    char text[32 * PS_PATHS];
} ps_path_list;

/* `origin` is the option or variable that gave the text. */
ps_status ps_path_list_parse(ps_paths *paths, const char *text, const char *origin, ps_error *err);
ps_path_list ps_path_list_format(const ps_paths *paths);

static inline bool ps_paths_are_none(const ps_paths *paths)
{
    for (ps_path path = 0; path < PS_PATHS; path++)
        if (paths->steps[path])
            return false;
    return true;
}
