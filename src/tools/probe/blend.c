#include <math.h>

#include "tools/probe/figures.h"

static double bytes_a_weight(const ps_quant *quant)
{
    return (double)quant->block_bytes / quant->block_values;
}

/* Of two that are as near, the one with blocks as long. NULL if nothing was measured. */
static const ps_type_rates *nearest(const ps_kernel_rates *rates, uint32_t type)
{
    if (rates->types[type].memory_rate > 0)
        return &rates->types[type];
    const ps_quant *wanted = ps_quant_find(type);
    const ps_type_rates *best = NULL;
    double least = INFINITY;
    for (uint32_t other = 0; other < PS_TYPE_LIMIT; other++) {
        if (rates->types[other].memory_rate == 0)
            continue;
        const ps_quant *quant = ps_quant_find(other);
        const double distance = fabs(bytes_a_weight(quant) - bytes_a_weight(wanted)) +
                                1e-6 * (quant->block_values != wanted->block_values);
        if (distance < least) {
            best = &rates->types[other];
            least = distance;
        }
    }
    return best;
}

static ps_processor blend(const ps_kernel_rates *rates, const ps_type_mix *mix)
{
    double bytes = 0, reading = 0, weights = 0, multiplying = 0;
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
        const ps_quant *quant = ps_quant_find(type);
        const ps_type_rates *each = quant && mix->bytes[type] ? nearest(rates, type) : NULL;
        if (!each)
            continue;
        const double n_weights = (double)mix->bytes[type] / bytes_a_weight(quant);
        bytes += (double)mix->bytes[type];
        reading += (double)mix->bytes[type] / each->memory_rate;
        weights += n_weights;
        multiplying += n_weights / each->matmul_rate;
    }
    if (bytes == 0)
        return (ps_processor){0};
    return (ps_processor){
        .memory_rate = bytes / reading,
        .matmul_rate = weights / multiplying,
        .attention_rate = rates->attention_rate,
        .unit_seconds = rates->unit_seconds,
    };
}

ps_profile ps_figures_blend(const ps_figures *figures, const ps_type_mix *mix)
{
    static const ps_type_mix usual = {.bytes[PS_Q4_K] = 1};
    bool is_empty = true;
    for (uint32_t type = 0; mix && type < PS_TYPE_LIMIT; type++)
        is_empty &= !mix->bytes[type];
    ps_profile profile = {
        .disk_rate = figures->disk_rate,
        .link_rate = figures->link.link_rate,
        .staging_rate = figures->link.staging_rate,
        .shared_rate = figures->link.shared_rate,
        .handover_seconds = figures->link.handover_seconds,
    };
    for (ps_executor_id id = 0; id < PS_EXECUTORS; id++)
        profile.processors[id] = blend(&figures->processors[id], is_empty ? &usual : mix);
    return profile;
}
