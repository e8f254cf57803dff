/* The models that `plan` was asked about, read without a byte of their weights. */
#pragma once

#include "cli/options.h"
#include "tools/forecast/outline.h"
#include "tools/hub/hub.h"

typedef struct {
    char *name;  /* as -m would take it; NULL for a model given by sizes alone */
    char *quant; /* such as "Q4_K_M"; or NULL */
    char *path;  /* of a local file or folder, in the cache too; or NULL */
    ps_outline outline;
} ps_subject;

/* Starts zeroed. More than one only for a repository with no quant named: smallest first. */
typedef struct {
    ps_subject *items;
    size_t count;
} ps_subjects;

/* From -m, -hf and -hff, or from --size, --params, --active-params and --layers. */
ps_status ps_subjects_read(ps_subjects *subjects, const ps_options *options,
                           const ps_monitor *monitor, ps_error *err);
void ps_subjects_free(ps_subjects *subjects);

/* For subjects*.c. */

/* Moves the outline, and copies the texts. Empty ones become NULL. */
ps_status ps_subjects_add(ps_subjects *subjects, const char *name, const char *quant,
                          const char *path, ps_outline *outline, ps_error *err);
ps_status ps_subjects_read_hub(ps_subjects *subjects, const ps_hub_request *request,
                               const ps_monitor *monitor, ps_error *err);
