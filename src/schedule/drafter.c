#include "schedule/drafter.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "schedule/drafter_state.h"

/* A draft model that does not pay rests, for twice as long each time, up to this many passes. */
enum { LONGEST_REST = 64 };

/* A resident model gains little from larger passes, and their scratch is taken from the target. */
enum { DRAFT_ROWS = 256 };

/* Scopes whose records are kept, beyond one for each sequence. */
enum { IDLE_RECORDS = 16 };

/* Of the recent passes' weight, what the next one leaves. */
static const double memory = 0.9;

ps_workload ps_drafting_workload(ps_workload plain, uint32_t n_nodes, bool defers)
{
    plain.rows = PS_MAX(plain.rows, plain.n_sequences + n_nodes);
    plain.logit_rows = plain.n_sequences + (defers ? PS_MIN(n_nodes, PS_FEW_NODES) : n_nodes);
    plain.tree_rows = plain.tree_slots = n_nodes;
    plain.kept_pages += ps_pages_for(n_nodes) + PS_MIN(plain.n_sequences, n_nodes) - 1;
    plain.defers_logits = defers;
    return plain;
}

ps_workload ps_draft_workload(const ps_workload *target, const ps_shape *draft, uint32_t tile_rows)
{
    const uint32_t n_slots = ps_draft_slots(target->tree_rows);
    const uint32_t n_rows = PS_MIN(PS_MIN(tile_rows, DRAFT_ROWS), target->rows);
    return (ps_workload){
        .n_sequences = target->n_sequences,
        .context = target->context,
        .rows = n_rows,
        .tree_rows = n_rows - 1,
        .tree_slots = n_slots,
        .tile_rows = n_rows,
        .kept_pages = target->kept_pages + ps_pages_for(n_slots - target->tree_rows),
        .n_seats = target->n_seats,
        .n_checkpoints = target->n_checkpoints,
        .expects_turns = target->expects_turns,
        .scores = true,
        .gives_hidden = ps_shape_reads_hidden(draft),
        .is_resident = true,
        .kv_types = draft->dims[PS_DIM_HEAD] % PS_KV_BLOCK ? (ps_kv_types){PS_F16, PS_F16}
                                                           : target->kv_types,
    };
}

/* Most that are proposed are later pushed out by better ones. */
static uint32_t forest_capacity(const ps_workload *workload)
{
    return 16 * workload->tree_rows + 2 * PS_MAX_TOP * workload->n_sequences;
}

static size_t hidden_bytes(const ps_workload *workload, const ps_shape *shape)
{
    return workload->gives_hidden ? shape->dims[PS_DIM_WIDTH] * sizeof(float) : 0;
}

static size_t count_records(const ps_workload *workload)
{
    return workload->n_sequences + IDLE_RECORDS;
}

size_t ps_drafter_bytes(const ps_workload *workload, const ps_shape *shape)
{
    const size_t n_steps = workload->n_sequences + ps_draft_slots(workload->tree_rows);
    return workload->tree_rows
               ? forest_capacity(workload) * (sizeof(ps_node) + sizeof(ps_node *)) +
                     n_steps * (sizeof(ps_guesses) + sizeof(ps_node *) + sizeof(uint32_t) +
                                hidden_bytes(workload, shape)) +
                     count_records(workload) * (sizeof(ps_draft_record) + sizeof(ps_draft_record *))
               : 0;
}

