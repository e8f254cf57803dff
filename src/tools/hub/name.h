/* How people write a model's name, and which names are safe in a path. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum { PS_HUB_MAX_PART = 96, PS_HUB_MAX_PATH = 1024 };

typedef struct {
    char repo[2 * PS_HUB_MAX_PART + 2]; /* owner/repo; needs no escaping in a URL or a path */
    char quant[PS_HUB_MAX_PART + 1];    /* or empty */
    char file[PS_HUB_MAX_PATH + 1];     /* or empty; decides over the quant */
} ps_hub_name;

/* `file` may be NULL. */
ps_status ps_hub_name_parse(ps_hub_name *name, const char *text, const char *file, ps_error *err);

/* A relative path within the limit, with no empty, "." or ".." part. */
bool ps_hub_is_inner_path(const char *path);

/* Ignores case. */
bool ps_hub_ends_with(const char *text, const char *ending);
