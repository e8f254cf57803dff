/* The hub's routes: a repository's listing, and where each of its files is. */
#pragma once

#include "tools/hub/http.h"
#include "tools/hub/listing.h"

/* The main branch as it is now. The caller clears the listing, after a failure too. */
ps_status ps_hub_api_list(ps_listing *listing, ps_http *http, const char *repo, ps_error *err);

void ps_hub_api_target(char target[PS_HTTP_MAX_TARGET], const char *repo, const ps_listing *listing,
                       const ps_hub_file *file);
/* A name for this one file, as -m takes it. */
void ps_hub_api_page(char address[PS_HTTP_MAX_TARGET], const char *repo, const ps_hub_file *file);
