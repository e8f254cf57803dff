#include "tools/perplexity/perplexity.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/bom.h"
#include "base/size.h"
#include "runtime/summary.h"
#include "runtime/work.h"

enum { USUAL_CHUNK = 512, LEAST_CHUNK = 5 }; /* the least with two losses, and so a deviation */

/* Of losses: the negated log-probabilities. */
typedef struct {
    uint64_t count;
    double sum, squares;
} losses;

typedef struct {
    ps_task task;
    losses losses; /* a count of 0 until it has finished */
} chunk;

typedef struct {
    const ps_perplexity_request *request;
    ps_session *session;
    ps_tokens tokens;
    bool has_bos;
    ps_demand demand;
    chunk *chunks;
    size_t n_chunks, n_started, n_added;
    losses total; /* of the first n_added */
} job;

static size_t valid_utf8_length(const ps_prompt *text)
{
    size_t at = 0;
    while (at < text->length) {
        utf8proc_int32_t unused;
        const utf8proc_ssize_t n = utf8proc_iterate((const utf8proc_uint8_t *)text->bytes + at,
                                                    (utf8proc_ssize_t)(text->length - at), &unused);
        if (n < 0)
            break;
        at += (size_t)n;
    }
    return at;
}

/* What an editor adds changes the figure. Taking it out would part the figure from
 * llama-perplexity's for the same file, so it stays, and the user is told. */
void ps_perplexity_remark(const ps_prompt *text, const char *name, const ps_monitor *monitor)
{
    static const char effect[] = "scored as text, as in llama-perplexity";
    if (ps_bom_length(text->bytes, text->length))
        ps_monitor_notice(monitor, "%s begins with a byte order mark, which is %s", name, effect);
    if (memmem(text->bytes, text->length, "\r\n", 2))
        ps_monitor_notice(monitor,
                          "%s has CRLF line ends, which are %s; with LF the figure would differ",
                          name, effect);
    const size_t n_valid = valid_utf8_length(text);
    if (n_valid < text->length)
        ps_monitor_notice(monitor, "%s is not UTF-8 at byte %zu, so the figure may mean little",
                          name, n_valid + 1);
}

/* BOS if the model wants it, never EOS, and the spellings of control tokens as plain text. */
static ps_status tokenize(job *j, ps_prompt *text, ps_error *err)
{
    const ps_monitor *monitor = j->session->monitor;
    ps_tokens *tokens = &j->tokens;
    if (text->length && text->bytes[text->length - 1] == '\n')
        text->length--;
    PS_TRY(ps_tokenizer_encode(j->session->tokenizer, "", 0, PS_ADD_SPECIAL, tokens, err));
    j->has_bos = tokens->count && tokens->ids[0] == ps_tokenizer_bos(j->session->tokenizer);
    tokens->count = j->has_bos;
    PS_TRY(ps_tokenizer_encode(j->session->tokenizer, text->bytes, text->length, 0, tokens, err));
    free(text->bytes);
    *text = (ps_prompt){0};
    if (tokens->n_lost_bytes)
        ps_monitor_notice(monitor, "the model's vocabulary cannot spell %zu of the text's bytes",
                          tokens->n_lost_bytes);

    const uint32_t n_vocab = j->session->model->shape.n_vocab;
    for (size_t i = 0; i < tokens->count; i++)
        if ((uint32_t)tokens->ids[i] >= n_vocab)
            return ps_fail(err, PS_BAD_INPUT,
                           "the text has token %d, and the model has embeddings for only %u",
                           tokens->ids[i], n_vocab);
    return PS_OK;
}

static ps_status count_chunks(job *j, ps_error *err)
{
    PS_TRY(ps_session_context(j->session, USUAL_CHUNK, &j->demand.context, err));
    const uint32_t length = j->demand.context;
    if (length < LEAST_CHUNK)
        return ps_fail(err, PS_USAGE, "a chunk of %u is too short to score; -c takes %d or more",
                       length, LEAST_CHUNK);
    const size_t n_whole = j->tokens.count / length;
    if (!n_whole)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s is too short: a chunk takes %u tokens, and it has %zu; give a longer "
                       "text%s",
                       j->request->name, length, j->tokens.count,
                       j->tokens.count >= LEAST_CHUNK ? ", or lower -c" : "");
    j->n_chunks =
        j->request->n_chunks < 0 ? n_whole : PS_MIN(n_whole, (size_t)j->request->n_chunks);
    ps_monitor_notice(j->session->monitor, "the text has %zu tokens; scoring %zu chunk%s of %u",
                      j->tokens.count, j->n_chunks, j->n_chunks == 1 ? "" : "s", length);
    return PS_OK;
}

