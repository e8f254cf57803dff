/* Everything that a command needs to run a model, in two steps: the header, which is quick, and
 * then the weights, once the command knows its workload. */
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

    ps_sizing *sizing;
    ps_limits limits;
    ps_plan plan;
    ps_trace *trace;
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

/* Plans for one sequence, shows the plan, and loads. `held_bytes` is the command's own RAM. */
ps_status ps_session_load(ps_session *session, uint32_t context, uint32_t prompt_rows,
                          size_t held_bytes, ps_error *err);

/* Passes on `status`, the command's; if that is PS_OK, reports a trace that failed to write. */
ps_status ps_session_close(ps_session *session, ps_status status, ps_error *err);
