#include "tools/forecast/forecast.h"

#include <math.h>

#include "base/size.h"
#include "schedule/drafter.h"
#include "schedule/tree_room.h"
#include "tools/forecast/peer.h"
#include "tools/forecast/search.h"
#include "tools/forecast/speculation.h"

enum { RING_DEPTH = 2, MAX_PASS_ROWS = 1 << 24 };

/* A fixed mode is advised only if it saves this much of `auto`'s time. */
static const double fixed_mode_margin = 1.03;

const char *ps_strategy_name(ps_strategy strategy)
{
    return strategy == PS_BY_LLAMA_CPP ? "llama.cpp" : ps_mode_names[strategy];
}

static bool make_plan(ps_prediction *p, uint64_t vram_bytes, ps_error *err)
{
    ps_limits limits = p->limits;
    limits.budgets[PS_VRAM].bytes = vram_bytes;
    ps_plan_free(&p->plan);
    const ps_status status = ps_plan_make(&p->plan, &p->sizes, &limits, err);
    p->lacked_memory |= status == PS_NO_MEMORY;
    return status == PS_OK;
}

static void place(ps_prediction *p, const ps_scenario *scenario)
{
    const ps_work *work = &scenario->work;
    const bool has_gpu = scenario->machine.card;
    if (!has_gpu && p->strategy == PS_BY_STREAM) {
        ps_error_set(&p->remark, "there is no GPU to stream to");
        return;
    }
    /* To llama.cpp, -ngl says nothing of an MoE model's experts. */
    const bool has_experts = scenario->outline->n_experts;
    if (has_gpu && has_experts && work->cpu_moe_layers != PS_FILL_BUDGET)
        p->limits.cpu_expert_layers = (uint32_t)work->cpu_moe_layers;
    if (has_gpu && (!has_experts || (uint32_t)work->gpu_layers < p->sizes.n_layers))
        /* As for llama.cpp, the layer count means everything. */
        p->limits.resident_layers =
            work->gpu_layers + ((uint32_t)work->gpu_layers == p->sizes.n_layers);

    const uint64_t budget = p->limits.budgets[PS_VRAM].bytes;
    p->can_run = make_plan(p, budget, &p->remark);
    if (p->can_run || (p->limits.resident_layers == PS_FILL_BUDGET && !p->limits.cpu_expert_layers))
        return;
    const uint64_t least = ps_plan_total(&p->plan, PS_VRAM);
    p->can_run = least > budget && (double)least <= PS_VRAM_DOUBT * (double)budget &&
                 make_plan(p, least, &(ps_error){0});
}

static ps_cost one_pass(const ps_prediction *p, ps_pass_load load)
{
    load.cached_slots =
        fmax(load.n_sequences * load.mean_slots - (load.n_rows + load.n_sequences) / 2.0, 0);
    return p->strategy == PS_BY_LLAMA_CPP
               ? ps_peer_pass(p, load)
               : ps_cost_of_pass(&(ps_cost_model){&p->sizes, &p->plan, &p->profile}, load);
}

/* Of `n_rows` that are otherwise as `whole`. Logits come from the last rows. */
static ps_cost in_passes(const ps_prediction *p, ps_pass_load whole, uint64_t n_rows,
                         uint32_t pass_rows)
{
    const uint64_t n_before = (n_rows - 1) / pass_rows;
    ps_pass_load load = whole;
    load.n_rows = (uint32_t)(n_rows - n_before * pass_rows);
    load.n_logit_rows = PS_MIN(whole.n_logit_rows, load.n_rows);
    load.n_sequences = (uint32_t)ceil((double)load.n_rows * whole.n_sequences / (double)n_rows);
    ps_cost cost = one_pass(p, load);
    if (!n_before)
        return cost;
    load.n_rows = pass_rows;
    load.n_logit_rows = (uint32_t)((whole.n_logit_rows - load.n_logit_rows) / n_before);
    load.n_sequences = (uint32_t)ceil((double)pass_rows * whole.n_sequences / (double)n_rows);
    const ps_cost before = ps_cost_times(one_pass(p, load), (double)n_before);
    ps_cost_add(&cost, &before);
    return cost;
}

