/* Walks through every combination of bench's lists. */
#include <string.h>

#include "base/size.h"
#include "cli/bench.h"

enum { MAX_LOADS = 4096, MAX_SEQUENCES = 4096, USUAL_PROMPT = 512, USUAL_GENERATION = 128 };

#define FIELD(name) offsetof(ps_options, name), sizeof(((ps_options *)NULL)->name)

/* Where each list's present item goes. What is there at first is the default. */
static const struct {
    size_t offset, size;
} fields[PS_LIST_PROMPTS] = {
    [PS_LIST_THREADS] = {FIELD(runtime.threads)},
    [PS_LIST_UBATCH_ROWS] = {FIELD(runtime.ubatch_rows)},
    [PS_LIST_VRAM_BUDGETS] = {FIELD(runtime.vram_budget)},
    [PS_LIST_GPU_LAYERS] = {FIELD(runtime.gpu_layers)},
    [PS_LIST_DEPTHS] = {FIELD(depth)},
    [PS_LIST_RAM_BUDGETS] = {FIELD(runtime.ram_budget)},
    [PS_LIST_MODES] = {FIELD(runtime.mode)},
    [PS_LIST_PARALLELS] = {FIELD(n_parallel)},
};

static uint32_t largest(const ps_list *list)
{
    uint32_t most = 0;
    for (size_t i = 0; i < list->count; i++)
        most = PS_MAX(most, list->items[i].count);
    return most;
}

uint32_t ps_sweep_largest(const ps_sweep *sweep, ps_list_use use)
{
    return largest(&sweep->lists[use]);
}

static ps_list lengths(const ps_list *given, uint32_t usual)
{
    ps_list list = {{{.count = usual}}, !given->count};
    for (size_t i = 0; i < given->count; i++)
        if (given->items[i].count)
            list.items[list.count++] = given->items[i];
    return list;
}

/* A prompt is one sequence's, so it is timed in a load for one. */
static ps_status arrange_sequences(ps_sweep *sweep, ps_error *err)
{
    ps_list *list = &sweep->lists[PS_LIST_PARALLELS];
    if (largest(list) > MAX_SEQUENCES)
        return ps_fail(err, PS_USAGE, "-np takes at most %d", MAX_SEQUENCES);
    if (largest(list) > 1 && !sweep->lists[PS_LIST_GENERATIONS].count)
        return ps_fail(err, PS_USAGE, "-np applies to generation, and -n is 0; give it a length");
    for (size_t i = 0; i < list->count; i++)
        sweep->wants_one_sequence |= list->items[i].count == 1;
    if (sweep->wants_one_sequence || !sweep->lists[PS_LIST_PROMPTS].count)
        return PS_OK;
    if (list->count == PS_MAX_LIST)
        return ps_fail(err, PS_USAGE, "-np has %d values and no 1 for the prompts; give -p 0",
                       PS_MAX_LIST);
    memmove(list->items + 1, list->items, list->count++ * sizeof *list->items);
    list->items[0].count = 1;
    return PS_OK;
}

ps_status ps_sweep_start(ps_sweep *sweep, ps_options *options, ps_error *err)
{
    ps_list *lists = sweep->lists;
    *sweep = (ps_sweep){.n_loads = 1};
    options->n_parallel = 1;
    for (ps_list_use use = 0; use < PS_LIST_PROMPTS; use++) {
        lists[use] = options->lists[use];
        if (!lists[use].count)
            memcpy(&lists[use].items[lists[use].count++], (char *)options + fields[use].offset,
                   fields[use].size);
    }
    lists[PS_LIST_PROMPTS] = lengths(&options->lists[PS_LIST_PROMPTS], USUAL_PROMPT);
    lists[PS_LIST_GENERATIONS] = lengths(&options->lists[PS_LIST_GENERATIONS], USUAL_GENERATION);
    if (!lists[PS_LIST_PROMPTS].count && !lists[PS_LIST_GENERATIONS].count)
        return ps_fail(err, PS_USAGE, "there is nothing to time: -p and -n are both 0");
    PS_TRY(arrange_sequences(sweep, err));
    for (ps_list_use use = 0; use < PS_LIST_PROMPTS; use++)
        sweep->n_loads *= lists[use].count;
    if (sweep->n_loads > MAX_LOADS)
        return ps_fail(err, PS_USAGE, "the lists make %zu loads, and %d is the most; shorten them",
                       sweep->n_loads, MAX_LOADS);

    options->runtime.threads = largest(&lists[PS_LIST_THREADS]);
    options->runtime.vram_budget = lists[PS_LIST_VRAM_BUDGETS].items[0].size;
    for (size_t i = 0; i < lists[PS_LIST_GPU_LAYERS].count; i++)
        options->runtime.gpu_layers =
            PS_MAX(options->runtime.gpu_layers, lists[PS_LIST_GPU_LAYERS].items[i].layers);
    return PS_OK;
}

static size_t list_tests(const ps_sweep *sweep, bool prompts, bool generations,
                         ps_bench_test *tests)
{
    size_t count = 0;
    const ps_list *list = &sweep->lists[PS_LIST_PROMPTS];
    for (size_t i = 0; prompts && i < list->count; i++)
        tests[count++] = (ps_bench_test){.n_prompt = list->items[i].count};
    list = &sweep->lists[PS_LIST_GENERATIONS];
    for (size_t i = 0; generations && i < list->count; i++)
        tests[count++] = (ps_bench_test){.n_gen = list->items[i].count};
    return count;
}

size_t ps_sweep_apply(const ps_sweep *sweep, ps_options *options,
                      ps_bench_test tests[2 * PS_MAX_LIST])
{
    for (ps_list_use use = 0; use < PS_LIST_PROMPTS; use++)
        memcpy((char *)options + fields[use].offset, &sweep->lists[use].items[sweep->places[use]],
               fields[use].size);
    return options->n_parallel == 1 ? ps_sweep_peer_tests(sweep, tests)
                                    : list_tests(sweep, false, true, tests);
}

size_t ps_sweep_peer_tests(const ps_sweep *sweep, ps_bench_test tests[2 * PS_MAX_LIST])
{
    return list_tests(sweep, true, sweep->wants_one_sequence, tests);
}

int ps_sweep_next(ps_sweep *sweep)
{
    int use = PS_LIST_PROMPTS - 1;
    for (; use >= 0 && ++sweep->places[use] == sweep->lists[use].count; use--)
        sweep->places[use] = 0;
    return use;
}
