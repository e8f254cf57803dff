/* Says whether this card can be trusted. */
#pragma once

#include "base/write.h"
#include "runtime/selftest/sample_model.h"
#include "runtime/session.h"
#include "tools/probe/warnings.h"

/* Writes the report, and fails unless the card passed. Without a model, it makes small ones. */
ps_status ps_selftest_run(const penstock_params *params, bool as_json, ps_writer to,
                          const ps_monitor *monitor, ps_error *err);

enum { PS_SELFTEST_PASSES = 5 };

/* The rows of each pass of the one prompt. */
extern const uint32_t ps_selftest_rows[PS_SELFTEST_PASSES];

/* Relative L2 distance of the logits. The GPU and the CPU round activations apart, and a quantised
 * model makes a few percent of that. */
#define PS_SELFTEST_TOLERANCE 0.05

/* What running a model showed. */
typedef struct {
    const ps_model *model;
    bool is_sample; /* the rest starts zeroed */
    struct {
        uint32_t layers[PS_TIERS];
        bool has_same_bits; /* as the first */
    } homes[PS_TIERS];      /* by the tier that was to have the weights */
    double distance;        /* from the CPU's logits; NaN if any is not finite */
    double measured[PS_SELFTEST_PASSES], predicted[PS_SELFTEST_PASSES]; /* seconds, in the first */
    double link_rate;
    ps_pcie_slot slot;
    ps_error failure; /* of the GPU, and then the rest is unknown; or empty */
} ps_model_findings;

/* model.c. Both sessions are open on the same model, and the GPU's has `params`, which
 * this changes. */
ps_status ps_selftest_run_model(ps_model_findings *findings, ps_session *gpu,
                                penstock_params *params, ps_session *cpu, ps_error *err);

typedef struct {
    const ps_session *session;
    ps_case_count cases;
    ps_model_findings models[PS_SAMPLES]; /* the user's, or the samples until one cannot run */
    uint32_t n_models;
    const char *complaint; /* the first reason not to trust the card, or NULL */
} ps_selftest;

/* report.c. The report has no path, or anything else of the user's. */
ps_status ps_selftest_print(const ps_selftest *test, bool as_json, ps_writer to, ps_error *err);
