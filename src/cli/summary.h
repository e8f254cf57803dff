/* What a command did, measured beside predicted: for people, and as files. */
#pragma once

#include <jansson.h>

#include "cli/session.h"

/* The time to report: the host's, but on the emulator its virtual clock's plus the CPU's own. */
double ps_summary_seconds(const ps_session *session, const ps_stats *stats);

/* A line on standard error for each phase that had a row. */
void ps_summary_print(const ps_session *session, const ps_phases *phases);

/* Writes --stats, if asked for, with the command's own keys from `extra`, which it consumes. */
ps_status ps_summary_write_stats(const ps_session *session, const ps_stats *prefill,
                                 const ps_stats *decode, json_t *extra, ps_error *err);

/* Where everything is, as --stats has it. NULL when out of memory. */
json_t *ps_summary_plan(const ps_session *session);
