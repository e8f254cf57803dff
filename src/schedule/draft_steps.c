/* Runs the draft model: first over the tokens that it has not seen, up to each root, and then step
 * by step over the likeliest nodes that it has not been through. */
#include <math.h>
#include <string.h>

#include "schedule/drafter_state.h"

enum { MOST_STEPS = 2 * PS_MAX_DEPTH };

/* A step passes over nodes that better ones will probably push out of the tree: those far behind
 * its best, unless they are expected to give this many tokens, shared among all the nodes. */
static const double far_behind = 0.25, safe_tokens = 2;

/* A draft saves at most the time of the tokens still to come, and is expected to save this share.
 */
static const double likely_saving = 0.5;

static ps_status run(ps_drafter *d, ps_pass_results *results, ps_tally *tally, ps_error *err)
{
    ps_tally own = {0};
    d->draft.pass.n_top = PS_MAX_TOP;
    PS_TRY(ps_muster_run(&d->draft, results, &own, err));
    tally->device_seconds += own.device_seconds;
    tally->predicted.seconds += own.predicted.seconds;
    return PS_OK;
}

static size_t width_of(const ps_drafter *d)
{
    return ps_engine_setting(d->draft.engine)->model->shape.dims[PS_DIM_WIDTH];
}

/* The draft's own, of a node that it has been through. */
static float *hidden_of(const ps_drafter *d, const ps_node *node)
{
    return d->hidden ? d->hidden + (size_t)(node->guesses - d->guesses) * width_of(d) : NULL;
}

/* Adds the node's children that could reach the bar. It had that row in the draft's last pass. */
static void take_guesses(ps_drafter *d, const ps_node *expanded, const ps_score *score,
                         uint32_t row, double bar)
{
    const int32_t index = (int32_t)(expanded - d->forest.nodes);
    ps_node *node = &d->forest.nodes[index];
    int32_t path[PS_MAX_DEPTH];
    ps_forest_path(&d->forest, node, path);
    ps_guesses *guesses = &d->guesses[d->n_guesses++];
    *guesses = ps_sampler_foresee(d->flights[node->root]->sampler, score, path, node->depth);
    node->guesses = guesses;
    if (d->hidden)
        memcpy(hidden_of(d, node), ps_engine_hidden(d->draft.engine, row),
               width_of(d) * sizeof(float));
    ps_acceptance_grow(&d->record_of[node->root]->acceptance, &d->forest, index, bar);
}

/* Whether the draft can say what follows that many tokens after the flight's last. */
static bool can_guess(const ps_drafter *d, const ps_flight *flight, uint32_t depth)
{
    const ps_weight *positions = &ps_engine_setting(d->draft.engine)->model->position_table;
    return depth < ps_drafter_depth(flight) &&
           (!positions->bytes || flight->length + depth <= positions->n_out);
}

/* Of a row that the draft only reads, in a full pass. */
static double reading_seconds(const ps_drafter *d)
{
    const ps_pass_load load = {.n_rows = d->draft.pass_rows,
                               .n_sequences = 1,
                               .mean_slots = d->prices[PS_TARGET].base.mean_slots / 2};
    return ps_cost_of_pass(ps_engine_costs(d->draft.engine), load).seconds / load.n_rows;
}

/* The target's, if the last pass left it. Without it, as after a reused prefix, guesses are only a
 * little worse. */
static const float *hidden_before(const ps_drafter *d, const ps_flight *flight, uint32_t position)
{
    const uint32_t n_fed = flight->fed.count, first = flight->fed.first_position;
    if (!d->hidden || position <= first)
        return NULL;
    const uint32_t at = position - 1 - first;
    const uint32_t row = at < n_fed ? at : n_fed + flight->trails[PS_TARGET].path[at - n_fed];
    return ps_engine_hidden(d->target->engine, flight->fed.first_row + row);
}

