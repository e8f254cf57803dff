/* Figures as JSON: the entries of the cache's lists, which `probe --json` also prints. */
#pragma once

#include <jansson.h>

#include "tools/probe/figures.h"

/* NULL when out of memory. */
json_t *ps_entry_of_machine(const ps_machine_key *key, const ps_figures *figures);
json_t *ps_entry_of_disk(const ps_disk_key *key, const ps_figures *figures);

/* Of either kind. False if it is damaged. */
bool ps_entry_read(ps_figures *figures, const json_t *entry);
