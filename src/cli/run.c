/* penstock run: completes one prompt. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/size.h"
#include "cli/commands.h"
#include "cli/source.h"
#include "cli/summary.h"
#include "engine/generate.h"

/* With no -n and no -c, there is room for this much after the prompt. */
enum { USUAL_GENERATION = 4096 };

static const char *const end_names[PS_ENDS] = {
    [PS_END_TOKEN] = "end_token",
    [PS_END_STOP_STRING] = "stop",
    [PS_END_LENGTH] = "length",
};

typedef struct {
    ps_session session;
    ps_prompt text;
    ps_tokenizer *tokenizer;
    ps_tokens prompt;
    uint32_t context;
    uint64_t seed;
    ps_generation generation;
    ps_tally prefill;
    ps_generated generated;
} job;

static ps_status prepare_prompt(job *j, ps_error *err)
{
    const ps_session *session = &j->session;
    const ps_options *options = session->options;
    PS_TRY(ps_tokenizer_create(&j->tokenizer, session->gguf, &session->console->monitor, err));
    PS_TRY(ps_prompt_encode(&j->prompt, &j->text, j->tokenizer, &session->console->monitor, err));
    if (!j->prompt.count && ps_tokenizer_bos(j->tokenizer) == PS_NO_TOKEN)
        return ps_fail(err, PS_USAGE,
                       "the prompt is empty, and this model has no token to start from");
    if (!j->prompt.count)
        PS_TRY(ps_tokens_append(&j->prompt, ps_tokenizer_bos(j->tokenizer), err));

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

static ps_status prepare_sampler(job *j, ps_error *err)
{
    const ps_options *options = j->session.options;
    ps_sampler_params params = options->sampling;
    params.repeat_last_n = PS_MIN((uint32_t)options->repeat_last_n, j->context);
    if (params.seed == PS_UNSET) {
        uint32_t fresh = 0;
        if (getentropy(&fresh, sizeof fresh) != 0)
            return ps_fail(err, PS_IO, "cannot draw a random seed; give --seed");
        params.seed = fresh;
    }
    j->seed = params.seed;

    /* A padded embedding table has rows that are no tokens. */
    const uint32_t n_vocab =
        PS_MIN(j->session.model->shape.dims[PS_DIM_VOCAB], ps_tokenizer_size(j->tokenizer));
    PS_TRY(ps_sampler_create(&j->generation.sampler, n_vocab, &params, err));
    for (uint32_t token = 0; options->ignore_eos && token < n_vocab; token++)
        if (ps_tokenizer_is_end(j->tokenizer, (int32_t)token))
            PS_TRY(ps_sampler_bias(j->generation.sampler, token, -INFINITY, err));
    for (size_t i = 0; i < j->prompt.count; i++)
        if ((uint32_t)j->prompt.ids[i] < n_vocab) /* the pass refuses any other */
            ps_sampler_accept(j->generation.sampler, (uint32_t)j->prompt.ids[i]);
    return PS_OK;
}

static ps_status complete(job *j, ps_error *err)
{
    const ps_session *session = &j->session;
    const ps_options *options = session->options;
    const float *logits = NULL;
    PS_TRY(ps_generate_feed(session->engine, j->prompt.ids, j->prompt.count, &logits, &j->prefill,
                            err));
    if (options->logits_path)
        PS_TRY(ps_write_file(options->logits_path, logits,
                             session->model->shape.dims[PS_DIM_VOCAB] * sizeof *logits, err));
    j->generation.tokenizer = j->tokenizer;
    j->generation.max_tokens = (uint32_t)options->n_predict;
    j->generation.write = ps_console_write;
    j->generation.context = session->console;
    return ps_generate(session->engine, &j->generation, logits, &j->generated, err);
}

static ps_status conclude(const job *j, ps_error *err)
{
    const ps_session *session = &j->session;
    const ps_generated *generated = &j->generated;
    ps_console_clear(session->console);
    fprintf(stderr, "finish: %s", end_names[generated->end]);
    if (generated->end == PS_END_LENGTH && generated->tokens.count < j->generation.max_tokens)
        fprintf(stderr, " (the context of %u is full; -c sets it)", j->context);
    if (session->options->sampling.temperature > 0)
        fprintf(stderr, "; seed %" PRIu64, j->seed);
    fputc('\n', stderr);

    json_t *extra = json_pack("{so ss sI}", "tokens",
                              ps_json_tokens(generated->tokens.ids, generated->tokens.count),
                              "finish", end_names[generated->end], "seed", (json_int_t)j->seed);
    return ps_summary_write_stats(session, &j->prefill, &generated->tally, extra, err);
}

static ps_status run(job *j, const ps_options *options, ps_console *console, ps_error *err)
{
    PS_TRY(ps_sampler_check(&options->sampling, err));
    PS_TRY(
        ps_stream_create(&j->generation.stream, options->stops.items, options->stops.count, err));
    PS_TRY(ps_prompt_read(&j->text, options, err));
    PS_TRY(ps_session_open(&j->session, options, console, err));
    PS_TRY(prepare_prompt(j, err));
    PS_TRY(prepare_sampler(j, err));
    const ps_workload workload = {.n_sequences = 1,
                                  .context = j->context,
                                  .rows = (uint32_t)j->prompt.count,
                                  .logit_rows = 1};
    PS_TRY(ps_session_load(&j->session, workload,
                           ps_tokenizer_memory_bytes(j->tokenizer) + j->text.length, err));

    const ps_status status = complete(j, err);
    ps_summary_print(&j->session, "prefill", &j->prefill); /* also after Ctrl-C */
    ps_summary_print(&j->session, "decode", &j->generated.tally);
    return status == PS_OK ? conclude(j, err) : status;
}

ps_status ps_command_run(const ps_options *options, ps_console *console, ps_error *err)
{
    job j = {0};
    const ps_status status = run(&j, options, console, err);
    ps_tokens_free(&j.generated.tokens);
    ps_sampler_destroy(j.generation.sampler);
    ps_stream_destroy(j.generation.stream);
    ps_tokens_free(&j.prompt);
    ps_tokenizer_destroy(j.tokenizer);
    free(j.text.bytes);
    return ps_session_close(&j.session, status, err);
}
