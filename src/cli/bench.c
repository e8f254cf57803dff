/* penstock bench: prompt and generation rates on random tokens, as llama-bench measures them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/summary.h"
#include "engine/generate.h"

enum { MAX_REPETITIONS = 1000 };

typedef struct {
    ps_session session;
    int32_t *tokens; /* enough for the longest test */
    ps_random random;
    char model_type[64];
    json_t *rows;
    ps_tally prefill, decode;
} bench;

typedef struct {
    bool is_prompt;
    uint32_t n_tokens;
    ps_tally tally;
    double seconds[MAX_REPETITIONS], rates[MAX_REPETITIONS];
} test;

static double mean(const double *values, uint32_t count)
{
    double sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += values[i];
    return sum / count;
}

static double deviation(const double *values, uint32_t count)
{
    const double centre = mean(values, count);
    double squares = 0;
    for (uint32_t i = 0; i < count; i++)
        squares += (values[i] - centre) * (values[i] - centre);
    return count > 1 ? sqrt(squares / (count - 1)) : 0;
}

static ps_status feed(bench *b, uint32_t n_tokens, uint32_t step, ps_tally *tally, ps_error *err)
{
    const ps_session *session = &b->session;
    for (uint32_t i = 0; i < n_tokens; i++)
        b->tokens[i] =
            (int32_t)ps_random_below(&b->random, session->model->shape.dims[PS_DIM_VOCAB]);
    ps_engine_roll_back(session->engine, 0, 0);
    ps_engine_expect(session->engine, step);
    const float *logits;
    for (uint32_t first = 0; first < n_tokens; first += step)
        PS_TRY(ps_generate_feed(session->engine, b->tokens + first, step, &logits, tally, err));
    return PS_OK;
}

static ps_status measure(bench *b, test *t, ps_error *err)
{
    for (uint32_t i = 0; i < b->session.options->repetitions; i++) {
        const double before = ps_summary_seconds(&b->session, &t->tally);
        PS_TRY(feed(b, t->n_tokens, t->is_prompt ? t->n_tokens : 1, &t->tally, err));
        t->seconds[i] = ps_summary_seconds(&b->session, &t->tally) - before;
        t->rates[i] = t->n_tokens / t->seconds[i];
    }
    ps_tally_add(t->is_prompt ? &b->prefill : &b->decode, &t->tally);
    return PS_OK;
}

static const char *backend(const ps_session *session)
{
    if (session->device->is_host)
        return "CPU";
    return ps_session_is_simulated(session) ? "CUDA (simulated)" : "CUDA";
}

/* As -ngl would give them: the output counts as a layer more. */
static uint32_t gpu_layers(const ps_session *session)
{
    return session->plan.layers[PS_VRAM] +
           (session->plan.places[session->model->n_units - 1].home == PS_VRAM);
}

static double predicted_rate(const test *t)
{
    return (double)t->tally.n_rows / t->tally.predicted.seconds;
}

static ps_status report_md(bench *b, const test *t, ps_error *err)
{
    const ps_session *session = &b->session;
    const uint32_t n = session->options->repetitions;
    char name[24];
    snprintf(name, sizeof name, "%s%u", t->is_prompt ? "pp" : "tg", t->n_tokens);
    char line[512];
    snprintf(line, sizeof line,
             "| %-20s | %10s | %8.2f B | %-7s | %3u | %7s | %9.2f ± %7.2f | %9.2f |\n",
             b->model_type, ps_size_format(session->model->bytes).text,
             (double)session->model->n_params / 1e9, backend(session), gpu_layers(session), name,
             mean(t->rates, n), deviation(t->rates, n), predicted_rate(t));
    return ps_console_write(session->console, line, strlen(line), err);
}

static json_t *samples_json(const double *values, uint32_t count, bool as_ns)
{
    json_t *array = json_array();
    for (uint32_t i = 0; array && i < count; i++) {
        if (json_array_append_new(array, as_ns ? json_integer(llround(values[i] * 1e9))
                                               : json_real(values[i]))) {
            json_decref(array);
            array = NULL;
        }
    }
    return array;
}