ps_cost ps_prediction_pass(const ps_prediction *p, ps_pass_load load)
{
    const bool is_cut = p->strategy == PS_BY_LLAMA_CPP;
    ps_prediction roomy = *p;
    if (load.n_rows > p->plan.pass_rows)
        roomy.plan.own_ubatches = roomy.plan.max_ubatches = load.n_rows;
    return in_passes(&roomy, load, load.n_rows, is_cut ? p->plan.pass_rows : load.n_rows);
}

/* Where the prompt used the link and decoding will not, ring residents move into the ring's memory.
 */
static double ring_resident_seconds(const ps_prediction *p)
{
    if (p->strategy != PS_BY_AUTO || !p->prompt.traffic.link_bytes || p->step.traffic.link_bytes)
        return 0;
    double seconds = 0;
    for (uint32_t unit = 0; unit < p->sizes.n_units; unit++) {
        const ps_place *at = &p->plan.places[unit];
        const double rate =
            fmin(p->profile.link_rate, at->home == PS_DISK ? p->profile.disk_rate : INFINITY);
        seconds += at->is_ring_resident ? (double)p->sizes.units[unit].bytes / rate : 0;
    }
    return seconds;
}

static void time_work(ps_prediction *p, const ps_scenario *scenario)
{
    const ps_work *work = &scenario->work;
    const ps_speculation *speculation = &p->speculation;
    const uint32_t n = work->n_sequences;
    const uint64_t n_rows = (uint64_t)n * work->n_prompt;
    ps_pass_load load = {n, n, n, .mean_slots = work->depth + (work->n_prompt + 1.0) / 2};
    if (n_rows) {
        p->prompt = in_passes(p, load, n_rows, p->plan.pass_rows);
        p->pp_rate = (double)n_rows / p->prompt.seconds;
    }
    load.mean_slots = ps_work_mean_slots(work);
    if (speculation->n_nodes)
        load = ps_speculation_time(p, scenario, load);
    p->step = in_passes(p, load, load.n_rows, p->plan.pass_rows);
    p->tg_rate = fmax(n, speculation->n_tokens) / (p->step.seconds + speculation->seconds);
    const double ready = p->prompt.seconds + ring_resident_seconds(p);
    p->first_token_seconds = n_rows ? ready : p->step.seconds;
    p->total_seconds =
        ready + speculation->prompt_seconds + (double)n * work->n_generated / p->tg_rate;
}

static ps_prediction predict_with(const ps_scenario *scenario, ps_strategy strategy,
                                  uint32_t n_nodes, bool defers_logits)
{
    const ps_machine *machine = &scenario->machine;
    const ps_work *work = &scenario->work;
    const uint64_t n_rows = (uint64_t)work->n_sequences * PS_MAX(work->n_prompt, 1);
    const ps_outline_job job = {
        .has_gpu = machine->card,
        .mode = strategy == PS_BY_LLAMA_CPP ? PS_MODE_STREAM : (ps_mode)strategy,
        .n_sequences = work->n_sequences,
        .context = work->context,
        .max_rows = (uint32_t)PS_MIN(n_rows, MAX_PASS_ROWS),
        .ubatch_rows = work->ubatch_rows,
        .kv_types = work->kv_types,
        .n_nodes = n_nodes,
        .defers_logits = defers_logits,
        .gives_hidden = n_nodes && scenario->draft.is_own,
    };
    ps_prediction p = {
        .strategy = strategy,
        .limits = {.device_tier = job.has_gpu ? PS_VRAM : PS_RAM,
                   .mode = job.mode,
                   .resident_layers = PS_FILL_BUDGET,
                   .ring_depth = RING_DEPTH},
        .profile = (strategy == PS_BY_LLAMA_CPP ? ps_machine_peer_profile
                                                : ps_machine_profile)(machine, scenario->outline),
        .speculation = {.n_nodes = n_nodes, .defers_logits = defers_logits},
    };
    for (ps_tier tier = p.limits.device_tier; tier < PS_DISK; tier++) {
        p.limits.budgets[tier].bytes = machine->budgets[tier].bytes;
        p.limits.budgets[tier].origin = machine->budgets[tier].origin;
        p.limits.budgets[tier].is_chosen = machine->budgets[tier].is_chosen;
    }
    if (ps_speculation_size(&p, scenario, job))
        (strategy == PS_BY_LLAMA_CPP ? ps_peer_place : place)(&p, scenario);
    if (p.can_run)
        time_work(&p, scenario);
    if (p.lacked_memory && scenario->lacked_memory)
        *scenario->lacked_memory = true;
    return p;
}