/* How far the draft is to read. One that reads hidden states follows the target through prompts. */
static uint32_t reading_end(const ps_drafter *d, const ps_flight *flight)
{
    if (!can_guess(d, flight, 0))
        return 0;
    if (d->hidden)
        return flight->fed.count ? flight->trails[PS_TARGET].n_stored + 1 : 0;
    return flight->node == PS_NO_NODE ? 0 : flight->length;
}

/* It goes without if it has no room, or too little left to generate to pay for its unseen tokens at
 * `row_tokens` each. */
static bool is_worth_reading(ps_flight *flight, uint32_t end, double row_tokens)
{
    ps_trail *trail = &flight->trails[PS_DRAFT];
    if (!trail->n_pages)
        ps_trail_find(trail, end, 0);
    if (ps_trail_can_sit(trail) && ps_trail_lack(trail, end) <= ps_pages_room(trail->pool) &&
        row_tokens * (flight->length - trail->n_stored) <=
            likely_saving * (flight->max_length - flight->length))
        return true;
    ps_trail_drop(trail);
    return false;
}

/* Adds as many of the flight's tokens before `end` as fit. */
static void add_unseen(ps_drafter *d, ps_flight *flight, uint32_t end, ps_wish last_wish)
{
    ps_trail *trail = &flight->trails[PS_DRAFT];
    ps_trail_extend(trail,
                    PS_MIN(end - trail->n_stored, d->draft.pass_rows - d->draft.pass.n_rows));
    ps_muster_enlist(&d->draft, trail, 0);
    for (; trail->n_rows; trail->n_rows--) {
        const uint32_t at = trail->n_stored++;
        ps_muster_add(&d->draft, (ps_row){flight->tokens[at], .position = at,
                                          .wants = at + 1 == end ? last_wish : PS_WANTS_NOTHING,
                                          .hidden = hidden_before(d, flight, at)});
    }
}

ps_status ps_drafter_read(ps_drafter *drafter, ps_flight *const *flights, uint32_t n_flights,
                          bool guesses, ps_tally *tally, ps_error *err)
{
    ps_drafter *d = drafter;
    const ps_pass_load none = {.n_sequences = d->forest.n_roots,
                               .mean_slots = d->prices[PS_TARGET].base.mean_slots};
    if (guesses)
        ps_prices_update(&d->prices[PS_DRAFT], ps_engine_costs(d->draft.engine), none,
                         d->draft.pass_rows, UINT32_MAX);
    const double row_tokens = d->drafting.is_fixed ? 0 : d->rate * reading_seconds(d);
    for (uint32_t next = 0; next < n_flights;) {
        uint32_t n_reached = 0;
        ps_muster_begin(&d->draft);
        for (; next < n_flights && d->draft.pass.n_rows < d->draft.pass_rows; next++) {
            ps_flight *flight = flights[next];
            const uint32_t end = reading_end(d, flight);
            const bool is_root = guesses && flight->node != PS_NO_NODE;
            if (flight->trails[PS_DRAFT].n_stored < end &&
                is_worth_reading(flight, end, row_tokens)) {
                add_unseen(d, flight, end, is_root ? PS_WANTS_SCORE : PS_WANTS_NOTHING);
                if (flight->trails[PS_DRAFT].n_stored < end)
                    break;
                d->step[n_reached] = is_root ? &d->forest.nodes[flight->node] : NULL;
                d->step_rows[n_reached] = d->draft.pass.n_rows - 1;
                n_reached += is_root;
            }
            flight->fed.count = 0;
        }
        ps_pass_results results = {0};
        if (d->draft.pass.n_rows)
            PS_TRY(run(d, &results, tally, err));
        for (uint32_t i = 0; i < n_reached; i++)
            take_guesses(d, d->step[i], &results.scores[i], d->step_rows[i], 0);
    }
    return PS_OK;
}

