#include "engine/round.h"

#include "base/clock.h"

/* Experts that are computed together. Their rows follow one another in the scratch. */
typedef struct {
    const ps_expert *experts[PS_MAX_PARTS];
    const uint8_t *images[PS_MAX_PARTS];
    uint32_t n_rows[PS_MAX_PARTS];
    uint32_t n_parts, first_row;
} group;

static ps_tier tier_of(ps_way way)
{
    return way < PS_WAY_AT_HOME ? PS_VRAM : PS_RAM;
}

bool ps_expert_is_quantised(const ps_expert *expert)
{
    bool is = true;
    for (size_t i = 0; i < PS_EXPERT_WEIGHTS; i++)
        is &= ps_is_quantised(expert->weights[i].type);
    return is;
}

static ps_matmul product(const group *g, uint32_t part, size_t which, float *y)
{
    const ps_weight *weight = &g->experts[part]->weights[which];
    const ps_weight *bias = &g->experts[part]->biases[which];
    return (ps_matmul){g->images[part] + weight->at,
                       weight->type,
                       weight->n_out,
                       bias->bytes ? (const float *)(g->images[part] + bias->at) : NULL,
                       y,
                       .y_stride = weight->n_out};
}

/* The results take the place of the inputs. */
static ps_status compute(const ps_workbench *bench, const group *g, ps_error *err)
{
    const ps_activations *a = &bench->activations;
    const uint32_t width = bench->shape->dims[PS_DIM_EMBD];
    const uint32_t hidden = bench->shape->dims[PS_DIM_FF];
    ps_matmul_op ups[PS_MAX_PARTS], downs[PS_MAX_PARTS];
    size_t row = g->first_row;
    for (uint32_t i = 0; i < g->n_parts; row += g->n_rows[i++]) {
        float *x = a->normed + row * width, *gate = a->gate + row * hidden;
        ups[i] = (ps_matmul_op){x, g->n_rows[i], width, 2,
                                .matmuls = {product(g, i, PS_EXPERT_UP, a->up + row * hidden),
                                            product(g, i, PS_EXPERT_GATE, gate)}};
        downs[i] = (ps_matmul_op){gate, g->n_rows[i], hidden, 1,
                                  .matmuls = {product(g, i, PS_EXPERT_DOWN, x)}};
    }
    const size_t at = (size_t)g->first_row * hidden;
    const ps_activate_op activate = {a->gate + at, a->up + at, row * hidden - at,
                                     bench->shape->arch->activation};
    PS_TRY(ps_bench_run(bench, (ps_op){PS_OP_GROUPED, .grouped = {ups, g->n_parts}}, err));
    PS_TRY(ps_bench_run(bench, (ps_op){PS_OP_ACTIVATE, .activate = activate}, err));
    return ps_bench_run(bench, (ps_op){PS_OP_GROUPED, .grouped = {downs, g->n_parts}}, err);
}

ps_status ps_round_rehearse(const ps_workbench *bench, const ps_expert *expert,
                            const uint8_t *image, uint32_t n_rows, ps_error *err)
{
    return compute(bench, &(group){{expert}, {image}, {n_rows}, .n_parts = 1}, err);
}

/* In pieces where the whole of an expert's rows would round differently on the two sides. */
static ps_status compute_alike(const ps_round *round, ps_tier tier, const group *whole,
                               ps_error *err)
{
    group g = {.first_row = whole->first_row};
    for (uint32_t i = 0, row = whole->first_row; i < whole->n_parts; i++) {
        const bool is_cut =
            tier == PS_VRAM && round->most_alike && ps_expert_is_quantised(whole->experts[i]);
        for (uint32_t n_left = whole->n_rows[i], n; n_left > 0; n_left -= n, row += n) {
            if (g.n_parts == PS_MAX_PARTS) {
                PS_TRY(compute(round->benches[tier], &g, err));
                g = (group){.first_row = row};
            }
            g.experts[g.n_parts] = whole->experts[i];
            g.images[g.n_parts] = whole->images[i];
            g.n_rows[g.n_parts++] = n = is_cut ? PS_MIN(n_left, round->most_alike) : n_left;
        }
    }
    return compute(round->benches[tier], &g, err);
}

