/* The environment, read as Hugging Face's own tools read it. An empty variable counts as unset. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct {
    char endpoint[1024];      /* with no slash at the end */
    char token[4096];         /* safe in a header; or empty */
    const char *token_caveat; /* ends a refusal, if a setting withholds the token; or empty */
    const char *ca_bundle, *ca_folder; /* or NULL */
    double file_stall_seconds, api_stall_seconds;
} ps_hub_network;

/* The variable that forbids requests, or NULL. */
const char *ps_hub_settings_offline(void);
bool ps_hub_settings_symlinks(void);
ps_status ps_hub_settings_cache(char folder[PATH_MAX], ps_error *err);
ps_status ps_hub_settings_network(ps_hub_network *network, ps_error *err);
