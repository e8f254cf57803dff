/* penstock serve: answers OpenAI's API over HTTP. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/chat_frontend.h"
#include "cli/commands.h"
#include "runtime/summary.h"
#include "serve/api/text.h"
#include "serve/http/server.h"

enum { USUAL_SEQUENCES = 16, MOST_SEQUENCES = 256, MOST_PORT = 65535 };

/* KV beyond one context that nobody asked for takes at most one part in this many of the device's
 * budget, unless the weights have no use for the room. */
enum { UNASKED_STATE_SHARE = 6, UNASKED_KV_SHARE = 3 };

/* Requests get one part in this many of the RAM budget, but enough to score a prompt that fills the
 * context, and for a short request in each of the sequences. */
enum { REQUEST_SHARE = 32, MOST_REQUEST_BYTES = 1 << 30 };
enum { LEAST_REQUEST_BYTES = 1 << 20, REQUEST_BYTES_EACH = 1536, SHORT_REQUEST_BYTES = 96 << 10 };

typedef struct {
    const ps_options *options;
    ps_console *console;
    ps_session *session;
    ps_chat_frontend frontend;
    ps_keys keys;
    ps_pool pool;
    ps_server *server;
    ps_service service;
    ps_scheduler *scheduler;
    bool is_draining;
} job;

static ps_status read_keys(ps_keys *keys, const ps_options *options, ps_error *err)
{
    static const char *const variables[] = {"PENSTOCK_API_KEY", "LLAMA_API_KEY"};
    for (size_t i = 0; i < options->api_keys.count; i++)
        PS_TRY(ps_keys_add_list(keys, options->api_keys.items[i], "--api-key", err));
    if (options->api_key_path)
        PS_TRY(ps_keys_add_file(keys, options->api_key_path, err));
    for (size_t i = 0; !keys->count && i < PS_COUNT(variables); i++) {
        const char *list = getenv(variables[i]);
        if (list)
            PS_TRY(ps_keys_add_list(keys, list, variables[i], err));
    }
    return PS_OK;
}

/* As a browser spells it, or it would never match. */
static ps_status check_origin(const char *origin, ps_error *err)
{
    const char *host = strstr(origin, "://");
    if (strcmp(origin, "*") == 0 ||
        (host && host[3] && !strpbrk(host + 3, "/*") && !strpbrk(origin, ", \t\r\n")))
        return PS_OK;
    return ps_fail(
        err, PS_USAGE,
        "--cors-origin takes * or one origin with no path, such as http://localhost:3000, not '%s'",
        origin);
}

static ps_status start_listening(job *j, const ps_options *options, ps_console *console,
                                 ps_error *err)
{
    if (options->port > MOST_PORT || options->n_parallel > MOST_SEQUENCES)
        return ps_fail(err, PS_USAGE, "%s takes at most %d",
                       options->port > MOST_PORT ? "--port" : "-np",
                       options->port > MOST_PORT ? MOST_PORT : MOST_SEQUENCES);
    for (size_t i = 0; i < options->origins.count; i++)
        PS_TRY(check_origin(options->origins.items[i], err));
    for (size_t i = 0; i < options->host_names.count; i++) {
        const char *name = options->host_names.items[i];
        if (strcmp(name, "*") != 0 && (!*name || strpbrk(name, ":/*, ")))
            return ps_fail(
                err, PS_USAGE,
                "--allow-host takes * or one name with no port, such as llm.example.com, not '%s'",
                name);
    }
    if (options->request_memory < LEAST_REQUEST_BYTES)
        return ps_fail(err, PS_USAGE, "--request-memory takes at least 1M");
    PS_TRY(read_keys(&j->keys, options, err));
    const ps_server_config config = {options->host,
                                     (uint16_t)options->port,
                                     &j->keys,
                                     options->origins.items,
                                     options->origins.count,
                                     options->host_names.items,
                                     options->host_names.count};
    PS_TRY(ps_server_start(&j->server, &config, err));
    ps_monitor_notice(&console->monitor, "listening on %s", ps_server_url(j->server));
    if (!ps_server_is_local(j->server) && !j->keys.count)
        ps_monitor_notice(
            &console->monitor,
            "anyone who can reach this machine can use the server; --api-key limits that");
    return PS_OK;
}