/* Acquires up to PS_MAX_PARTS jobs of one way, computes them, and lets them go. */
static ps_status run_jobs(const ps_round *round, const ps_expert_job *const *jobs, uint32_t n_jobs,
                          double *cpu_seconds, ps_error *err)
{
    if (!n_jobs)
        return PS_OK;
    const ps_tier tier = tier_of(jobs[0]->way);
    group g = {.n_parts = n_jobs, .first_row = jobs[0]->first_row};
    uint32_t finished[PS_MAX_PARTS], n_finished = 0;
    for (uint32_t i = 0; i < n_jobs; i++) {
        PS_TRY(
            ps_expert_cache_acquire(round->expert_cache, jobs[i]->item, tier, &g.images[i], err));
        g.experts[i] = &round->experts[jobs[i]->item];
        g.n_rows[i] = jobs[i]->n_rows;
        if (jobs[i]->is_last)
            finished[n_finished++] = jobs[i]->item;
    }
    const double began = ps_clock_seconds();
    PS_TRY(compute_alike(round, tier, &g, err));
    *cpu_seconds += tier == PS_RAM ? ps_clock_seconds() - began : 0;
    return ps_expert_cache_release(round->expert_cache, finished, n_finished, tier, err);
}

/* Those that are there already go together, and those from the disk one by one. So do a token's
 * worth that cross the link, each while the next is on its way; more than that go in batches. */
static uint32_t most_together(const ps_round *round, ps_way way)
{
    if (way != PS_WAY_SENT)
        return way == PS_WAY_READ ? 1 : PS_MAX_PARTS;
    uint32_t n_sent = 0;
    for (const ps_expert_job *job = round->jobs; job < round->jobs + round->n_jobs; job++)
        n_sent += job->way == way;
    if (n_sent <= round->benches[round->side]->shape->n_used)
        return 1;
    const uint32_t n_batched = ps_expert_cache_batch_items(round->expert_cache);
    return PS_MIN(PS_MIN(n_batched, PS_MAX_PARTS), n_sent / 2);
}

/* Those from the disk go in the order in which they were sent for. */
static ps_status run_way(const ps_round *round, ps_way way, double *cpu_seconds, ps_error *err)
{
    const uint32_t most = most_together(round, way);
    const ps_expert_job *jobs[PS_MAX_PARTS];
    uint32_t n_jobs = 0;
    for (const ps_expert_job *job = round->jobs; job < round->jobs + round->n_jobs; job++) {
        if (job->way != way && (way != PS_WAY_READ || job->way != PS_WAY_RELAYED))
            continue;
        bool joins = n_jobs < most;
        if (joins && way == PS_WAY_SENT)
            PS_TRY(ps_expert_cache_send(round->expert_cache, job->item, &joins, err));
        if (!joins) {
            PS_TRY(run_jobs(round, jobs, n_jobs, cpu_seconds, err));
            n_jobs = 0;
        }
        if (!joins && way == PS_WAY_SENT) /* before any later one can take the slot */
            PS_TRY(ps_expert_cache_send(round->expert_cache, job->item, &joins, err));
        jobs[n_jobs++] = job;
    }
    return run_jobs(round, jobs, n_jobs, cpu_seconds, err);
}

/* Gives each job its rows of the scratch. Those of the GPU end at ends[PS_VRAM]. */
static void lay_out(const ps_round *round, uint32_t ends[PS_DISK])
{
    uint32_t n_rows = 0;
    for (ps_way way = 0; way < PS_WAYS; way++) {
        for (ps_expert_job *job = round->jobs; job < round->jobs + round->n_jobs; job++) {
            job->first_row = job->way == way ? n_rows : job->first_row;
            n_rows += job->way == way ? job->n_rows : 0;
        }
        ends[tier_of(way)] = n_rows;
    }
}

/* The micro-batches count as one matrix, in which each has its residual stream and then the FFN's
 * input. */