static ps_status cut_chunks(job *j, ps_error *err)
{
    j->chunks = calloc(j->n_chunks, sizeof *j->chunks);
    if (!j->chunks)
        return ps_fail_memory(err, "the chunks");
    const uint32_t length = j->demand.context;
    for (size_t i = 0; i < j->n_chunks; i++) {
        int32_t *ids = j->tokens.ids + i * length;
        if (j->has_bos)
            ids[0] = ps_tokenizer_bos(j->session->tokenizer);
        j->chunks[i].task = (ps_task){.prompt = ids,
                                      .n_prompt = length,
                                      .sampling = ps_sampler_defaults,
                                      .n_scored = length - 1 - length / 2,
                                      .context = &j->chunks[i]};
        ps_demand_add(&j->demand, &j->chunks[i].task,
                      i ? ps_common_prefix(ids - length, length, ids, length) : 0);
    }
    return PS_OK;
}

static double perplexity(const losses *l)
{
    return exp(l->sum / (double)l->count);
}

/* The standard error of the mean loss, carried through the exponential. */
static double uncertainty(const losses *l)
{
    const double n = (double)l->count;
    const double mean = l->sum / n;
    return perplexity(l) * sqrt(fmax(l->squares / n - mean * mean, 0) / (n - 1));
}

enum { FIGURES_BYTES = 1024 }; /* %f spells the largest double in 309 digits */

/* In the text's order, whatever order they finished in. */
static ps_status add_finished(job *j, ps_error *err)
{
    while (j->n_added < j->n_chunks && j->chunks[j->n_added].losses.count) {
        const losses *next = &j->chunks[j->n_added++].losses;
        j->total.count += next->count;
        j->total.sum += next->sum;
        j->total.squares += next->squares;
        char line[FIGURES_BYTES];
        snprintf(line, sizeof line, "[%zu]%.4f,%s", j->n_added, perplexity(&j->total),
                 j->n_added == j->n_chunks ? "\n" : "");
        PS_TRY(j->request->out.write(j->request->out.context, line, strlen(line), err));
    }
    return PS_OK;
}

static ps_status next_chunk(void *context, const ps_task **task, ps_error *err)
{
    (void)err;
    job *j = context;
    *task = j->n_started < j->n_chunks ? &j->chunks[j->n_started++].task : NULL;
    return PS_OK;
}

static ps_status finish_chunk(void *context, const ps_task *task, const ps_outcome *outcome,
                              ps_error *err)
{
    job *j = context;
    chunk *c = task->context;
    if (outcome->failure)
        return ps_fail(err, PS_BAD_INPUT, "chunk %td: %s", c - j->chunks + 1,
                       outcome->failure->message);
    c->losses.count = task->n_scored;
    for (uint32_t i = 0; i < task->n_scored; i++) {
        const double loss = -(double)outcome->prompt_logprobs[i].logprob;
        c->losses.sum += loss;
        c->losses.squares += loss * loss;
    }
    return add_finished(j, err);
}

static ps_status conclude(const job *j, ps_error *err)
{
    const losses *total = &j->total;
    if (!isfinite(uncertainty(total)))
        return ps_fail(err, PS_BAD_INPUT,
                       "the perplexity overflows, at a mean loss of %g; the model may be damaged",
                       total->sum / (double)total->count);
    char line[FIGURES_BYTES];
    snprintf(line, sizeof line, "Final estimate: PPL = %.4f +/- %.5f\n", perplexity(total),
             uncertainty(total));
    PS_TRY(j->request->out.write(j->request->out.context, line, strlen(line), err));
    json_t *extra =
        json_pack("{sf sf sI sI sI}", "perplexity", perplexity(total), "uncertainty",
                  uncertainty(total), "chunks", (json_int_t)j->n_chunks, "chunk_tokens",
                  (json_int_t)j->demand.context, "scored_tokens", (json_int_t)total->count);
    return ps_summary_write_stats(j->session, j->request->stats_path, extra, err);
}

static ps_status run(job *j, ps_prompt *text, ps_error *err)
{
    PS_TRY(tokenize(j, text, err));
    PS_TRY(count_chunks(j, err));
    PS_TRY(cut_chunks(j, err));
    const ps_job work = {
        .name = "scoring",
        .demand = j->demand,
        .most_sequences = j->request->most_sequences,
        .client = {.next = next_chunk, .finish = finish_chunk, .context = j},
        .held_bytes = j->tokens.capacity * sizeof *j->tokens.ids + j->n_chunks * sizeof *j->chunks,
    };
    PS_TRY(ps_work_through(j->session, &work, err));
    return conclude(j, err);
}

ps_status ps_perplexity_run(ps_session *session, const ps_perplexity_request *request,
                            ps_prompt *text, ps_error *err)
{
    job j = {request, .session = session};
    const ps_status status = run(&j, text, err);
    free(j.chunks);
    ps_tokens_free(&j.tokens);
    return status;
}