/* The nodes whose children are expected to give the most, over what the step costs. */
static uint32_t choose_step(ps_drafter *d, ps_cull cull)
{
    const ps_workload *workload = d->draft.workload;
    const uint32_t n_left = workload->tree_slots - d->n_stepped;
    const uint32_t most = PS_MIN(workload->tree_rows, n_left);
    uint32_t n_best = 0;
    double best = 0;
    double tokens = 0;
    for (uint32_t i = 0, count = 0; i < cull.count && count < most; i++) {
        const ps_node *node = d->forest.ranking[i];
        const double gain =
            node->reach * d->record_of[node->root]->acceptance.coverage.mean - cull.bar;
        if (gain <= 0 || (count && node->reach < fmin(far_behind * d->step[0]->reach,
                                                      safe_tokens / d->most_nodes)))
            break;
        const ps_flight *flight = d->flights[node->root];
        /* With hidden states, a node needs its parent's, and so cannot be in the same step. */
        if (node->guesses ||
            !d->forest.nodes[d->hidden ? node->parent : (int32_t)node->root].guesses ||
            !can_guess(d, flight, node->depth))
            continue;
        d->step[count++] = node;
        tokens += gain;
        const double worth = tokens - d->rate * ps_prices_at(&d->prices[PS_DRAFT], count);
        if (d->drafting.is_fixed || worth > best) {
            best = worth;
            n_best = count;
        }
    }
    return n_best;
}

/* Gives branches to the root's nodes among step[first, count), and moves those that get one to the
 * front of that. Returns the new front. */
static uint32_t add_branches(ps_drafter *d, uint32_t root, uint32_t first, uint32_t count)
{
    ps_node *nodes = d->forest.nodes;
    const ps_flight *flight = d->flights[root];
    ps_trail *trail = &d->flights[root]->trails[PS_DRAFT];
    const uint32_t n_stored = trail->n_branches;
    uint32_t end = first;
    for (uint32_t i = first; i < count; i++) {
        ps_node *node = &nodes[d->step[i] - nodes];
        if (node->root != root ||
            (node->depth > 1 && nodes[node->parent].branches[PS_DRAFT] == PS_NO_NODE))
            continue;
        node->branches[PS_DRAFT] = ps_trail_branch(trail);
        if (node->branches[PS_DRAFT] == PS_NO_NODE)
            break;
        memmove(&d->step[end + 1], &d->step[end], (i - end) * sizeof(ps_node *));
        d->step[end++] = node;
    }
    if (end == first)
        return end;
    int32_t *parents = ps_muster_enlist(&d->draft, trail, n_stored);
    for (uint32_t i = first; i < end; i++) {
        const ps_node *node = d->step[i];
        ps_muster_add(&d->draft, (ps_row){node->token, .position = flight->length - 1 + node->depth,
                                          .wants = PS_WANTS_SCORE,
                                          .hidden = hidden_of(d, &nodes[node->parent])});
        for (; node->depth; node = &nodes[node->parent])
            parents[node->branches[PS_DRAFT]] = nodes[node->parent].branches[PS_DRAFT];
    }
    return end;
}

ps_status ps_drafter_run_model(ps_drafter *drafter, double *seconds, ps_tally *tally, ps_error *err)
{
    ps_drafter *d = drafter;
    const ps_prices *prices = &d->prices[PS_DRAFT];
    /* The tokens before the roots are weighed against the rest of their flights, not this pass. */
    *seconds = ps_prices_at(prices, d->forest.n_roots);
    for (int n_steps = 0; n_steps < MOST_STEPS; n_steps++) {
        const ps_cull cull = ps_drafter_cull(d);
        const uint32_t n_wanted = choose_step(d, cull);
        uint32_t count = 0;
        ps_muster_begin(&d->draft);
        for (uint32_t root = 0; root < d->forest.n_roots; root++)
            count = add_branches(d, root, count, n_wanted);
        if (!count)
            break;
        d->n_stepped += count;
        *seconds += ps_prices_at(prices, count);
        ps_pass_results results;
        PS_TRY(run(d, &results, tally, err));
        for (uint32_t i = 0; i < count; i++)
            take_guesses(d, d->step[i], &results.scores[i], i, cull.bar);
    }
    return PS_OK;
}