/* Of guesses: those of a tree in all, or those of each chain. */
static const uint32_t counts[] = {1,
                                  2,
                                  3,
                                  4,
                                  5,
                                  6,
                                  8,
                                  12,
                                  16,
                                  24,
                                  PS_FEW_NODES,
                                  48,
                                  64,
                                  96,
                                  128,
                                  192,
                                  256,
                                  384,
                                  PS_USUAL_MOST_NODES};

/* It gets its best chain even where penstock's tree is fixed: a long one would only lose. */
static ps_prediction predict_chains(const ps_scenario *scenario)
{
    const uint32_t n = scenario->work.n_sequences;
    ps_prediction best =
        predict_with(scenario, PS_BY_LLAMA_CPP, scenario->draft.is_own ? 0 : n, false);
    for (size_t i = 0; counts[i] <= PS_MAX_DEPTH; i++) {
        ps_prediction tried = predict_with(scenario, PS_BY_LLAMA_CPP, counts[i] * n, false);
        const bool is_better = tried.tg_rate > best.tg_rate;
        ps_prediction_free(is_better ? &best : &tried);
        if (is_better)
            best = tried;
    }
    return best;
}

/* As in `run`, a large tree's logits are made later if the output matrix has room to stay. */
static ps_prediction predict_fixed_tree(const ps_scenario *scenario, ps_strategy strategy)
{
    const uint32_t n_nodes = scenario->draft.n_nodes;
    ps_prediction p = predict_with(scenario, strategy, n_nodes, n_nodes > PS_FEW_NODES);
    if (p.can_run || n_nodes <= PS_FEW_NODES)
        return p;
    ps_prediction_free(&p);
    return predict_with(scenario, strategy, n_nodes, false);
}

typedef struct {
    const ps_scenario *scenario;
    ps_prediction last;
} tree_trial;

static bool try_room(void *context, uint32_t n_nodes, ps_cost_model *costs)
{
    tree_trial *trial = context;
    ps_prediction *p = &trial->last;
    ps_prediction_free(p);
    *p = predict_with(trial->scenario, p->strategy, n_nodes, n_nodes > PS_FEW_NODES);
    *costs = (ps_cost_model){&p->sizes, &p->plan, &p->profile};
    return p->can_run;
}

/* With the room that `run` would make, and the fastest tree within it. */
static ps_prediction predict_any_tree(const ps_scenario *scenario, ps_strategy strategy)
{
    tree_trial trial = {scenario, {.strategy = strategy}};
    const uint32_t room =
        ps_tree_room(try_room, &trial, PS_USUAL_MOST_NODES,
                     ps_shape_has_states(&scenario->outline->shape), scenario->work.n_sequences);
    try_room(&trial, room, &(ps_cost_model){0});
    ps_prediction best = trial.last;
    for (size_t i = 0; best.can_run && counts[i] < room; i++) {
        ps_prediction tried = trial.last;
        tried.speculation.n_nodes = counts[i];
        time_work(&tried, scenario);
        if (tried.tg_rate > best.tg_rate)
            best = tried;
    }
    return best;
}

static double plain_seconds(const ps_prediction *p, const ps_scenario *scenario)
{
    return ps_tree_pass_seconds(&(ps_cost_model){&p->sizes, &p->plan, &p->profile},
                                scenario->work.n_sequences, 0);
}

