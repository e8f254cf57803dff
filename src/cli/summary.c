#include "cli/summary.h"

#include <inttypes.h>
#include <math.h>

#include "base/size.h"
#include "plan/report.h"

double ps_summary_seconds(const ps_session *session, const ps_stats *stats)
{
    return ps_session_is_simulated(session) ? stats->device_seconds + stats->cpu_seconds
                                            : stats->seconds;
}

static void print_traffic(const char *name, uint64_t bytes, double seconds)
{
    if (bytes)
        fprintf(stderr, "; %s %s GB/s", name, ps_rate_format((double)bytes / seconds / 1e9).text);
}

static void print_phase(const ps_session *session, const char *phase, const ps_stats *stats)
{
    if (!stats->n_rows)
        return;
    const double seconds = ps_summary_seconds(session, stats);
    ps_console_clear(session->console);
    fprintf(stderr, "%s: %" PRIu64 " token%s in %s s: %s tok/s %s, %s predicted (%s-bound)", phase,
            stats->n_rows, stats->n_rows == 1 ? "" : "s", ps_rate_format(seconds).text,
            ps_rate_format((double)stats->n_rows / seconds).text,
            ps_session_is_simulated(session) ? "simulated" : "measured",
            ps_rate_format((double)stats->n_rows / stats->predicted.seconds).text,
            ps_stage_names[ps_cost_bottleneck(&stats->predicted)]);
    if (stats->n_drafted)
        fprintf(stderr, "; %s tokens a pass, from %s guesses",
                ps_rate_format((double)stats->n_rows / (double)stats->n_visits).text,
                ps_rate_format((double)stats->n_drafted / (double)stats->n_visits).text);
    const ps_tier near = session->plan.device_tier;
    if (ps_hit_rate(stats->predicted.n_experts, near) < 1)
        fprintf(stderr, "; %.0f%% of experts found in %s (%.0f%% predicted)",
                100 * ps_hit_rate(stats->experts.n_found, near), ps_tier_names[near],
                100 * ps_hit_rate(stats->predicted.n_experts, near));
    print_traffic("link", stats->traffic.link_bytes, seconds);
    if (!session->device->is_host && stats->cpu_bytes)
        print_traffic("CPU", stats->cpu_bytes, seconds);
    print_traffic("KV", stats->kv_bytes, seconds);
    print_traffic("activations", stats->activation_bytes, seconds);
    print_traffic("disk", stats->traffic.disk_bytes, seconds);
    if (stats->load_seconds > 0.005)
        fprintf(stderr, "; %s %s s for weights that were still loading",
                session->device->is_host ? "and" : "including up to",
                ps_rate_format(stats->load_seconds).text);
    fputc('\n', stderr);
}

void ps_summary_print(const ps_session *session, const ps_phases *phases)
{
    print_phase(session, "prefill", &phases->prefill);
    print_phase(session, "decode", &phases->decode);
}

static json_t *experts_json(const ps_stats *stats, ps_tier near)
{
    const ps_expert_stats *experts = &stats->experts;
    const double *n = experts->n_found, hit_rate = ps_hit_rate(n, near);
    const uint64_t *bytes = experts->found_bytes;
    if (isnan(hit_rate))
        return json_null();
    return json_pack("{sf sf s{sI sI sI} s{sI sI sI} sI}", "hit_rate", hit_rate,
                     "predicted_hit_rate", ps_hit_rate(stats->predicted.n_experts, near), "found",
                     "vram", (json_int_t)n[PS_VRAM], "ram", (json_int_t)n[PS_RAM], "disk",
                     (json_int_t)n[PS_DISK], "found_bytes", "vram", (json_int_t)bytes[PS_VRAM],
                     "ram", (json_int_t)bytes[PS_RAM], "disk", (json_int_t)bytes[PS_DISK],
                     "unused_prefetch_bytes", (json_int_t)experts->wasted_bytes);
}