static ps_status report_json(bench *b, const test *t, ps_error *err)
{
    const ps_session *session = &b->session;
    const ps_device *device = session->device;
    const uint32_t n = session->options->repetitions;
    char when[32];
    const time_t now = time(NULL);
    strftime(when, sizeof when, "%FT%TZ", gmtime_r(&now, &(struct tm){0}));
    json_t *filename = json_string(session->gguf->path); /* NULL unless it is UTF-8 */

    /* llama-bench's keys, and from `device` on penstock's own. */
    /* clang-format off */
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"build_commit", json_string("penstock " PS_VERSION)},
        {"cpu_info", json_string(device->is_host ? device->name : "")},
        {"gpu_info", json_string(device->is_host ? "" : device->name)},
        {"backends", json_string(backend(session))},
        {"model_filename", filename ? filename : json_null()},
        {"model_type", json_string(b->model_type)},
        {"model_size", json_integer((json_int_t)session->model->bytes)},
        {"model_n_params", json_integer((json_int_t)session->model->n_params)},
        {"n_batch", json_integer(session->plan.pass_rows)},
        {"n_ubatch", json_integer(session->sizing->workload.tile_rows)},
        {"n_threads", json_integer(session->devices.n_threads)},
        {"type_k", json_string("f16")},
        {"type_v", json_string("f16")},
        {"n_gpu_layers", json_integer(gpu_layers(session))},
        {"n_prompt", json_integer(t->is_prompt ? t->n_tokens : 0)},
        {"n_gen", json_integer(t->is_prompt ? 0 : t->n_tokens)},
        {"n_depth", json_integer(0)},
        {"test_time", json_string(when)},
        {"avg_ns", json_integer(llround(mean(t->seconds, n) * 1e9))},
        {"stddev_ns", json_integer(llround(deviation(t->seconds, n) * 1e9))},
        {"avg_ts", json_real(mean(t->rates, n))},
        {"stddev_ts", json_real(deviation(t->rates, n))},
        {"samples_ns", samples_json(t->seconds, n, true)},
        {"samples_ts", samples_json(t->rates, n, false)},
        {"device", json_string(device->name)},
        {"simulated", json_boolean(ps_session_is_simulated(session))},
        {"predicted_ts", json_real(predicted_rate(t))},
        {"passes", json_integer((json_int_t)t->tally.n_passes)},
        {"seconds", json_real(ps_summary_seconds(session, &t->tally))},
        {"link_bytes", json_integer((json_int_t)t->tally.traffic.link_bytes)},
        {"disk_bytes", json_integer((json_int_t)t->tally.traffic.disk_bytes)},
    };
    /* clang-format on */
    json_t *row = json_object();
    int failed = 0;
    for (size_t i = 0; i < PS_COUNT(fields); i++)
        failed |= json_object_set_new(row, fields[i].key, fields[i].value);
    failed |= json_array_append_new(b->rows, row);
    return failed ? ps_fail_memory(err, "the results") : PS_OK;
}

static ps_status run_tests(bench *b, const ps_count_list *sizes, bool is_prompt, ps_error *err)
{
    for (size_t i = 0; i < sizes->count; i++) {
        if (!sizes->items[i])
            continue;
        test t = {.is_prompt = is_prompt, .n_tokens = sizes->items[i]};
        PS_TRY(measure(b, &t, err));
        PS_TRY((b->session.options->format == PS_FORMAT_MD ? report_md : report_json)(b, &t, err));
    }
    return PS_OK;
}

static uint32_t largest(const ps_count_list *sizes)
{
    uint32_t most = 0;
    for (size_t i = 0; i < sizes->count; i++)
        most = PS_MAX(most, sizes->items[i]);
    return most;
}

static ps_status prepare(bench *b, const ps_options *options, ps_console *console, ps_error *err)
{
    const uint32_t prompt_rows = largest(&options->prompt_sizes);
    const uint32_t longest = PS_MAX(prompt_rows, largest(&options->generation_sizes));
    if (!longest)
        return ps_fail(err, PS_USAGE, "there is nothing to time: -p and -n are both 0");
    if (options->repetitions > MAX_REPETITIONS)
        return ps_fail(err, PS_USAGE, "-r takes at most %d", MAX_REPETITIONS);
    PS_TRY(ps_session_open(&b->session, options, console, err));
    const ps_model *model = b->session.model;
    uint32_t context;
    PS_TRY(ps_session_context(&b->session, longest, &context, err));
    if (longest > context)
        return ps_fail(err, PS_USAGE,
                       "a test has %u tokens, and the context is %u; lower -p or -n, or raise -c",
                       longest, context);

    snprintf(b->model_type, sizeof b->model_type, "%s %.3gB %s", model->shape.arch->name,
             (double)model->n_params / 1e9, ps_quant_find(model->main_type)->name);
    b->tokens = calloc(longest, sizeof *b->tokens);
    b->rows = json_array();
    if (!b->tokens || !b->rows)
        return ps_fail_memory(err, "the tests");
    PS_TRY(ps_session_load(&b->session, context, PS_MAX(prompt_rows, 1), 0, err));
    /* One pass untimed, so that each timed one finds the rings as a pass before it left them. */
    return feed(b, 1, 1, &(ps_tally){0}, err);
}

static ps_status run(bench *b, const ps_options *options, ps_console *console, ps_error *err)
{
    static const char heading[] = "| model                |       size |     params | backend | "
                                  "ngl |    test |                 t/s | predicted |\n"
                                  "| -------------------- | ---------: | ---------: | ------- | "
                                  "--: | ------: | ------------------: | --------: |\n";
    PS_TRY(prepare(b, options, console, err));
    if (options->format == PS_FORMAT_MD)
        PS_TRY(ps_console_write(console, heading, strlen(heading), err));
    PS_TRY(run_tests(b, &options->prompt_sizes, true, err));
    PS_TRY(run_tests(b, &options->generation_sizes, false, err));
    if (options->format == PS_FORMAT_JSON)
        PS_TRY(ps_write_json(console, NULL, json_incref(b->rows), JSON_INDENT(2), err));
    return ps_summary_write_stats(&b->session, &b->prefill, &b->decode, json_object(), err);
}

ps_status ps_command_bench(const ps_options *options, ps_console *console, ps_error *err)
{
    bench b = {0};
    const ps_status status = run(&b, options, console, err);
    json_decref(b.rows);
    free(b.tokens);
    return ps_session_close(&b.session, status, err);
}