/* Any request may score its prompt, or arrive cold with a whole context. It leaves two checkpoints,
 * and where a chat's pages can outlast a side request, so must those. */
static ps_workload workload_for(uint32_t n_sequences, uint32_t context, uint64_t kv_tokens)
{
    const uint32_t least_checkpoints = kv_tokens > context ? 4 : 2;
    return (ps_workload){.n_sequences = n_sequences,
                         .context = context,
                         .rows = context + n_sequences,
                         .logit_rows = n_sequences,
                         .n_kv_pages = ps_pages_for((uint32_t)kv_tokens),
                         .n_state_slots = n_sequences,
                         .n_checkpoints = PS_MAX(n_sequences + 1, least_checkpoints),
                         .expects_turns = true,
                         .logprobs = true};
}

static bool has_every_layer(const ps_session *session)
{
    return session->plan.layers[session->plan.device_tier] == session->model->shape.n_layers;
}

static bool is_affordable(ps_session *session, ps_workload workload, size_t held_bytes)
{
    if (ps_session_plan(session, workload, held_bytes, &(ps_error){0}) != PS_OK)
        return false;
    const ps_plan *plan = &session->plan;
    const ps_tier near = plan->device_tier;
    return has_every_layer(session) ||
           plan->bytes[PS_USE_KV][near] <= session->limits.budgets[near].bytes / UNASKED_KV_SHARE;
}

/* Others' tokens, and the end of work for a client that has left, wait for a pass to end. Where no
 * weights move, more than a micro-batch in it gains nothing for that. */
static ps_workload kept_responsive(ps_session *session, ps_workload workload, size_t held_bytes)
{
    if (!session->model->experts &&
        ps_session_plan(session, workload, held_bytes, &(ps_error){0}) == PS_OK &&
        has_every_layer(session))
        workload.rows = PS_MAX(session->sizing->sizes.ubatch_rows, workload.n_sequences);
    return workload;
}

static size_t least_request_bytes(const ps_options *options, uint32_t context)
{
    if (options->request_memory != PS_UNSET)
        return options->request_memory;
    const size_t n_sequences = options->n_parallel ? options->n_parallel : USUAL_SEQUENCES;
    return PS_MAX(LEAST_REQUEST_BYTES, n_sequences * SHORT_REQUEST_BYTES) +
           (size_t)REQUEST_BYTES_EACH * context;
}

/* What the RAM budget suggests, halved for as long as the model would not fit beside it, or would
 * begin to stream from disk. */
static size_t request_bytes(job *j, ps_workload workload, size_t own_bytes)
{
    ps_session *session = j->session;
    const size_t least = least_request_bytes(j->options, workload.context);
    if (j->options->request_memory != PS_UNSET ||
        ps_session_plan(session, workload, own_bytes + least, &(ps_error){0}) != PS_OK)
        return least;
    size_t bytes =
        PS_MIN(session->limits.budgets[PS_RAM].bytes / REQUEST_SHARE, MOST_REQUEST_BYTES);
    const uint32_t n_on_disk = session->plan.layers[PS_DISK];
    while (bytes > least &&
           (ps_session_plan(session, workload, own_bytes + bytes, &(ps_error){0}) != PS_OK ||
            (!n_on_disk && session->plan.layers[PS_DISK])))
        bytes /= 2;
    return PS_MAX(bytes, least);
}

/* Adds to a refusal the largest context that the budgets do have room for, if there is one. */
static ps_status advise(job *j, ps_workload refused, size_t own_bytes, ps_error *err)
{
    ps_session *session = j->session;
    uint32_t fitting = 0;
    for (uint32_t too_long = refused.context + 1; too_long - fitting > 1;) {
        const uint32_t context = (fitting + too_long) / 2;
        const ps_workload tried = workload_for(refused.n_sequences, context, context);
        const size_t held_bytes = own_bytes + least_request_bytes(j->options, context);
        *(ps_session_plan(session, tried, held_bytes, &(ps_error){0}) == PS_OK ? &fitting
                                                                               : &too_long) =
            context;
    }
    if (!fitting)
        return PS_OVER_BUDGET;
    return ps_fail(err, PS_OVER_BUDGET, "%s: -c %u fits%s", err->message, fitting,
                   j->options->kv_tokens ? ", without --kv-tokens" : "");
}