static json_t *moe_json(const ps_session *session)
{
    const ps_model *model = session->model;
    if (!model->experts)
        return json_null();
    json_int_t n_slots[PS_DISK] = {0};
    for (uint32_t unit = 0; unit < model->n_units; unit++)
        for (ps_tier tier = 0; tier < PS_DISK; tier++)
            n_slots[tier] += session->plan.places[unit].expert_slots[tier];
    json_t *uses = json_array();
    for (uint32_t i = 0; i < ps_model_count_experts(model); i++)
        json_array_append_new(uses,
                              json_integer((json_int_t)ps_engine_expert_uses(session->engine)[i]));
    return json_pack("{si si s{sI sI} sb so}", "per_layer", model->shape.dims[PS_DIM_EXPERTS],
                     "used", model->shape.n_used, "slots", "vram", n_slots[PS_VRAM], "ram",
                     n_slots[PS_RAM], "started_warm", session->heat.counts != NULL, "uses", uses);
}

static json_t *stats_json(const ps_stats *stats, ps_tier near)
{
    return json_pack("{sI sI sf sf sf sI sI sI sI sI sI sf sf so}", "tokens",
                     (json_int_t)stats->n_rows, "passes", (json_int_t)stats->n_passes, "seconds",
                     stats->seconds, "device_seconds", stats->device_seconds, "predicted_seconds",
                     stats->predicted.seconds, "link_bytes", (json_int_t)stats->traffic.link_bytes,
                     "disk_bytes", (json_int_t)stats->traffic.disk_bytes, "cpu_bytes",
                     (json_int_t)stats->cpu_bytes, "kv_bytes", (json_int_t)stats->kv_bytes,
                     "activation_bytes", (json_int_t)stats->activation_bytes, "drafted",
                     (json_int_t)stats->n_drafted, "draft_seconds", stats->draft_seconds,
                     "load_seconds", stats->load_seconds, "experts", experts_json(stats, near));
}

json_t *ps_summary_plan(const ps_session *session)
{
    const ps_plan *plan = &session->plan;
    const ps_traffic *traffic = &session->one_token.traffic;
    return json_pack(
        "{ss sI sI sI sI sI sI sI sI s{sI sI sI} sI s{sI sI} sI}", "mode",
        ps_mode_names[plan->mode], "cpu_bytes", (json_int_t)session->one_token.cpu_bytes,
        "link_bytes", (json_int_t)traffic->link_bytes, "disk_bytes",
        (json_int_t)traffic->disk_bytes, "vram_bytes", (json_int_t)ps_plan_total(plan, PS_VRAM),
        "ram_bytes", (json_int_t)ps_plan_total(plan, PS_RAM), "context",
        (json_int_t)session->sizing->workload.context, "pass_rows", (json_int_t)plan->pass_rows,
        "resident_layers", (json_int_t)plan->layers[session->limits.device_tier], "layers", "vram",
        (json_int_t)plan->layers[PS_VRAM], "ram", (json_int_t)plan->layers[PS_RAM], "disk",
        (json_int_t)plan->layers[PS_DISK], "sequences",
        (json_int_t)session->sizing->workload.n_sequences, "kv", "vram",
        (json_int_t)plan->bytes[PS_USE_KV][PS_VRAM], "ram",
        (json_int_t)plan->bytes[PS_USE_KV][PS_RAM], "draft_nodes",
        (json_int_t)session->sizing->workload.tree_rows);
}

ps_status ps_summary_write_stats(const ps_session *session, const ps_stats *prefill,
                                 const ps_stats *decode, json_t *extra, ps_error *err)
{
    const char *path = session->options->stats_path;
    if (!path) {
        json_decref(extra);
        return PS_OK;
    }
    const ps_profile *profile = ps_engine_costs(session->engine)->profile;
    const ps_tier near = session->plan.device_tier;
    json_t *stats = json_pack(
        "{si ss sb so so so so s{sf sf}}", "version", 1, "device", session->device->name,
        "simulated", ps_session_is_simulated(session), "prefill", stats_json(prefill, near),
        "decode", stats_json(decode, near), "plan", ps_summary_plan(session), "experts",
        moe_json(session), "rates", "link", profile->link_rate, "disk", profile->disk_rate);
    if (json_object_update_new(stats, extra)) {
        json_decref(stats);
        stats = NULL;
    }
    return ps_write_json(ps_file_writer(path), stats, 0, err);
}
