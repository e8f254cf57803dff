/* Brings files into the cache. A blob gets its name only once its size and hash are right. */
#pragma once

#include "tools/hub/cache.h"
#include "tools/hub/choose.h"
#include "tools/hub/http.h"

typedef struct {
    const char *repo;
    const ps_listing *listing;
    const ps_cache *cache;
    ps_http *http;
    const ps_monitor *monitor;
} ps_hub_source;

/* The first of the files that the snapshot lacks or has cut short, or NULL. */
const ps_hub_file *ps_download_first_missing(const ps_hub_source *source, const ps_choice *choice);
uint64_t ps_download_missing_bytes(const ps_hub_source *source, const ps_choice *choice);
/* Fails if the disk cannot hold those. */
ps_status ps_download_check_room(const ps_hub_source *source, const ps_choice *choice,
                                 ps_error *err);

/* Fetches what the snapshot lacks of the choice, if the disk has room for all of that. */
ps_status ps_download_files(const ps_hub_source *source, const ps_choice *choice, ps_error *err);
