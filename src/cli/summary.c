#include "cli/summary.h"

#include <inttypes.h>
#include <math.h>

#include "base/size.h"
#include "cli/write.h"
#include "plan/report.h"

double ps_summary_seconds(const ps_session *session, const ps_tally *tally)
{
    return ps_session_is_simulated(session) ? tally->device_seconds + tally->cpu_seconds
                                            : tally->seconds;
}

static void print_traffic(const char *name, uint64_t bytes, double seconds)
{
    if (bytes)
        fprintf(stderr, "; %s %s GB/s", name, ps_rate_format((double)bytes / seconds / 1e9).text);
}

static void print_phase(const ps_session *session, const char *phase, const ps_tally *tally)
{
    if (!tally->n_rows)
        return;
    const double seconds = ps_summary_seconds(session, tally);
    ps_console_clear(session->console);
    fprintf(stderr, "%s: %" PRIu64 " token%s in %s s: %s tok/s %s, %s predicted (%s-bound)", phase,
            tally->n_rows, tally->n_rows == 1 ? "" : "s", ps_rate_format(seconds).text,
            ps_rate_format((double)tally->n_rows / seconds).text,
            ps_session_is_simulated(session) ? "simulated" : "measured",
            ps_rate_format((double)tally->n_rows / tally->predicted.seconds).text,
            ps_stage_names[ps_cost_bottleneck(&tally->predicted)]);
    if (tally->n_drafted)
        fprintf(stderr, "; %s tokens a pass, from %s guesses",
                ps_rate_format((double)tally->n_rows / (double)tally->n_visits).text,
                ps_rate_format((double)tally->n_drafted / (double)tally->n_visits).text);
    const ps_tier near = session->plan.device_tier;
    if (ps_hit_rate(tally->predicted.n_experts, near) < 1)
        fprintf(stderr, "; %.0f%% of experts found in %s (%.0f%% predicted)",
                100 * ps_hit_rate(tally->experts.n_found, near), ps_tier_names[near],
                100 * ps_hit_rate(tally->predicted.n_experts, near));
    print_traffic("link", tally->traffic.link_bytes, seconds);
    if (!session->device->is_host && tally->cpu_bytes)
        print_traffic("CPU", tally->cpu_bytes, seconds);
    print_traffic("KV", tally->kv_bytes, seconds);
    print_traffic("activations", tally->activation_bytes, seconds);
    print_traffic("disk", tally->traffic.disk_bytes, seconds);
    if (tally->load_seconds > 0.005)
        fprintf(stderr, "; %s %s s for weights that were still loading",
                session->device->is_host ? "and" : "including up to",
                ps_rate_format(tally->load_seconds).text);
    fputc('\n', stderr);
}

void ps_summary_print(const ps_session *session, const ps_phases *phases)
{
    print_phase(session, "prefill", &phases->prefill);
    print_phase(session, "decode", &phases->decode);
}

static json_t *experts_json(const ps_tally *tally, ps_tier near)
{
    const ps_expert_tally *experts = &tally->experts;
    const double *n = experts->n_found, hit_rate = ps_hit_rate(n, near);
    const uint64_t *bytes = experts->found_bytes;
    if (isnan(hit_rate))
        return json_null();
    return json_pack("{sf sf s{sI sI sI} s{sI sI sI} sI}", "hit_rate", hit_rate,
                     "predicted_hit_rate", ps_hit_rate(tally->predicted.n_experts, near), "found",
                     "vram", (json_int_t)n[PS_VRAM], "ram", (json_int_t)n[PS_RAM], "disk",
                     (json_int_t)n[PS_DISK], "found_bytes", "vram", (json_int_t)bytes[PS_VRAM],
                     "ram", (json_int_t)bytes[PS_RAM], "disk", (json_int_t)bytes[PS_DISK],
                     "unused_prefetch_bytes", (json_int_t)experts->wasted_bytes);
}

static json_t *mixture_json(const ps_session *session)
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

static json_t *tally_json(const ps_tally *tally, ps_tier near)
{
    return json_pack("{sI sI sf sf sf sI sI sI sI sI sI sf sf so}", "tokens",
                     (json_int_t)tally->n_rows, "passes", (json_int_t)tally->n_passes, "seconds",
                     tally->seconds, "device_seconds", tally->device_seconds, "predicted_seconds",
                     tally->predicted.seconds, "link_bytes", (json_int_t)tally->traffic.link_bytes,
                     "disk_bytes", (json_int_t)tally->traffic.disk_bytes, "cpu_bytes",
                     (json_int_t)tally->cpu_bytes, "kv_bytes", (json_int_t)tally->kv_bytes,
                     "activation_bytes", (json_int_t)tally->activation_bytes, "drafted",
                     (json_int_t)tally->n_drafted, "draft_seconds", tally->draft_seconds,
                     "load_seconds", tally->load_seconds, "experts", experts_json(tally, near));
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

ps_status ps_summary_write_stats(const ps_session *session, const ps_tally *prefill,
                                 const ps_tally *decode, json_t *extra, ps_error *err)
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
        "simulated", ps_session_is_simulated(session), "prefill", tally_json(prefill, near),
        "decode", tally_json(decode, near), "plan", ps_summary_plan(session), "experts",
        mixture_json(session), "rates", "link", profile->link_rate, "disk", profile->disk_rate);
    if (json_object_update_new(stats, extra)) {
        json_decref(stats);
        stats = NULL;
    }
    return ps_write_json(session->console, path, stats, 0, err);
}
