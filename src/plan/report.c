#include "plan/report.h"

#include "base/size.h"

static const char *const use_names[PS_USES] = {"weights", "rings", "KV", "activations",
                                               "workspace"};
static const char *const tier_names[PS_TIERS] = {"VRAM", "RAM", "disk"};

ps_rate_text ps_rate_format(double rate)
{
    ps_rate_text out;
    snprintf(out.text, sizeof out.text, "%.*f",
             rate >= 100  ? 0
             : rate >= 10 ? 1
             : rate >= 1  ? 2
                          : 3,
             rate);
    return out;
}

static void print_row(FILE *out, const char *name, const uint64_t bytes[PS_TIERS])
{
    fprintf(out, "  %-12s", name);
    for (ps_tier tier = 0; tier < PS_TIERS; tier++)
        fprintf(out, "%11s", bytes[tier] ? ps_size_format(bytes[tier]).text : "-");
    fputc('\n', out);
}

void ps_report_memory(FILE *out, const ps_plan *plan, const ps_sizes *sizes,
                      const ps_limits *limits)
{
    fprintf(out, "  %-12s%11s%11s%11s\n", "", tier_names[0], tier_names[1], tier_names[2]);
    for (ps_use use = 0; use < PS_USES; use++)
        print_row(out, use_names[use], plan->bytes[use]);
    print_row(out, "total",
              (uint64_t[]){ps_plan_total(plan, PS_VRAM), ps_plan_total(plan, PS_RAM),
                           ps_plan_total(plan, PS_DISK)});
    fprintf(out, "  %-12s%11u%11u%11u\n", "layers", plan->layers[PS_VRAM], plan->layers[PS_RAM],
            plan->layers[PS_DISK]);

    for (ps_tier tier = limits->device_tier; tier < PS_DISK; tier++)
        fprintf(out, "%s budget: %s (%s)\n", tier_names[tier],
                ps_size_format(limits->budgets[tier].bytes).text, limits->budgets[tier].origin);
    fprintf(out, "embeddings: %s, read from the file a row at a time\n",
            ps_size_format(sizes->table_bytes).text);
}

static void print_bound(FILE *out, ps_stage stage, uint64_t bytes, double rate)
{
    if (bytes)
        fprintf(out, "%s-bound rate: %s tok/s (%s a pass at %s GB/s)\n", ps_stage_names[stage],
                ps_rate_format(rate / (double)bytes).text, ps_size_format(bytes).text,
                ps_rate_format(rate / 1e9).text);
}

void ps_report_bounds(FILE *out, const ps_cost *one_token, const ps_profile *profile)
{
    const ps_traffic *traffic = &one_token->traffic;
    print_bound(out, PS_STAGE_LINK, traffic->link_bytes, profile->link_rate);
    print_bound(out, PS_STAGE_STAGING, profile->staged_bytes, profile->staging_rate);
    print_bound(out, PS_STAGE_DISK, traffic->disk_bytes, profile->disk_rate);
    if (!traffic->link_bytes && !traffic->disk_bytes)
        fputs("all weights are resident, so neither link nor disk bounds the rate\n", out);
}
