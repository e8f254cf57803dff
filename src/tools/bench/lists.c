/* Walks through every combination of bench's lists. */
#include <string.h>

#include "base/size.h"
#include "tools/bench/state.h"

enum { MAX_LOADS = 4096, MAX_SEQUENCES = 4096, USUAL_PROMPT = 512, USUAL_GENERATION = 128 };

#define FIELD(name) offsetof(ps_bench, name), sizeof((ps_bench){0}.name)

/* Where each list's present item goes. What is there at first is the default. */
static const struct {
    size_t offset, size;
} fields[PS_LIST_PROMPTS] = {
    [PS_LIST_THREADS] = {FIELD(params.threads)},
    [PS_LIST_UBATCH_ROWS] = {FIELD(params.ubatch_rows)},
    [PS_LIST_VRAM_BUDGETS] = {FIELD(params.vram_budget)},
    [PS_LIST_GPU_LAYERS] = {FIELD(params.gpu_layers)},
    [PS_LIST_DEPTHS] = {FIELD(depth)},
    [PS_LIST_RAM_BUDGETS] = {FIELD(params.ram_budget)},
    [PS_LIST_MODES] = {FIELD(params.mode)},
    [PS_LIST_PARALLELS] = {FIELD(n_sequences)},
};

uint32_t ps_list_largest(const ps_list *list)
{
    uint32_t most = 0;
    for (size_t i = 0; i < list->count; i++)
        most = PS_MAX(most, list->items[i].count);
    return most;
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
static ps_status arrange_sequences(ps_bench *b, ps_error *err)
{
    ps_list *list = &b->lists[PS_LIST_PARALLELS];
    if (ps_list_largest(list) > MAX_SEQUENCES)
        return ps_fail(err, PS_USAGE, "-np takes at most %d", MAX_SEQUENCES);
    if (ps_list_largest(list) > 1 && !b->lists[PS_LIST_GENERATIONS].count)
        return ps_fail(err, PS_USAGE, "-np applies to generation, and -n is 0; give it a length");
    for (size_t i = 0; i < list->count; i++)
        b->wants_one_sequence |= list->items[i].count == 1;
    if (b->wants_one_sequence || !b->lists[PS_LIST_PROMPTS].count)
        return PS_OK;
    if (list->count == PS_MAX_LIST)
        return ps_fail(err, PS_USAGE, "-np has %d values and no 1 for the prompts; give -p 0",
                       PS_MAX_LIST);
    memmove(list->items + 1, list->items, list->count++ * sizeof *list->items);
    list->items[0].count = 1;
    return PS_OK;
}

ps_status ps_sweep_start(ps_bench *b, ps_error *err)
{
    ps_list *lists = b->lists;
    const ps_list *given = b->request->lists;
    b->n_loads = b->n_sequences = 1;
    for (ps_list_use use = 0; use < PS_LIST_PROMPTS; use++) {
        lists[use] = given[use];
        if (!lists[use].count)
            memcpy(&lists[use].items[lists[use].count++], (char *)b + fields[use].offset,
                   fields[use].size);
    }
    lists[PS_LIST_PROMPTS] = lengths(&given[PS_LIST_PROMPTS], USUAL_PROMPT);
    lists[PS_LIST_GENERATIONS] = lengths(&given[PS_LIST_GENERATIONS], USUAL_GENERATION);
    if (!lists[PS_LIST_PROMPTS].count && !lists[PS_LIST_GENERATIONS].count)
        return ps_fail(err, PS_USAGE, "there is nothing to time: -p and -n are both 0");
    PS_TRY(arrange_sequences(b, err));
    for (ps_list_use use = 0; use < PS_LIST_PROMPTS; use++)
        b->n_loads *= lists[use].count;
    if (b->n_loads > MAX_LOADS)
        return ps_fail(err, PS_USAGE, "the lists make %zu loads, and %d is the most; shorten them",
                       b->n_loads, MAX_LOADS);

    b->params.threads = ps_list_largest(&lists[PS_LIST_THREADS]);
    b->params.vram_budget = lists[PS_LIST_VRAM_BUDGETS].items[0].size;
    for (size_t i = 0; i < lists[PS_LIST_GPU_LAYERS].count; i++)
        b->params.gpu_layers =
            PS_MAX(b->params.gpu_layers, lists[PS_LIST_GPU_LAYERS].items[i].layers);
    return PS_OK;
}

void ps_sweep_apply(ps_bench *b)
{
    for (ps_list_use use = 0; use < PS_LIST_PROMPTS; use++)
        memcpy((char *)b + fields[use].offset, &b->lists[use].items[b->places[use]],
               fields[use].size);
}

size_t ps_sweep_tests(const ps_bench *b, uint32_t n_sequences, ps_bench_test tests[2 * PS_MAX_LIST])
{
    size_t count = 0;
    const ps_list *list = &b->lists[PS_LIST_PROMPTS];
    for (size_t i = 0; n_sequences == 1 && i < list->count; i++)
        tests[count++] = (ps_bench_test){.n_prompt = list->items[i].count};
    list = &b->lists[PS_LIST_GENERATIONS];
    for (size_t i = 0; (n_sequences > 1 || b->wants_one_sequence) && i < list->count; i++)
        tests[count++] = (ps_bench_test){.n_gen = list->items[i].count};
    return count;
}

int ps_sweep_next(ps_bench *b)
{
    int use = PS_LIST_PROMPTS - 1;
    for (; use >= 0 && ++b->places[use] == b->lists[use].count; use--)
        b->places[use] = 0;
    return use;
}
