/* One result of bench, as a JSON object. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/size.h"
#include "cli/bench.h"
#include "runtime/summary.h"
#include "tools/html/markup.h"

/* In this order in every row: llama-bench's, and from `device` on penstock's own. */
/* clang-format off */
static const char *const keys[] = {
    "build_commit", "cpu_info", "gpu_info", "backends", "model_filename", "model_type",
    "model_size", "model_n_params", "n_batch", "n_ubatch", "n_threads", "type_k", "type_v",
    "n_gpu_layers", "n_prompt", "n_gen", "n_depth", "test_time", "avg_ns", "stddev_ns", "avg_ts",
    "stddev_ts", "samples_ns", "samples_ts",

    "device", "simulated", "test", "mode", "n_parallel", "asked_gpu_layers", "asked_ubatch",
    "vram_budget", "ram_budget", "vram_layers", "ram_layers", "disk_layers", "resident_share",
    "vram_bytes", "ram_bytes", "predicted_ts", "bottleneck", "link_utilisation", "disk_utilisation",
    "passes", "seconds", "link_bytes", "disk_bytes", "cpu_bytes", "note", "error", "version",

    "draft", "draft_nodes", "guesses_per_pass", "tokens_per_pass", "draft_seconds", "text",
    "loops_after",

    "n_cpu_moe", "experts_used", "expert_hit_rate",
};
/* clang-format on */

ps_status ps_result_set(json_t *row, const ps_field *fields, size_t n_fields, ps_error *err)
{
    int failed = 0;
    for (size_t i = 0; i < n_fields; i++)
        failed |= json_object_set_new(row, fields[i].key, fields[i].value);
    return failed ? ps_fail_memory(err, "the results") : PS_OK;
}

ps_status ps_result_add_note(json_t *notes, json_t *row, const char *note, ps_error *err)
{
    const char *before = ps_result_text(row, "note");
    if (row)
        PS_TRY(ps_result_set(
            row, &(ps_field){"note", json_sprintf("%s%s%s", before, *before ? " " : "", note)}, 1,
            err));
    return ps_result_set(notes, &(ps_field){note, json_null()}, 1, err);
}

json_t *ps_result_plain(const char *text)
{
    char *plain = ps_markup_plain(text);
    json_t *value = json_string(plain);
    free(plain);
    return value;
}

