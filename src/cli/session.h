/* Everything that a command needs to run a model, in two steps: the header, which is quick, and
 * then the weights, once the command knows its workload. The second may be undone and repeated. */
#pragma once

#include "cli/choose_device.h"
#include "cli/console.h"
#include "cli/draft_model.h"
#include "cli/heat.h"
#include "cli/source.h"
#include "schedule/scheduler.h"

/* Starts zeroed. */
typedef struct {
    const ps_options *options;
    ps_console *console;
    ps_devices devices;
    ps_device *device; /* the GPU, or else the CPU */
    ps_source_need need;
    ps_gguf *gguf;
    ps_model *model;
    uint32_t trained_experts;  /* for each token, whatever --experts-used has made of the shape's */
    int32_t cpu_expert_layers; /* or PS_FILL_BUDGET */
    ps_heat heat;
    bool starts_cold; /* and leaves no heat behind, so that every load is alike */
    ps_draft_model draft;
    ps_profile rates; /* that `probe` has left, once there is a plan */
    bool has_rates;
    bool may_draft; /* the command generates, and wants its spare rows filled */
    ps_trace *trace;
    ps_monitor monitor; /* the engine's: the console's, unless a command steps between */
    ps_monitor watcher; /* that command's, for progress alone */
    bool has_work;      /* its first pass follows the load at once, and so may overlap it */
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

/* The engine's progress goes to `progress` from now on. Its notices still go to the console. */
void ps_session_watch(ps_session *session, bool (*progress)(void *, const ps_progress *),
                      void *context);

static inline bool ps_session_is_simulated(const ps_session *session)
{
    return session->options->is_simulated && !session->device->is_host;
}

/* The CPU, if it may work beside a GPU; else NULL. */
static inline ps_device *ps_session_helper(const ps_session *session)
{
    const bool is_used = session->devices.gpu && session->options->mode != PS_MODE_STREAM;
    return is_used ? session->devices.cpu : NULL;
}

/* What -c asks for, or else `usual` as far as the model was trained. */
ps_status ps_session_context(const ps_session *session, uint64_t usual, uint32_t *context,
                             ps_error *err);

/* The budgets as they stand now. */
ps_status ps_session_limits(const ps_session *session, ps_limits *limits, ps_error *err);

/* Plans by the options as they are now, which also give the workload its micro-batch, its types of
 * KV and its trees. `held_bytes` is the command's own RAM, apart from a scheduler's. */
ps_status ps_session_plan(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err);
/* Plans so, shows the plan, and loads. */
ps_status ps_session_load(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err);
/* For what is loaded, drafting as planned. `context` and the rest are as its config has them. */
ps_status ps_session_schedule(ps_scheduler **out, const ps_session *session,
                              const ps_tokenizer *tokenizer, uint32_t context, ps_client client,
                              ps_error *err);
/* Gives back all that a load took, even one that failed. */
void ps_session_unload(ps_session *session);

/* Passes on `status`, the command's; if that is PS_OK, reports a trace that failed to write. */
ps_status ps_session_close(ps_session *session, ps_status status, ps_error *err);