static ps_prediction predict_drafted(const ps_scenario *scenario, ps_strategy strategy)
{
    if (strategy == PS_BY_LLAMA_CPP)
        return predict_chains(scenario);
    return (scenario->draft.n_nodes ? predict_fixed_tree : predict_any_tree)(scenario, strategy);
}

/* As in `run`, the model's own draft may not cost a plain pass much of its speed. */
static ps_prediction predict(const ps_scenario *scenario, ps_strategy strategy)
{
    const ps_assumed_draft *draft = &scenario->draft;
    if (draft->outline && (!draft->is_own || strategy == PS_BY_LLAMA_CPP))
        return predict_drafted(scenario, strategy);
    ps_prediction plain = predict_with(scenario, strategy, 0, false);
    if (!draft->outline || !plain.can_run)
        return plain;
    ps_prediction drafted = predict_drafted(scenario, strategy);
    const bool pays =
        drafted.can_run &&
        (draft->n_nodes || plain_seconds(&drafted, scenario) <=
                               PS_OWN_DRAFT_SLOWING * plain_seconds(&plain, scenario));
    ps_prediction_free(pays ? &plain : &drafted);
    return pays ? drafted : plain;
}

ps_prediction ps_predict(const ps_scenario *scenario, ps_strategy strategy)
{
    ps_prediction p = predict(scenario, strategy);
    if (!p.can_run && strategy == PS_BY_AUTO) { /* as `run` does, with no room for a ring */
        ps_prediction_free(&p);
        p = predict(scenario, PS_BY_OFFLOAD);
        p.strategy = strategy;
    }
    return p;
}

void ps_prediction_free(ps_prediction *prediction)
{
    ps_plan_free(&prediction->plan);
}

static bool stream_beats_cpu(void *context, uint32_t n_rows)
{
    const ps_prediction *by = context;
    return ps_prediction_pass(&by[PS_BY_STREAM], ps_prompt_load(n_rows)).seconds <
           ps_prediction_pass(&by[PS_BY_OFFLOAD], ps_prompt_load(n_rows)).seconds;
}

static bool is_compute_bound(void *context, uint32_t n_rows)
{
    const ps_cost cost = ps_prediction_pass(context, ps_prompt_load(n_rows));
    return cost.stage_seconds[PS_STAGE_GPU] > cost.stage_seconds[PS_STAGE_LINK];
}

static double undrafted_rate(ps_scenario scenario, ps_strategy strategy)
{
    scenario.draft.outline = NULL;
    ps_prediction p = ps_predict(&scenario, strategy);
    ps_prediction_free(&p);
    return p.tg_rate;
}

ps_forecast ps_forecast_make(const ps_scenario *scenario)
{
    ps_forecast f = {.mode = PS_STRATEGIES};
    double least = INFINITY;
    for (ps_strategy strategy = 0; strategy < PS_STRATEGIES; strategy++) {
        const ps_prediction *p = &f.by[strategy];
        f.by[strategy] = ps_predict(scenario, strategy);
        if (scenario->draft.outline)
            f.undrafted_rates[strategy] = undrafted_rate(*scenario, strategy);
        const double seconds = p->total_seconds * (strategy == PS_BY_AUTO ? 1 : fixed_mode_margin);
        if (p->can_run && strategy != PS_BY_LLAMA_CPP && seconds < least) {
            f.mode = strategy;
            least = seconds;
        }
    }
    ps_prediction *stream = &f.by[PS_BY_STREAM];
    if (stream->can_run)
        f.link_bytes = ps_prediction_pass(stream, ps_one_token).traffic.link_bytes;
    if (f.link_bytes)
        f.compute_bound_rows = ps_search_least(is_compute_bound, stream, PS_MAX_CROSSOVER);
    if (f.link_bytes && f.by[PS_BY_OFFLOAD].can_run)
        f.stream_beats_cpu_rows = ps_search_least(stream_beats_cpu, f.by, PS_MAX_CROSSOVER);
    return f;
}

void ps_forecast_free(ps_forecast *forecast)
{
    for (ps_strategy strategy = 0; strategy < PS_STRATEGIES; strategy++)
        ps_prediction_free(&forecast->by[strategy]);
}