double ps_result_number(const json_t *row, const char *key)
{
    const json_t *value = json_object_get(row, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *ps_result_text(const json_t *row, const char *key)
{
    const char *text = json_string_value(json_object_get(row, key));
    return text ? text : "";
}

bool ps_result_is_peer(const json_t *row)
{
    return strcmp(ps_result_text(row, "mode"), "peer") == 0;
}

static json_t *real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *whole(uint64_t value)
{
    return value == PS_UNSET ? json_null() : json_integer((json_int_t)PS_MIN(value, INT64_MAX));
}

static const char *backend(const ps_session *session)
{
    if (session->device->is_host)
        return "CPU";
    return ps_session_is_simulated(session) ? "CUDA (simulated)" : "CUDA";
}

static json_t *test_name(ps_bench_test test, uint32_t depth)
{
    const char *kind = test.n_gen ? "tg" : "pp";
    const uint32_t length = test.n_prompt + test.n_gen;
    return depth ? json_sprintf("%s%u @ d%u", kind, length, depth)
                 : json_sprintf("%s%u", kind, length);
}

static json_t *file_name(const char *path)
{
    json_t *exact = json_string(path); /* NULL unless it is UTF-8 */
    return exact ? exact : ps_result_plain(path);
}

ps_status ps_result_create(json_t **out, const ps_session *session, ps_bench_test test,
                           ps_error *err)
{
    const ps_options *options = ps_bench_options(session);
    const ps_model *model = session->model;
    const ps_device *device = session->device;
    json_t *row = *out = json_object();
    for (size_t i = 0; i < PS_COUNT(keys); i++)
        PS_TRY(ps_result_set(row, &(ps_field){keys[i], json_null()}, 1, err));

    char when[32];
    const time_t now = time(NULL);
    strftime(when, sizeof when, "%FT%TZ", gmtime_r(&now, &(struct tm){0}));
    const uint32_t n_asked =
        PS_MIN((uint32_t)options->runtime.gpu_layers, model->shape.n_layers + 1);
    const ps_field fields[] = {
        {"build_commit", json_string("penstock " PS_VERSION)},
        {"cpu_info", json_string(session->devices.cpu->name)},
        {"gpu_info", json_string(device->is_host ? "" : device->name)},
        {"backends", json_string(backend(session))},
        {"model_filename", file_name(session->gguf->path)},
        {"model_type",
         json_sprintf("%s %.3gB %s", model->shape.arch->name, (double)model->n_params / 1e9,
                      ps_quant_find(model->main_type)->name)},
        {"model_size", whole(model->bytes)},
        {"model_n_params", whole(model->n_params)},
        {"n_threads", whole(session->devices.n_threads)},
        {"type_k", json_string(ps_kv_type_names[options->runtime.key_type])},
        {"type_v", json_string(ps_kv_type_names[options->runtime.value_type])},
        {"n_prompt", whole(test.n_prompt)},
        {"n_gen", whole(test.n_gen)},
        {"n_depth", whole(options->depth)},
        {"test_time", json_string(when)},
        {"device", json_string(device->name)},
        {"simulated", json_boolean(ps_session_is_simulated(session))},
        {"test", test_name(test, options->depth)},
        {"mode", json_string(ps_mode_names[options->runtime.mode])},
        {"n_parallel", whole(options->n_parallel)},
        {"asked_gpu_layers",
         whole(options->runtime.gpu_layers == PS_FILL_BUDGET ? PS_UNSET : n_asked)},
        {"asked_ubatch",
         whole(options->runtime.ubatch_rows ? options->runtime.ubatch_rows : PS_UNSET)},
        {"vram_budget", whole(options->runtime.vram_budget)},
        {"ram_budget", whole(options->runtime.ram_budget)},
        {"version", whole(1)},
    };
    return ps_result_set(row, fields, PS_COUNT(fields), err);
}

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

static json_t *nanoseconds(double seconds)
{
    return json_integer(llround(seconds * 1e9));
}

static json_t *samples(const double *values, uint32_t count, json_t *(*convert)(double))
{
    json_t *array = json_array();
    for (uint32_t i = 0; array && i < count; i++) {
        if (json_array_append_new(array, convert(values[i]))) {
            json_decref(array);
            array = NULL;
        }
    }
    return array;
}

/* Of the weights that a pass may read, those that the main device has at hand: ring residents too.
 */
static double resident_share(const ps_session *session, uint32_t n_rows, uint32_t n_sequences)
{
    const ps_plan *plan = &session->plan;
    const ps_pass_load load = {n_rows, n_sequences, n_sequences, .mean_slots = 1};
    const ps_split split = ps_cost_best_split(ps_engine_costs(session->engine), load);
    double bytes[2] = {0};
    for (uint32_t unit = 0; unit < session->model->n_units; unit++) {
        const ps_place *place = &plan->places[unit];
        bytes[place->home == plan->device_tier || ps_placement_of(place, split) == PS_IN_VRAM] +=
            (double)session->model->units[unit].image.bytes;
        const ps_experts_size *experts = &session->sizing->units[unit].experts;
        const uint32_t n_slots = place->expert_slots[plan->device_tier];
        bytes[true] += (double)(n_slots * experts->bytes);
        bytes[false] += (double)((experts->count - n_slots) * experts->bytes);
    }
    return bytes[true] / (bytes[true] + bytes[false]);
}

static double utilisation(uint64_t bytes, double rate, double seconds)
{
    return bytes ? (double)bytes / (rate * seconds) : 0;
}

ps_status ps_result_add_timing(json_t *row, const ps_session *session, ps_bench_test test,
                               const ps_timing *timing, ps_error *err)
{
    const ps_plan *plan = &session->plan;
    const ps_profile *profile = ps_engine_costs(session->engine)->profile;
    const ps_stats *stats = &timing->stats;
    const ps_traffic *traffic = &stats->traffic;
    const double seconds = ps_summary_seconds(session, stats);
    const uint32_t n = ps_bench_options(session)->repetitions;
    const uint32_t n_sequences = PS_MIN(ps_bench_options(session)->n_parallel, plan->pass_rows);
    const uint32_t n_draft_tokens = (uint32_t)(stats->n_drafted / stats->n_passes);
    const uint32_t n_rows =
        test.n_gen ? n_sequences + n_draft_tokens : PS_MIN(test.n_prompt, plan->pass_rows);
    double rates[PS_MAX_REPETITIONS];
    for (uint32_t i = 0; i < n; i++)
        rates[i] = (double)stats->n_rows / n / timing->seconds[i];

    /* As -ngl would give them: the output counts as a layer more. */
    const bool has_output = plan->places[session->model->n_units - 1].home == PS_VRAM;
    const double link_use = utilisation(traffic->link_bytes, profile->link_rate, seconds);
    const ps_field fields[] = {
        {"n_batch", whole(plan->pass_rows)},
        {"n_ubatch", whole(session->sizing->workload.ubatch_rows)},
        {"n_gpu_layers", whole(plan->layers[PS_VRAM] + has_output)},
        {"avg_ns", nanoseconds(mean(timing->seconds, n))},
        {"stddev_ns", nanoseconds(deviation(timing->seconds, n))},
        {"avg_ts", real(mean(rates, n))},
        {"stddev_ts", real(deviation(rates, n))},
        {"samples_ns", samples(timing->seconds, n, nanoseconds)},
        {"samples_ts", samples(rates, n, real)},
        {"vram_layers", whole(plan->layers[PS_VRAM])},
        {"ram_layers", whole(plan->layers[PS_RAM])},
        {"disk_layers", whole(plan->layers[PS_DISK])},
        {"resident_share", real(resident_share(session, n_rows, n_sequences))},
        {"vram_bytes", whole(ps_plan_total(plan, PS_VRAM))},
        {"ram_bytes", whole(ps_plan_total(plan, PS_RAM))},
        {"predicted_ts", real((double)stats->n_rows / stats->predicted.seconds)},
        {"bottleneck", json_string(ps_stage_names[ps_cost_bottleneck(&stats->predicted)])},
        {"link_utilisation", real(session->device->is_host ? NAN : link_use)},
        {"disk_utilisation", real(utilisation(traffic->disk_bytes, profile->disk_rate, seconds))},
        {"passes", whole(stats->n_passes)},
        {"seconds", real(seconds)},
        {"link_bytes", whole(traffic->link_bytes)},
        {"disk_bytes", whole(traffic->disk_bytes)},
        {"cpu_bytes", whole(stats->cpu_bytes)},
        {"n_cpu_moe", plan->fixes_experts ? whole(session->limits.cpu_expert_layers) : json_null()},
        {"experts_used",
         session->model->experts ? whole(session->model->shape.n_used) : json_null()},
        {"expert_hit_rate", real(ps_hit_rate(stats->experts.n_found, plan->device_tier))},
    };
    return ps_result_set(row, fields, PS_COUNT(fields), err);
}

ps_status ps_result_add_drafting(json_t *row, json_t *notes, const ps_session *session,
                                 const ps_timing *timing, ps_error *err)
{
    const ps_options *options = ps_bench_options(session);
    const ps_stats *stats = &timing->stats;
    const bool loops = timing->loops_after != UINT32_MAX;
    const char *unnamed = session->sizing->workload.gives_hidden ? "own layer" : "repeats";
    const ps_field fields[] = {
        {"draft", file_name(options->runtime.draft_model ? options->runtime.draft_model : unnamed)},
        {"draft_nodes", whole(session->sizing->workload.tree_rows)},
        {"guesses_per_pass", real((double)stats->n_drafted / (double)stats->n_passes)},
        {"tokens_per_pass", real((double)stats->n_rows / (double)stats->n_passes)},
        {"draft_seconds", real(stats->draft_seconds)},
        {"text", file_name(options->prompt_path ? options->prompt_path : "built-in")},
        {"loops_after", whole(loops ? timing->loops_after : PS_UNSET)},
    };
    PS_TRY(ps_result_set(row, fields, PS_COUNT(fields), err));
    return loops ? ps_result_add_note(notes, row,
                                      "Output that loops is easy to guess, so its rate is too "
                                      "high: end it sooner with -n, or give another text with -f.",
                                      err)
                 : PS_OK;
}

ps_status ps_result_add_curve(json_t *curves, const json_t *row, const ps_session *session,
                              ps_error *err)
{
    for (uint32_t n_rows = 1; n_rows <= session->plan.pass_rows; n_rows += 1 + n_rows / 4) {
        const ps_pass_load load = {
            n_rows, 1, 1, .mean_slots = ps_bench_options(session)->depth + (n_rows + 1) / 2.0};
        const ps_cost cost = ps_cost_of_pass(ps_engine_costs(session->engine), load);
        json_t *point = json_deep_copy(row);
        if (json_array_append_new(curves, point))
            return ps_fail_memory(err, "the results");
        const ps_field fields[] = {
            {"n_prompt", whole(n_rows)},
            {"avg_ts", json_null()},
            {"predicted_ts", real(n_rows / cost.seconds)},
        };
        PS_TRY(ps_result_set(point, fields, PS_COUNT(fields), err));
    }
    return PS_OK;
}
