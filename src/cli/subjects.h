/* The models that `plan` was asked about, read without a byte of their weights. */
#pragma once

#include "cli/options.h"
#include "forecast/outline.h"

typedef struct {
    char *name;  /* as -m would take it; NULL for a model given by sizes alone */
    char *quant; /* such as "Q4_K_M"; or NULL */
    char *path;  /* of a local file; or NULL */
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
