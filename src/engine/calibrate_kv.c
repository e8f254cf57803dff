/* With every weight in VRAM, the weights say nothing about the link or the CPU. KV in RAM then has
 * both ways timed on one layer of its own. */
#include <math.h>

#include "engine/state.h"

enum { SAMPLE_PAGES = 256 };

static ps_status time_link(ps_engine *engine, ps_error *err)
{
    ps_side *gpu = &engine->sides[PS_VRAM];
    const ps_carrier *carrier = &gpu->bench.carrier;
    const size_t bytes = PS_MIN(engine->config.plan->layer_kv_bytes, 256 * PS_MIB);
    uint8_t *host = engine->sides[PS_RAM].kv;
    for (int round = 0; round < 2; round++) { /* an idle link sleeps at its lowest speed */
        double seconds;
        PS_TRY(ps_side_start_timing(gpu, err));
        PS_TRY(carrier->bounce
                   ? ps_carry(carrier, PS_VRAM, host, gpu->kv, bytes, err)
                   : carrier->api->copy(carrier->queue, PS_UPLOAD, gpu->kv, host, bytes, err));
        PS_TRY(ps_side_finish_timing(gpu, &seconds, err));
        engine->profile.link_rate = (double)bytes / seconds;
    }
    return PS_OK;
}

/* One row at the end of a sequence. Its time is put down to reading and arithmetic alike. */
static ps_status time_attention(ps_engine *engine, ps_error *err)
{
    const ps_sizing *sizing = engine->config.sizing;
    const uint32_t n_slots =
        PS_MIN(PS_MIN(sizing->workload.kept_pages, SAMPLE_PAGES) * PS_PAGE_SLOTS,
               sizing->workload.context);
    uint32_t pages[SAMPLE_PAGES];
    for (uint32_t i = 0; i < SAMPLE_PAGES; i++)
        pages[i] = i;
    const ps_row row = {0};
    const ps_sequence sequence = {pages, ps_pages_for(n_slots), .n_stored = n_slots - 1};
    PS_TRY(ps_engine_describe(engine, &(ps_pass){&row, 1, &sequence, .n_sequences = 1},
                              &(size_t){0}, err));

    ps_side *cpu = &engine->sides[PS_RAM];
    double seconds = 0;
    for (uint32_t round = 0; round < 2; round++) { /* on another layer, which no cache holds */
        const size_t layer = round % engine->config.plan->n_far_kv;
        const ps_station station = {.attender = &cpu->bench,
                                    .kv = cpu->kv + layer * engine->config.plan->layer_kv_bytes};
        PS_TRY(ps_side_start_timing(cpu, err));
        PS_TRY(ps_block_attend(&station, engine->layout.tiles, err));
        PS_TRY(ps_side_finish_timing(cpu, &seconds, err));
    }
    const double slot_rate = M_SQRT2 * n_slots / (seconds * sizing->sizes.n_layers);
    engine->profile.processors[PS_RAM] = (ps_processor){
        .memory_rate = slot_rate * (double)sizing->sizes.kv_slot_bytes,
        .attention_rate = slot_rate * (double)sizing->sizes.kv_slot_products,
    };
    return PS_OK;
}

ps_status ps_engine_calibrate_far_kv(ps_engine *engine, ps_error *err)
{
    const ps_profile *profile = &engine->profile;
    if (!engine->config.plan->n_far_kv)
        return PS_OK;
    if (profile->link_rate == 0)
        PS_TRY(time_link(engine, err));
    const bool knows_cpu = profile->processors[PS_RAM].memory_rate > 0;
    return engine->config.cpu && !knows_cpu ? time_attention(engine, err) : PS_OK;
}