static ps_status set_up(ps_drafter *d, ps_error *err)
{
    const ps_workload *workload = d->target->workload;
    const size_t n_steps = workload->n_sequences + ps_draft_slots(workload->tree_rows);
    d->flights = calloc(workload->n_sequences, sizeof(ps_flight *));
    d->records = calloc(count_records(workload), sizeof *d->records);
    d->record_of = calloc(workload->n_sequences, sizeof(ps_draft_record *));
    d->guesses = calloc(n_steps, sizeof *d->guesses);
    d->step = calloc(n_steps, sizeof(ps_node *));
    d->step_rows = calloc(n_steps, sizeof *d->step_rows);
    const size_t bytes =
        hidden_bytes(workload, &ps_engine_setting(d->target->engine)->model->shape);
    d->hidden = bytes ? calloc(n_steps, bytes) : NULL;
    if (!d->flights || !d->records || !d->record_of || !d->guesses || !d->step || !d->step_rows ||
        (bytes && !d->hidden))
        return ps_fail_memory(err, "a tree of guesses");
    PS_TRY(ps_forest_create(&d->forest, forest_capacity(workload), err));
    return d->drafting.model ? ps_muster_create(&d->draft, d->drafting.model, err) : PS_OK;
}

ps_status ps_drafter_create(ps_drafter **out, ps_drafting drafting, ps_muster *target,
                            ps_error *err)
{
    *out = NULL;
    ps_drafter *d = malloc(sizeof *d);
    if (!d)
        return ps_fail_memory(err, "a tree of guesses");
    *d = (ps_drafter){drafting, target, .recent_tokens = 1, .recent_passes = 1};
    const ps_status status = set_up(d, err);
    if (status == PS_OK)
        *out = d;
    else
        ps_drafter_destroy(d);
    return status;
}

void ps_drafter_destroy(ps_drafter *drafter)
{
    if (!drafter)
        return;
    ps_muster_free(&drafter->draft);
    ps_forest_free(&drafter->forest);
    free(drafter->flights);
    free(drafter->records);
    free(drafter->record_of);
    free(drafter->guesses);
    free(drafter->step);
    free(drafter->step_rows);
    free(drafter->hidden);
    free(drafter);
}

ps_lodging ps_drafter_lodging(const ps_drafter *drafter)
{
    return drafter ? drafter->draft.lodging : (ps_lodging){0};
}

static uint32_t most_with_logits(const ps_drafter *d)
{
    return d->target->workload->logit_rows - d->target->workload->n_sequences;
}

bool ps_drafter_defers(const ps_drafter *drafter)
{
    return drafter->n_chosen > most_with_logits(drafter);
}

static double extra_seconds(const ps_drafter *d, uint32_t count, double tokens)
{
    const ps_prices *prices = &d->prices[PS_TARGET];
    return ps_prices_at(prices, count) - ps_prices_at(prices, 0) +
           (count > most_with_logits(d) ? tokens * d->later_seconds : 0);
}

ps_cull ps_drafter_cull(ps_drafter *drafter)
{
    const uint32_t n_ranked = ps_forest_rank(&drafter->forest);
    const ps_node **ranking = drafter->forest.ranking;
    ps_cull best = {0};
    for (ps_cull tried = {0}; tried.count < PS_MIN(n_ranked, drafter->most_nodes);) {
        tried.tokens += ranking[tried.count++]->reach;
        /* A step in the prices must not make rows seem better than free. */
        tried.worth = tried.tokens -
                      drafter->rate * fmax(extra_seconds(drafter, tried.count, tried.tokens), 0);
        if (drafter->drafting.is_fixed || tried.worth > best.worth)
            best = tried;
    }
    best.bar = best.count < n_ranked ? ranking[best.count]->reach : 0;
    return best;
}

/* A scope that has none takes the one that has been unused for longest. */
static ps_draft_record *find_record(ps_drafter *d, ps_cache_scope scope)
{
    ps_draft_record *record = d->records, *oldest = record;
    const ps_draft_record *end = record + count_records(d->target->workload);
    for (; record < end && !(record->last_use && ps_cache_scope_equals(record->scope, scope));
         record++)
        oldest = record->last_use < oldest->last_use ? record : oldest;
    if (record == end) {
        record = oldest;
        *record = (ps_draft_record){scope, 0, ps_acceptance_start(), ps_lookup_start()};
    }
    record->last_use = ++d->n_uses;
    return record;
}

