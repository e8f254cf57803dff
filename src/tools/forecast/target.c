#include "tools/forecast/target.h"

#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "tools/forecast/search.h"
#include "tools/forecast/yield.h"

enum { MAX_BATCH = 4096, MAX_ACCEPTED = 1024 };

/* A larger change counts as nearer the target only if it gains this much. */
static const double worthwhile_gain = 1.01;

/* With the bits a weight of a usual file, largest first. */
static const struct {
    const char *name;
    double bits;
} quants[] = {{"Q8_0", 8.5},    {"Q6_K", 6.6},   {"Q5_K_M", 5.7},
              {"Q4_K_M", 4.85}, {"Q3_K_M", 3.9}, {"Q2_K", 3.0}};

typedef struct {
    const ps_scenario *given;
    double target;
    ps_remedy *remedy;
} quest;

/* Keeps the outcome if it is the best so far. Searches try ever smaller changes once one reaches.
 */
static bool consider(const quest *q, ps_remedy outcome)
{
    outcome.reaches = outcome.rate >= q->target;
    if (outcome.reaches ||
        (!q->remedy->reaches && outcome.rate > q->remedy->rate * worthwhile_gain))
        *q->remedy = outcome;
    return outcome.reaches;
}

/* With `n_accepted` tokens for each sequence in a pass. */
static double generation_rate(const ps_scenario *scenario, ps_strategy strategy,
                              uint32_t n_accepted)
{
    const ps_work *work = &scenario->work;
    ps_prediction p = ps_predict(scenario, strategy);
    double rate = p.tg_rate;
    if (p.can_run && n_accepted > 1) {
        const uint32_t n_rows = n_accepted * work->n_sequences;
        const ps_pass_load load = {n_rows, n_rows, work->n_sequences,
                                   .mean_slots = ps_work_mean_slots(work)};
        rate = n_rows / ps_prediction_pass(&p, load).seconds;
    }
    ps_prediction_free(&p);
    return rate;
}

static ps_remedy quickest(const ps_scenario *scenario, uint32_t n_accepted, uint64_t amount)
{
    ps_remedy best = {.amount = amount};
    for (ps_strategy strategy = 0; strategy < PS_STRATEGIES; strategy++) {
        const double rate = generation_rate(scenario, strategy, n_accepted);
        if (rate > best.rate) {
            best.rate = rate;
            best.strategy = strategy;
        }
    }
    return best;
}

/* Changes to memory are free to move layers. */
static ps_scenario unpinned(const ps_scenario *given)
{
    ps_scenario scenario = *given;
    scenario.work.gpu_layers = scenario.work.cpu_moe_layers = PS_FILL_BUDGET;
    return scenario;
}

typedef struct {
    quest quest;
    ps_strategy strategy;
} batch_quest;

/* Also stops where KV no longer fits, so that the search ends on the largest batch that does. */
static bool try_batch(void *context, uint32_t n_more)
{
    const batch_quest *b = context;
    ps_scenario scenario = unpinned(b->quest.given);
    scenario.work.n_sequences += n_more;
    const ps_remedy outcome = {.amount = scenario.work.n_sequences,
                               .rate = generation_rate(&scenario, b->strategy, 1),
                               .strategy = b->strategy};
    return consider(&b->quest, outcome) || outcome.rate == 0;
}

static void search_batches(const quest *q)
{
    for (ps_strategy strategy = 0; strategy < PS_STRATEGIES; strategy++) {
        ps_remedy own = {0};
        ps_search_least(try_batch, &(batch_quest){{q->given, q->target, &own}, strategy},
                        MAX_BATCH - 1);
        if (!q->remedy->reaches || own.amount < q->remedy->amount)
            consider(q, own);
    }
}

static bool try_accepted(void *context, uint32_t n_more)
{
    const quest *q = context;
    return consider(q, quickest(q->given, 1 + n_more, 1 + n_more));
}

static bool try_yield(void *context, uint32_t n_more)
{
    const quest *q = context;
    ps_scenario scenario = *q->given;
    scenario.draft.yield = 1 + n_more;
    return consider(q, quickest(&scenario, 1, 1 + n_more));
}

static bool try_vram(void *context, uint32_t more_gib)
{
    const quest *q = context;
    ps_scenario scenario = unpinned(q->given);
    ps_machine *machine = &scenario.machine;
    const uint64_t bytes = (machine->bytes[PS_VRAM] / PS_GIB + more_gib) * PS_GIB;
    machine->budgets[PS_VRAM].bytes = ps_machine_usable(PS_VRAM, bytes);
    return consider(q, quickest(&scenario, 1, bytes));
}

