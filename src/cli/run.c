/* penstock run: completes one prompt. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/write.h"
#include "cli/commands.h"
#include "runtime/library.h"
#include "runtime/summary.h"
#include "serve/api/text.h"

static const char *const end_names[] = {
    [PENSTOCK_END_TOKEN] = "end_token",
    [PENSTOCK_END_STOP] = "stop",
    [PENSTOCK_END_LENGTH] = "length",
};

typedef struct {
    const ps_options *options;
    ps_console *console;
    penstock_session *session;
    ps_prompt text;
    int32_t *prompt;
    penstock_result result;
    json_t *generated; /* the ids */
    ps_tokens yields;  /* how many each pass of decoding gave */
} job;

static ps_status write_text(void *context, const char *text, size_t length, ps_error *err)
{
    return ps_console_write(((job *)context)->console, text, length, err);
}

static ps_status save_logits(void *context, const float *logits, size_t n_logits, ps_error *err)
{
    const char *path = ((job *)context)->options->logits_path;
    return path ? ps_write_file(path, logits, n_logits * sizeof *logits, err) : PS_OK;
}

static ps_status keep_result(void *context, const penstock_result *result, ps_error *err)
{
    job *j = context;
    if (result->failure)
        return ps_fail(err, PS_BAD_INPUT, "%s", result->failure);
    j->result = *result;
    j->generated = ps_json_tokens(result->tokens, result->n_tokens);
    return j->generated ? PS_OK : ps_fail_memory(err, "the results");
}

static ps_status generate(job *j, ps_error *err)
{
    const ps_stats *decode = &j->session->phases.decode;
    for (bool is_idle = false; !is_idle;) {
        const uint64_t n_before = decode->n_rows;
        PS_TRY(penstock_step(j->session, &is_idle, err));
        if (decode->n_rows > n_before)
            PS_TRY(ps_tokens_append(&j->yields, (int32_t)(decode->n_rows - n_before), err));
    }
    return PS_OK;
}

static ps_status conclude(const job *j, uint32_t context, ps_error *err)
{
    const penstock_result *result = &j->result;
    ps_console_clear(j->console);
    fprintf(stderr, "finish: %s", end_names[result->end]);
    if (result->end == PENSTOCK_END_LENGTH &&
        result->n_tokens < (uint32_t)j->options->request.max_tokens)
        fprintf(stderr, " (the context of %u is full; -c sets it)", context);
    if (result->temperature > 0)
        fprintf(stderr, "; seed %" PRIu64, result->seed);
    fputc('\n', stderr);

    json_t *extra = json_pack("{sO ss sI so}", "tokens", j->generated, "finish",
                              end_names[result->end], "seed", (json_int_t)result->seed,
                              "pass_tokens", ps_json_tokens(j->yields.ids, j->yields.count));
    return ps_summary_write_stats(j->session, j->options->stats_path, extra, err);
}

static ps_status run(job *j, ps_error *err)
{
    penstock_request request = j->options->request;
    request.on_text = write_text;
    request.on_logits = save_logits;
    request.on_finish = keep_result;
    request.context = j;
    PS_TRY(ps_library_check_request(&request, err));
    PS_TRY(ps_options_prompt(&j->text, j->options, err));
    PS_TRY(ps_command_open(&j->session, j->options, j->console, err));
    PS_TRY(penstock_tokenize(j->session, j->text.bytes, j->text.length, &j->prompt,
                             &request.n_prompt, err));
    request.prompt = j->prompt;
    free(j->text.bytes); /* so that the budget need not cover it */
    j->text.bytes = NULL;

    const penstock_workload workload = {.size = sizeof workload, .request = &request};
    const penstock_placement *placement;
    PS_TRY(penstock_plan(j->session, &workload, &placement, err));
    PS_TRY(penstock_load(j->session, err));
    PS_TRY(penstock_submit(j->session, &request, err));
    PS_TRY(ps_summary_tell_rates(j->session, generate(j, err), err));
    return conclude(j, placement->context, err);
}

ps_status ps_command_run(const ps_options *options, ps_console *console, ps_error *err)
{
    job j = {options, .console = console};
    const ps_status status = run(&j, err);
    json_decref(j.generated);
    ps_tokens_free(&j.yields);
    free(j.prompt);
    free(j.text.bytes);
    return ps_command_close(j.session, status, err);
}