/* Each sequence's state takes its room whether or not anybody comes. */
static uint32_t usual_sequences(ps_session *session, uint32_t context, size_t held_bytes)
{
    uint32_t n = USUAL_SEQUENCES;
    for (; n > 1 && ps_shape_has_states(&session->model->shape); n /= 2) {
        if (ps_session_plan(session, workload_for(n, context, context), held_bytes,
                            &(ps_error){0}) != PS_OK)
            continue;
        const ps_sizes *sizes = &session->sizing->sizes;
        uint64_t bytes = 0;
        for (uint32_t i = 0; i < sizes->n_units; i++)
            bytes +=
                sizes->units[i].cache_kind == PS_CACHE_FULL ? 0 : ps_unit_kv_size(sizes, i)->bytes;
        if (bytes <= session->limits.budgets[session->plan.device_tier].bytes / UNASKED_STATE_SHARE)
            break;
    }
    return n;
}

/* Two contexts at least, if they can be had, so that a side request leaves a long chat cached. */
static ps_status load(job *j, ps_error *err)
{
    const ps_options *options = j->options;
    const uint64_t context = j->frontend.model.context;
    if (options->kv_tokens && options->kv_tokens < context)
        return ps_fail(err, PS_USAGE,
                       "--kv-tokens is less than the context of %u; raise it, or lower -c",
                       (uint32_t)context);
    const size_t own_bytes = ps_tokenizer_memory_bytes(j->session->tokenizer);
    const size_t held_bytes = own_bytes + least_request_bytes(options, (uint32_t)context);
    const uint32_t n = options->n_parallel
                           ? options->n_parallel
                           : usual_sequences(j->session, (uint32_t)context, held_bytes);
    uint64_t kv_tokens = options->kv_tokens
                             ? options->kv_tokens
                             : PS_MAX(2 * context, PS_MIN(n * context, PS_USUAL_CONTEXT));
    j->session->may_draft = true;
    while (!options->kv_tokens && kv_tokens > context &&
           !is_affordable(j->session, workload_for(n, (uint32_t)context, kv_tokens), held_bytes))
        kv_tokens = PS_MAX(kv_tokens * 3 / 4, context);
    const ps_workload workload =
        kept_responsive(j->session, workload_for(n, (uint32_t)context, kv_tokens), held_bytes);
    if (ps_session_plan(j->session, workload, held_bytes, err) == PS_OVER_BUDGET)
        return advise(j, workload, own_bytes, err);
    j->pool = PS_POOL_OF(request_bytes(j, workload, own_bytes));
    PS_TRY(ps_session_load(j->session, workload, own_bytes + j->pool.limit, err));
    ps_monitor_notice(
        j->session->monitor,
        "requests: %s of the plan's RAM is for them and their responses (--request-memory)",
        ps_size_format(j->pool.limit).text);
    ps_monitor_notice(
        j->session->monitor,
        "KV: room for %u tokens, which running requests and cached prefixes share (--kv-tokens)",
        j->session->sizing->workload.n_kv_pages * PS_PAGE_SLOTS);
    PS_TRY(ps_request_queue_create(&j->service.queue, n + options->max_queue, j->session->monitor,
                                   err));
    return ps_session_schedule(&j->scheduler, j->session, j->session->tokenizer, (uint32_t)context,
                               ps_request_queue_client(j->service.queue), err);
}

static json_t *describe(const job *j)
{
    const ps_session *session = j->session;
    const ps_workload *workload = &session->sizing->workload;
    const ps_chat_format *chat = j->frontend.model.chat;
    return json_pack(
        "{si ss sI so so ss sb so si sI sI so sb s{si sO}}", "version", 1, "build_info",
        "penstock " PS_VERSION, "started", (json_int_t)time(NULL), "model_alias",
        ps_json_of_string(j->frontend.model.name), "model_path",
        ps_json_of_string(session->gguf->path), "device", session->device->name, "simulated",
        ps_session_is_simulated(session), "plan", ps_summary_plan(session), "total_slots",
        (int)workload->n_sequences, "kv_tokens", (json_int_t)workload->n_kv_pages * PS_PAGE_SLOTS,
        "request_memory", (json_int_t)j->pool.limit, "chat_template",
        ps_json_of_string(chat ? ps_chat_format_source(chat) : NULL), "supports_tools",
        chat && ps_chat_format_calls(chat) != PS_CALLS_NONE, "default_generation_settings", "n_ctx",
        (int)workload->context, "params", j->frontend.model.defaults);
}