static void search_vram(quest *q)
{
    const ps_scenario *given = q->given;
    const ps_outline_job job = {
        .n_sequences = given->work.n_sequences, .context = given->work.context, .max_rows = 1};
    const uint64_t draft_bytes = given->draft.outline ? 2 * given->draft.outline->file_bytes : 0;
    const ps_sizes sizes = ps_outline_sizes(given->outline, &job);
    const uint64_t all = given->outline->file_bytes + draft_bytes + ps_sizes_kv_bytes(&sizes);
    const uint32_t most_gib = (uint32_t)PS_MIN(all / PS_GIB * 5 / 4 + 4, 1 << 20);
    if (ps_search_least(try_vram, q, most_gib) || !q->remedy->amount)
        return;
    /* The least that does about as well as any. */
    quest plateau = {given, q->remedy->rate / worthwhile_gain, q->remedy};
    ps_search_least(try_vram, &plateau, most_gib);
    q->remedy->reaches = false;
}

static void search_links(const quest *q)
{
    const ps_outline *outline = q->given->outline;
    const double present = ps_machine_profile(&q->given->machine, outline).link_rate;
    for (ps_link link = {3, PS_MOST_LANES}; link.generation <= PS_NEWEST_LINK; link.generation++) {
        ps_scenario scenario = *q->given;
        ps_machine_set_link(&scenario.machine, link);
        const ps_remedy outcome = {.amount = link.generation,
                                   .rate = generation_rate(&scenario, PS_BY_STREAM, 1),
                                   .strategy = PS_BY_STREAM};
        const double rate = ps_machine_profile(&scenario.machine, outline).link_rate;
        if (rate > present * worthwhile_gain && consider(q, outcome))
            return;
    }
}

static ps_status search_quants(const quest *q, ps_error *err)
{
    const ps_outline *given = q->given->outline;
    ps_outline outline = *given;
    ps_scenario scenario = unpinned(q->given);
    scenario.outline = &outline;
    outline.units = calloc(given->n_units, sizeof *outline.units);
    if (!outline.units)
        return ps_fail_memory(err, "the forecast");
    for (size_t i = 0; i < PS_COUNT(quants) && !q->remedy->reaches; i++) {
        const double bytes = quants[i].bits / 8 * given->n_params;
        const double scale = bytes / (double)given->file_bytes;
        if (scale > 0.95) /* about what it is already */
            continue;
        outline.file_bytes = (uint64_t)bytes;
        for (uint32_t unit = 0; unit < given->n_units; unit++) {
            ps_unit_size *size = &outline.units[unit];
            *size = given->units[unit];
            size->bytes = (uint64_t)ceil(scale * (double)size->bytes);
            size->span = ps_round_up(size->bytes, PS_PAGE_BYTES);
            size->experts.bytes = (uint64_t)ceil(scale * (double)size->experts.bytes);
            size->experts.span = ps_round_up(size->experts.bytes, PS_PAGE_BYTES);
        }
        ps_remedy outcome = quickest(&scenario, 1, outline.file_bytes);
        outcome.quant = quants[i].name;
        consider(q, outcome);
    }
    free(outline.units);
    return PS_OK;
}

ps_status ps_advise(ps_advice *advice, const ps_scenario *scenario, double target, ps_error *err)
{
    *advice = (ps_advice){.target = target};
    if (consider(&(quest){scenario, target, &advice->as_given}, quickest(scenario, 1, 1)))
        return PS_OK;
    quest quests[PS_LEVERS];
    for (ps_lever lever = 0; lever < PS_LEVERS; lever++)
        quests[lever] = (quest){scenario, target, &advice->remedies[lever]};
    search_batches(&quests[PS_LEVER_BATCH]);
    if (scenario->draft.outline)
        ps_search_least(try_yield, &quests[PS_LEVER_ACCEPTED], PS_MAX_DEPTH - 1);
    else
        ps_search_least(try_accepted, &quests[PS_LEVER_ACCEPTED], MAX_ACCEPTED - 1);
    if (scenario->machine.card) {
        search_links(&quests[PS_LEVER_LINK]);
        search_vram(&quests[PS_LEVER_VRAM]);
    }
    return search_quants(&quests[PS_LEVER_QUANT], err);
}
