/* The columns of bench's table for people: llama-bench's, and then the explanation. */
#include <string.h>

#include "base/size.h"
#include "tools/bench/state.h"

#define PRINT(column, ...) snprintf((column)->cell, sizeof((column)->cell), __VA_ARGS__)

typedef enum { TEXT, FILE_NAME, COUNT, TENTHS, SIZE, BILLIONS, PERCENT, HOMES, RATE, RESULT } form;

/* When a column is shown: if the list with that ps_list_use was given, or else one of these. */
enum { ALWAYS = PS_LISTS, WITH_DRAFT, WITH_EXPERTS, CONDITIONS };

typedef struct {
    const char *heading;
    int width;
    form form;
    const char *key;
    int condition;
} definition;

static const definition definitions[] = {
    {"model", -20, TEXT, "model_type", ALWAYS},
    {"size", 9, SIZE, "model_size", ALWAYS},
    {"params", 8, BILLIONS, "model_n_params", ALWAYS},
    {"backend", -7, TEXT, "backends", ALWAYS},
    {"ngl", 3, COUNT, "n_gpu_layers", ALWAYS},
    {"threads", 7, COUNT, "n_threads", PS_LIST_THREADS},
    {"n_ubatch", 8, COUNT, "asked_ubatch", PS_LIST_UBATCH_ROWS},
    {"vram budget", 11, SIZE, "vram_budget", PS_LIST_VRAM_BUDGETS},
    {"ram budget", 10, SIZE, "ram_budget", PS_LIST_RAM_BUDGETS},
    {"mode", -7, TEXT, "mode", ALWAYS},
    {"vram/ram/disk", 13, HOMES, "vram_layers", ALWAYS},
    {"np", 3, COUNT, "n_parallel", PS_LIST_PARALLELS},
    {"test", 13, TEXT, "test", ALWAYS},
    {"draft", -20, FILE_NAME, "draft", WITH_DRAFT},
    {"nodes", 6, TENTHS, "guesses_per_pass", WITH_DRAFT},
    {"t/pass", 6, RATE, "tokens_per_pass", WITH_DRAFT},
    {"loops after", 11, COUNT, "loops_after", WITH_DRAFT},
    {"hits", 4, PERCENT, "expert_hit_rate", WITH_EXPERTS},
    {"t/s", 18, RESULT, "avg_ts", ALWAYS},
    {"predicted", 9, RATE, "predicted_ts", ALWAYS},
    {"link", 4, PERCENT, "link_utilisation", ALWAYS},
    {"disk", 4, PERCENT, "disk_utilisation", ALWAYS},
};

_Static_assert(PS_COUNT(definitions) <= PS_MAX_COLUMNS, "raise PS_MAX_COLUMNS");

static int fill_cell(ps_column *column, const definition *d, const json_t *row)
{
    /* A load that failed shows the layers that were asked for. */
    const bool is_unplaced = strcmp(d->key, "n_gpu_layers") == 0 && !ps_json_get(row, d->key);
    const char *key = is_unplaced ? "asked_gpu_layers" : d->key;
    if (!ps_json_get(row, key))
        return d->form == RESULT ? PRINT(column, "failed: %s", ps_result_text(row, "error"))
                                 : PRINT(column, "-");
    const double value = ps_result_number(row, key);
    const int places = value < 1 ? 3 : 2; /* two would not tell a large streamed model's apart */
    switch (d->form) {
    case TEXT:
        return PRINT(column, "%s", ps_result_text(row, key));
    case FILE_NAME:
        return PRINT(column, "%s", basename(ps_result_text(row, key)));
    case COUNT:
    case TENTHS:
        return PRINT(column, "%.*f", d->form == TENTHS, value);
    case SIZE:
        return PRINT(column, "%s", ps_size_format((uint64_t)value).text);
    case BILLIONS:
        return PRINT(column, "%.2f B", value / 1e9);
    case PERCENT:
        return PRINT(column, "%.0f%%", 100 * value);
    case HOMES:
        return PRINT(column, "%.0f/%.0f/%.0f", value, ps_result_number(row, "ram_layers"),
                     ps_result_number(row, "disk_layers"));
    case RATE:
        return PRINT(column, "%.*f", places, value);
    default:
        return PRINT(column, "%.*f ± %.*f", places, value, places,
                     ps_result_number(row, "stddev_ts"));
    }
}

size_t ps_bench_columns(const ps_bench *b, const json_t *row, ps_column columns[PS_MAX_COLUMNS])
{
    bool holds[CONDITIONS] = {[ALWAYS] = true, ps_bench_drafts(b), b->session.model->experts};
    for (ps_list_use use = 0; use < PS_LISTS; use++)
        holds[use] = b->request->lists[use].count;
    size_t count = 0;
    for (const definition *d = definitions; d < definitions + PS_COUNT(definitions); d++) {
        if (!holds[d->condition])
            continue;
        columns[count] = (ps_column){d->heading, d->width, ""};
        fill_cell(&columns[count++], d, row);
    }
    return count;
}