static void describe(const ps_round *round, ps_term *terms, uint32_t *sources)
{
    const ps_workbench *host = round->benches[PS_RAM];
    const uint32_t ubatch_rows = round->benches[round->side]->workload->ubatch_rows;
    uint32_t *latest = host->activations.latest_terms;
    const ps_expert_job *const end = round->jobs + round->n_jobs;
    for (const ps_expert_job *job = round->jobs; job < end; job++)
        for (uint32_t i = 0; i < job->n_rows; i++)
            latest[job->picks[i].index] = PS_END_OF_CHAIN;
    for (const ps_expert_job *job = round->jobs; job < end; job++) {
        for (uint32_t i = 0, at = job->first_row; i < job->n_rows; i++, at++) {
            const uint32_t row = job->picks[i].index, before = latest[row];
            const uint32_t target = row + row / ubatch_rows * ubatch_rows;
            terms[at] = (ps_term){target, job->picks[i].weight, PS_END_OF_CHAIN, before};
            sources[at] = target + ubatch_rows;
            if (before != PS_END_OF_CHAIN)
                terms[before].next = at;
            latest[row] = at;
        }
    }
}

/* A round's terms, and after them its sources. The host runs ahead of the GPU, so it has a place
 * for each round of a layer. */
static ps_term *terms_of(const ps_round *round, ps_tier tier)
{
    const size_t at = tier == PS_RAM ? round->n_rows_before * PS_TERM_BYTES : 0;
    return (ps_term *)(round->benches[tier]->activations.terms + at);
}

static ps_status gather(const ps_round *round, ps_tier tier, const uint32_t ends[PS_DISK],
                        ps_error *err)
{
    const ps_workbench *bench = round->benches[tier];
    const uint32_t first = tier == PS_RAM ? ends[PS_VRAM] : 0;
    if (first == ends[tier])
        return PS_OK;
    const uint32_t width = bench->shape->dims[PS_DIM_EMBD];
    const uint32_t *sources = (const uint32_t *)(terms_of(round, tier) + ends[PS_RAM]);
    const ps_gather_op op = {(const float *)bench->activations.ubatches, sources + first,
                             bench->activations.normed + (size_t)first * width, ends[tier] - first,
                             width};
    return ps_bench_run(bench, (ps_op){PS_OP_GATHER, .gather = op}, err);
}

/* Before any arithmetic, so that the link starts at once. */
static ps_status send_ahead(const ps_round *round, ps_error *err)
{
    bool is_sent = true;
    for (const ps_expert_job *job = round->jobs; is_sent && job < round->jobs + round->n_jobs;
         job++)
        if (job->way == PS_WAY_SENT)
            PS_TRY(ps_expert_cache_send(round->expert_cache, job->item, &is_sent, err));
    return PS_OK;
}

ps_status ps_round_run(const ps_round *round, double *cpu_seconds, ps_error *err)
{
    const ps_workbench *bench = round->benches[round->side], *host = round->benches[PS_RAM];
    const uint32_t width = bench->shape->dims[PS_DIM_EMBD];
    uint32_t ends[PS_DISK];
    lay_out(round, ends);
    const uint32_t n_rows = ends[PS_RAM];
    ps_term *terms = terms_of(round, PS_RAM);
    describe(round, terms, (uint32_t *)(terms + n_rows));

    if (bench != host)
        PS_TRY(ps_link_copy(bench->link, PS_VRAM, terms, bench->activations.terms,
                            ps_round_up(n_rows * (sizeof *terms + sizeof(uint32_t)), sizeof *terms),
                            err));
    PS_TRY(send_ahead(round, err));
    PS_TRY(gather(round, PS_VRAM, ends, err));
    PS_TRY(run_way(round, PS_WAY_CACHED, cpu_seconds, err));
    PS_TRY(run_way(round, PS_WAY_SENT, cpu_seconds, err));
    PS_TRY(gather(round, PS_RAM, ends, err));
    PS_TRY(run_way(round, PS_WAY_AT_HOME, cpu_seconds, err));
    PS_TRY(run_way(round, PS_WAY_READ, cpu_seconds, err));

    const size_t from_cpu = (size_t)ends[PS_VRAM] * width;
    if (bench != host && ends[PS_VRAM] < n_rows)
        PS_TRY(ps_link_copy(bench->link, PS_VRAM, host->activations.normed + from_cpu,
                            bench->activations.normed + from_cpu,
                            ((size_t)n_rows * width - from_cpu) * sizeof(float), err));
    const ps_combine_op combine = {bench->activations.normed,
                                   terms_of(round, round->side),
                                   (float *)bench->activations.ubatches,
                                   n_rows,
                                   width,
                                   0};
    return ps_bench_run(bench, (ps_op){PS_OP_COMBINE, .combine = combine}, err);
}
