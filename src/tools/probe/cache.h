/* The file that keeps figures from one command to the next. docs/guide/probe.md has its format. */
#pragma once

#include "base/monitor.h"
#include "base/store.h"
#include "tools/probe/figures.h"

enum { PS_PROBE_CACHE_VERSION = 1 };

#define PS_PROFILE_NAME "profile.json" /* for ps_store_path */

/* Keeps what is there of other devices and disks. `disk` may be NULL. A damaged file is replaced,
 * and one of a newer version is left alone: both with a notice. */
ps_status ps_probe_cache_store(const char *path, const ps_machine_key *machine,
                               const ps_disk_key *disk, const ps_figures *figures, bool *is_stored,
                               const ps_monitor *monitor, ps_error *err);

/* The latest figures for each device and the disk, and 0 for the rest. A NULL `disk` is any. */
void ps_probe_cache_find(ps_figures *figures, const char *path, const ps_machine_key *machine,
                         const ps_disk_key *disk, const ps_monitor *monitor);