/* Plants a root for each flight that is about to pick its next token, and prices the pass. */
static void survey(ps_drafter *d, ps_flight *const *flights, uint32_t n_flights)
{
    ps_forest *forest = &d->forest;
    ps_pass_load load = {0};
    forest->n_roots = forest->n_nodes = 0;
    for (uint32_t i = 0; i < n_flights; i++) {
        ps_flight *flight = flights[i];
        const ps_trail *trail = &flight->trails[PS_TARGET];
        load.n_rows += trail->n_rows;
        load.n_sequences += trail->n_rows > 0;
        load.mean_slots += trail->n_rows * (trail->n_stored + (trail->n_rows + 1) / 2.0);
        load.kept_slots += trail->n_rows ? trail->n_stored - trail->n_found * PS_PAGE_SLOTS : 0;
        flight->node = PS_NO_NODE;
        if (!ps_flight_is_generating(flight))
            continue;
        d->flights[flight->node = (int32_t)forest->n_roots] = flight;
        d->record_of[forest->n_roots] = find_record(d, flight->task->scope);
        ps_forest_plant(forest, flight->tokens[flight->length - 1]);
    }
    if (!forest->n_roots)
        return;
    load.n_logit_rows = load.n_sequences;
    load.mean_slots /= load.n_rows;
    const ps_cost_model *costs = ps_engine_costs(d->target->engine);
    ps_prices_update(&d->prices[PS_TARGET], costs, load, d->target->workload->tree_rows,
                     most_with_logits(d));
    d->later_seconds = ps_cost_output_seconds(costs, forest->n_roots) / forest->n_roots;

    /* Time is worth what passes of only generating make of it. */
    double plain_seconds = ps_prices_at(&d->prices[PS_TARGET], 0);
    if (load.n_rows > forest->n_roots) {
        load.n_rows = load.n_logit_rows = load.n_sequences = forest->n_roots;
        plain_seconds = ps_cost_of_pass(costs, load).seconds;
    }
    d->rate = fmax(d->recent_tokens / d->recent_passes, 1) * forest->n_roots / plain_seconds;
}

/* A node whose parent got no page gets none either. */
static void give_branches(ps_drafter *d, uint32_t count)
{
    ps_node *nodes = d->forest.nodes;
    for (uint32_t i = 0; i < count; i++) {
        ps_node *node = &nodes[d->forest.ranking[i] - nodes];
        if (node->depth == 1 || nodes[node->parent].branches[PS_TARGET] != PS_NO_NODE)
            node->branches[PS_TARGET] = ps_trail_branch(&d->flights[node->root]->trails[PS_TARGET]);
        d->n_chosen += node->branches[PS_TARGET] != PS_NO_NODE;
    }
}

static ps_cull look_up(ps_drafter *d)
{
    for (uint32_t root = 0; d->drafting.looks_up && root < d->forest.n_roots; root++) {
        const ps_flight *flight = d->flights[root];
        ps_lookup_grow(&d->record_of[root]->lookup, &d->forest, (int32_t)root, flight->tokens,
                       flight->length,
                       PS_MIN(ps_drafter_depth(flight), 4 + 2 * d->most_nodes / d->forest.n_roots));
    }
    return ps_drafter_cull(d);
}

/* `cull` is what repeats alone give. */
static ps_status grow(ps_drafter *d, ps_cull cull, ps_tally *tally, ps_error *err)
{
    double seconds = 0;
    if (d->n_resting) {
        d->n_resting--;
    } else if (d->drafting.model) {
        const double worth_without = cull.worth;
        PS_TRY(ps_drafter_run_model(d, &seconds, tally, err));
        cull = ps_drafter_cull(d);
        const bool pays = d->drafting.is_fixed || cull.worth - d->rate * seconds > worth_without;
        d->n_resting = d->last_rest = pays ? 0 : PS_MIN(2 * d->last_rest + 1, LONGEST_REST);
    }
    give_branches(d, cull.count);

    seconds += extra_seconds(d, cull.count, cull.tokens);
    d->recent_tokens = memory * d->recent_tokens + 1 + cull.tokens / d->forest.n_roots;
    d->recent_passes =
        memory * d->recent_passes + 1 + fmax(seconds, 0) / ps_prices_at(&d->prices[PS_TARGET], 0);
    return PS_OK;
}

