/* Before GGUF had shards, large files were published cut at arbitrary bytes. */
#pragma once

#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>

#include "base/size.h"

static inline bool ps_is_named_as_piece(const char *path)
{
    static const char *const patterns[] = {"*.gguf[-._]split[-._][a-z]*", "*.part[0-9]*of[0-9]*",
                                           "*.gguf[-._]part[-._][a-z0-9]*",
                                           "*.gguf.part[a-z][a-z]"};
    for (size_t i = 0; i < PS_COUNT(patterns); i++)
        if (fnmatch(patterns[i], basename(path), 0) == 0)
            return true;
    return false;
}
