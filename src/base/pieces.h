/* Before GGUF had shards, large files were published cut at arbitrary bytes. */
#pragma once

#include <string.h>

#include "base/names.h"

static inline bool ps_is_named_as_piece(const char *path)
{
    return ps_name_matches(basename(path),
                           PS_NAMES("*.gguf[-._]split[-._][a-z]*", "*.part[0-9]*of[0-9]*",
                                    "*.gguf[-._]part[-._][a-z0-9]*", "*.gguf.part[a-z][a-z]"));
}
