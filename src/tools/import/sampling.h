/* The sampling settings that a checkpoint's makers recommend, in generation_config.json. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum { PS_IMPORT_SETTINGS = 5 };

typedef struct {
    const char *key; /* after general.sampling. */
    double value;
    bool is_whole;
} ps_import_setting;

/* Only those that the file gives. */
typedef struct {
    ps_import_setting items[PS_IMPORT_SETTINGS];
    size_t count;
} ps_import_sampling;

ps_status ps_import_sampling_load(ps_import_sampling *sampling, const char *folder, ps_error *err);
