/* Everything that a command needs to run a model, in two steps: the header, which is quick, and
 * then the weights, once the command knows its workload. The second may be undone and repeated. */
#pragma once

#include "cli/choose_device.h"
#include "cli/console.h"
#include "engine/engine.h"

/* Starts zeroed. */
typedef struct {
    const ps_options *options;
    ps_console *console;
    ps_devices devices;
    ps_device *device; /* the GPU, or else the CPU */
    ps_gguf *gguf;
    ps_model *model;
    ps_trace *trace;
    ps_monitor monitor; /* the engine's: the console's, unless a command steps between */
    bool is_quiet;      /* loads do not show their plan */

    ps_sizing *sizing;
    ps_limits limits;
    ps_plan plan;
    uint64_t streaming_bytes; /* of VRAM, that `auto` lacked if it only offloads */
    ps_engine *engine;
    ps_cost one_token; /* of decoding, at the start of a sequence */
} ps_session;

ps_status ps_session_open(ps_session *session, const ps_options *options, ps_console *console,
                          ps_error *err);

static inline bool ps_session_is_simulated(const ps_session *session)
{
    return session->options->is_simulated && !session->device->is_host;
}

/* What -c asks for, or else `usual` as far as the model was trained. */
ps_status ps_session_context(const ps_session *session, uint64_t usual, uint32_t *context,
                             ps_error *err);

/* The budgets as they stand now. */
ps_status ps_session_limits(const ps_session *session, ps_limits *limits, ps_error *err);

/* What `probe` has left for this machine and model. */
ps_profile ps_session_rates(const ps_session *session);

/* Plans by the options as they are now, which also give the workload its tile and its types of KV.
 * `held_bytes` is the command's own RAM, apart from a scheduler's. */
ps_status ps_session_plan(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err);
/* Plans so, shows the plan, and loads. */
ps_status ps_session_load(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err);
/* Gives back all that a load took, even one that failed. */
void ps_session_unload(ps_session *session);

/* Passes on `status`, the command's; if that is PS_OK, reports a trace that failed to write. */
ps_status ps_session_close(ps_session *session, ps_status status, ps_error *err);