ps_status ps_drafter_propose(ps_drafter *drafter, ps_flight *const *flights, uint32_t n_flights,
                             uint32_t n_free_rows, ps_tally *tally, ps_error *err)
{
    const double began = ps_clock_seconds();
    drafter->most_nodes = PS_MIN(n_free_rows, drafter->target->workload->tree_rows);
    drafter->n_chosen = drafter->n_guesses = drafter->n_stepped = 0;
    survey(drafter, flights, n_flights);
    const bool grows = drafter->forest.n_roots && drafter->most_nodes;
    const bool guesses = grows && drafter->drafting.model && !drafter->n_resting;
    const ps_cull cull = grows ? look_up(drafter) : (ps_cull){0};
    /* Hidden states last only until the next pass, so a draft that reads them never falls behind.
     */
    if (guesses || drafter->hidden)
        PS_TRY(ps_drafter_read(drafter, flights, n_flights, guesses, tally, err));
    if (grows)
        PS_TRY(grow(drafter, cull, tally, err));
    tally->n_drafted = drafter->n_chosen;
    tally->seconds += tally->draft_seconds =
        drafter->forest.n_roots || drafter->hidden ? ps_clock_seconds() - began : 0;
    return PS_OK;
}

void ps_drafter_muster(ps_drafter *drafter, const ps_flight *flight, int32_t *parents)
{
    const ps_wish wish = ps_drafter_defers(drafter) ? PS_WANTS_LOGITS_LATER : PS_WANTS_LOGITS;
    const ps_node **ranked = drafter->forest.ranking;
    for (uint32_t branch = 0; branch < flight->trails[PS_TARGET].n_branches; ranked++) {
        const ps_node *node = *ranked;
        if (node->root != (uint32_t)flight->node || node->branches[PS_TARGET] == PS_NO_NODE)
            continue;
        parents[branch++] = drafter->forest.nodes[node->parent].branches[PS_TARGET];
        ps_muster_add(
            drafter->target,
            (ps_row){node->token, .position = flight->length - 1 + node->depth, .wants = wish});
    }
}

int32_t ps_drafter_follow(ps_drafter *drafter, ps_flight *flight)
{
    if (flight->node == PS_NO_NODE || flight->failure)
        return PS_NO_PARENT;
    const ps_node *nodes = drafter->forest.nodes;
    ps_draft_record *record = drafter->record_of[nodes[flight->node].root];
    const int32_t token = flight->tokens[flight->length - 1];
    if (drafter->drafting.looks_up)
        ps_lookup_learn(&record->lookup, flight->tokens, flight->length);
    if (nodes[flight->node].guesses)
        ps_acceptance_learn(&record->acceptance, &drafter->forest, flight->node, token);

    flight->node = ps_forest_child(&drafter->forest, flight->node, token);
    const bool goes_on = !flight->has_ended && flight->node != PS_NO_NODE &&
                         nodes[flight->node].branches[PS_TARGET] != PS_NO_NODE;
    /* A draft that reads hidden states reads these tokens again, with the target's. */
    for (ps_model_part part = 0; part < PS_MODELS; part++) {
        if (!goes_on || (part == PS_DRAFT && drafter->hidden))
            ps_trail_prune(&flight->trails[part]);
        else if (nodes[flight->node].branches[part] != PS_NO_NODE)
            ps_trail_accept(&flight->trails[part], nodes[flight->node].branches[part]);
    }
    return goes_on ? nodes[flight->node].branches[PS_TARGET] : PS_NO_PARENT;
}
