/* The model that params.draft_model names, or else the target's own draft layer: always resident
 * where the target computes. */
#pragma once

#include "base/monitor.h"
#include "model/model.h"
#include "runtime/params.h"

/* Starts zeroed, and stays so without a draft. */
typedef struct {
    ps_gguf *gguf; /* NULL for the target's own, which is borrowed */
    ps_model *model;
} ps_draft_model;

/* Refuses a vocabulary that is not the target's. */
ps_status ps_draft_check_vocabulary(const ps_gguf *target, const ps_gguf *draft, ps_error *err);

/* Reads its header, and checks that. */
ps_status ps_draft_model_open(ps_draft_model *draft, const penstock_params *params,
                              const ps_model *target, const ps_monitor *monitor, ps_error *err);

void ps_draft_model_close(ps_draft_model *draft);