/* SIGTERM lets the work go on, even in mid-pass. Returns false after any other signal. */
static bool heed_signal(job *j)
{
    const int number = ps_console_signal();
    if (number == SIGTERM && j->scheduler && !j->is_draining) {
        j->is_draining = true;
        ps_request_queue_drain(j->service.queue);
        ps_monitor_notice(
            j->session->monitor,
            "finishing the requests that were accepted; another signal stops at once");
    }
    return !number || (number == SIGTERM && j->is_draining);
}

static bool show_progress(void *context, const ps_progress *progress)
{
    job *j = context;
    const ps_monitor *console = j->session->monitor;
    console->progress(console->context, progress);
    return heed_signal(j);
}

static ps_status work(job *j, ps_error *err)
{
    for (bool is_over = false; !is_over;) {
        if (!heed_signal(j))
            return ps_fail(err, PS_INTERRUPTED, "interrupted");
        const bool was_draining = j->is_draining;
        PS_TRY(ps_request_queue_step(j->service.queue, j->scheduler, &is_over, err));
        is_over &= was_draining;
    }
    return PS_OK;
}

static ps_status serve(job *j, const ps_options *options, ps_console *console, ps_error *err)
{
    PS_TRY(start_listening(j, options, console, err));
    PS_TRY(ps_command_open(&j->session, options, console, err));
    ps_session *session = j->session;
    PS_TRY(ps_chat_frontend_open(&j->frontend, session, j->options, PS_USUAL_CONTEXT, err));
    if (!j->frontend.model.chat)
        ps_monitor_notice(&console->monitor, "chats will be refused: %s",
                          j->frontend.model.why_no_chat.message);
    j->frontend.model.can_stream = true;
    j->session->watcher = (ps_monitor){.progress = show_progress, .context = j};
    PS_TRY(load(j, err));

    j->service = (ps_service){j->service.queue,
                              &j->frontend.model,
                              describe(j),
                              *ps_engine_costs(session->engine)->profile,
                              session->plan.device_tier,
                              &j->pool};
    if (!j->service.props)
        return ps_fail_memory(err, "the server's description");
    ps_server_provide(j->server, &j->service);
    ps_monitor_notice(&console->monitor, "ready: the base URL for clients is %s/v1",
                      ps_server_url(j->server));
    const ps_status status = work(j, err);
    const ps_phases phases = ps_request_queue_read(j->service.queue).phases;
    PS_TRY(ps_summary_tell_rates(session, &phases, status, err));
    return ps_summary_write_stats(session, j->options->stats_path, &phases.prefill, &phases.decode,
                                  json_object(), err);
}

ps_status ps_command_serve(const ps_options *options, ps_console *console, ps_error *err)
{
    signal(SIGPIPE, SIG_IGN); /* a log that nobody reads any more must not end it */
    mallopt(M_ARENA_MAX, 1);  /* or each thread's arena would keep its own high-water mark */
    mallopt(M_MMAP_THRESHOLD, 128 << 10); /* or it would rise, and large buffers stay when freed */
    job j = {options, .console = console};
    const ps_status status = serve(&j, options, console, err);
    if (j.is_draining && status != PS_INTERRUPTED)
        ps_console_forget_signal(); /* it was obeyed, so a failure has a cause of its own */
    ps_scheduler_destroy(j.scheduler);
    if (j.service.queue) {
        ps_error cause;
        ps_error_set(&cause, "the server has stopped: %s",
                     status == PS_OK ? "it was told to" : err->message);
        ps_request_queue_close(j.service.queue, &cause);
    }
    ps_server_stop(j.server);
    ps_request_queue_destroy(j.service.queue);
    json_decref(j.service.props);
    ps_chat_frontend_close(&j.frontend);
    return ps_command_close(j.session, status, err);
}
