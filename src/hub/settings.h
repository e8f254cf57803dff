/* The environment, read as Hugging Face's own tools read it. An empty variable counts as unset. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct {
    char endpoint[1024];   /* with no slash at the end */
    char token[4096];      /* safe in a header; or empty */
    const char *ca_bundle; /* or NULL */
    double stall_seconds;
} ps_hub_network;

bool ps_hub_settings_offline(void);
ps_status ps_hub_settings_cache(char folder[PATH_MAX], ps_error *err);
ps_status ps_hub_settings_network(ps_hub_network *network, ps_error *err);
