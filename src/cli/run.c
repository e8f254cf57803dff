/* penstock run: completes one prompt. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/size.h"
#include "cli/commands.h"
#include "cli/outputs.h"
#include "cli/sampling.h"
#include "cli/task.h"
#include "runtime/source.h"
#include "runtime/summary.h"
#include "schedule/scheduler.h"
#include "serve/api/text.h"

/* With no -n and no -c, there is room for this much after the prompt. */
enum { USUAL_GENERATION = 4096 };

static const char *const end_names[PS_ENDS] = {
    [PS_END_TOKEN] = "end_token",
    [PS_END_STOP_STRING] = "stop",
    [PS_END_LENGTH] = "length",
};

typedef struct {
    const ps_options *options;
    ps_console *console;
    ps_session session;
    ps_prompt text;
    ps_tokens prompt;
    uint32_t context;
    ps_task task;
    bool has_started;
    ps_scheduler *scheduler;
    ps_phases phases;
    ps_end end;
    json_t *generated; /* the ids */
    ps_tokens yields;  /* how many each pass of decoding gave */
} job;

static ps_status prepare_prompt(job *j, ps_error *err)
{
    const ps_session *session = &j->session;
    const ps_options *options = j->options;
    PS_TRY(ps_prompt_encode(&j->prompt, &j->text, j->session.tokenizer, session->monitor, err));
    if (!j->prompt.count && ps_tokenizer_bos(j->session.tokenizer) == PS_NO_TOKEN)
        return ps_fail(err, PS_USAGE,
                       "the prompt is empty, and this model has no token to start from");
    if (!j->prompt.count)
        PS_TRY(ps_tokens_append(&j->prompt, ps_tokenizer_bos(j->session.tokenizer), err));

    const uint64_t n_after = options->n_predict < 0 ? USUAL_GENERATION : options->n_predict;
    PS_TRY(ps_session_context(session, j->prompt.count + n_after, &j->context, err));
    const ps_shape *shape = &session->model->shape;
    const bool can_grow =
        !shape->arch->learned_positions || j->prompt.count <= shape->trained_context;
    if (j->prompt.count > j->context)
        return ps_fail(err, PS_BAD_INPUT,
                       "the prompt has %zu tokens, and the context is %u; shorten it%s (the model "
                       "was trained for %u)",
                       j->prompt.count, j->context, can_grow ? ", or raise -c" : "",
                       shape->trained_context);
    return PS_OK;
}

static ps_status next_task(void *context, const ps_task **task, ps_error *err)
{
    (void)err;
    job *j = context;
    *task = j->has_started ? NULL : &j->task;
    j->has_started = true;
    return PS_OK;
}

static ps_status finish_task(void *context, const ps_task *task, const ps_outcome *outcome,
                             ps_error *err)
{
    (void)task;
    job *j = context;
    if (outcome->failure)
        return ps_fail(err, PS_BAD_INPUT, "%s", outcome->failure->message);
    j->end = outcome->end;
    j->generated = ps_json_tokens(outcome->tokens, outcome->n_tokens);
    return j->generated ? PS_OK : ps_fail_memory(err, "the results");
}

static ps_status write_text(void *context, const ps_task *task, const ps_outcome *so_far,
                            size_t n_new_bytes, ps_error *err)
{
    (void)task;
    return ps_console_write(((job *)context)->console,
                            so_far->text + so_far->text_length - n_new_bytes, n_new_bytes, err);
}

static ps_status save_logits(void *context, const ps_task *task, const float *logits, ps_error *err)
{
    (void)task;
    const job *j = context;
    const ps_session *session = &j->session;
    const char *path = j->options->logits_path;
    const size_t bytes = session->model->shape.dims[PS_DIM_VOCAB] * sizeof *logits;
    return path ? ps_write_file(path, logits, bytes, err) : PS_OK;
}

static ps_status load(job *j, ps_error *err)
{
    const uint32_t n_prompt = j->task.n_prompt;
    const bool caches_kv = ps_task_caches_kv(&j->task, j->context);
    const ps_workload workload = {.n_sequences = 1,
                                  .context = j->context,
                                  .rows = n_prompt,
                                  .logit_rows = 1,
                                  .n_kv_pages = caches_kv ? ps_pages_for(j->context) : 0,
                                  .transient_rows = caches_kv ? 0 : n_prompt,
                                  .n_state_slots = caches_kv};
    j->session.may_draft = caches_kv;
    j->session.has_work = true;
    PS_TRY(ps_session_load(&j->session, workload,
                           ps_tokenizer_memory_bytes(j->session.tokenizer) + j->text.length, err));
    const ps_client client = {next_task, finish_task, write_text, save_logits, j};
    return ps_session_schedule(&j->scheduler, &j->session, j->session.tokenizer, j->context, client,
                               err);
}

static ps_status generate(job *j, ps_error *err)
{
    for (bool is_idle = false; !is_idle;) {
        const uint64_t n_before = j->phases.decode.n_rows;
        PS_TRY(ps_scheduler_step(j->scheduler, &j->phases, &is_idle, err));
        if (j->phases.decode.n_rows > n_before)
            PS_TRY(
                ps_tokens_append(&j->yields, (int32_t)(j->phases.decode.n_rows - n_before), err));
    }
    return PS_OK;
}

static ps_status conclude(const job *j, ps_error *err)
{
    const ps_session *session = &j->session;
    const uint64_t seed = j->task.sampling.seed;
    ps_console_clear(j->console);
    fprintf(stderr, "finish: %s", end_names[j->end]);
    if (j->end == PS_END_LENGTH && json_array_size(j->generated) < j->task.max_tokens)
        fprintf(stderr, " (the context of %u is full; -c sets it)", j->context);
    if (j->task.sampling.temperature > 0)
        fprintf(stderr, "; seed %" PRIu64, seed);
    fputc('\n', stderr);

    json_t *extra =
        json_pack("{sO ss sI so}", "tokens", j->generated, "finish", end_names[j->end], "seed",
                  (json_int_t)seed, "pass_tokens", ps_json_tokens(j->yields.ids, j->yields.count));
    return ps_summary_write_stats(session, j->options->stats_path, &j->phases.prefill,
                                  &j->phases.decode, extra, err);
}

static ps_status run(job *j, const ps_options *options, ps_console *console, ps_error *err)
{
    PS_TRY(ps_options_task(&j->task, options, err));
    PS_TRY(ps_options_prompt(&j->text, options, err));
    PS_TRY(ps_session_open(&j->session, &options->runtime, &console->monitor, err));
    PS_TRY(ps_outputs_check(options, err));
    PS_TRY(ps_sampling_settle(&j->task.sampling, options, j->session.gguf, err));
    PS_TRY(prepare_prompt(j, err));
    j->task.prompt = j->prompt.ids;
    j->task.n_prompt = (uint32_t)j->prompt.count;
    PS_TRY(load(j, err));
    PS_TRY(ps_summary_tell_rates(&j->session, &j->phases, generate(j, err), err));
    return conclude(j, err);
}

ps_status ps_command_run(const ps_options *options, ps_console *console, ps_error *err)
{
    job j = {options, .console = console};
    const ps_status status = run(&j, options, console, err);
    ps_scheduler_destroy(j.scheduler);
    json_decref(j.generated);
    ps_tokens_free(&j.yields);
    ps_tokens_free(&j.prompt);
    free(j.text.bytes);
    return ps_session_close(&j.session, status, err);
}
