/* The columns of bench's table for people: llama-bench's, and then the explanation. */
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "cli/bench.h"

#define PRINT(cell, ...) snprintf((cell)->text, sizeof((cell)->text), __VA_ARGS__)

static void format_text(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%s", ps_result_text(row, column->key));
}

static void format_file(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%s", basename(ps_result_text(row, column->key)));
}

static void format_count(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%.0f", ps_result_number(row, column->key));
}

static void format_tenths(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%.1f", ps_result_number(row, column->key));
}

static void format_size(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%s", ps_size_format((uint64_t)ps_result_number(row, column->key)).text);
}

static void format_billions(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%.2f B", ps_result_number(row, column->key) / 1e9);
}

static void format_percent(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%.0f%%", 100 * ps_result_number(row, column->key));
}

static void format_homes(ps_cell *cell, const json_t *row, const ps_column *column)
{
    PRINT(cell, "%.0f/%.0f/%.0f", ps_result_number(row, column->key),
          ps_result_number(row, "ram_layers"), ps_result_number(row, "disk_layers"));
}

/* Streaming a large model gives rates that two places would not tell apart. */
static int places(double rate)
{
    return rate < 1 ? 3 : 2;
}

static void format_rate(ps_cell *cell, const json_t *row, const ps_column *column)
{
    const double rate = ps_result_number(row, column->key);
    PRINT(cell, "%.*f", places(rate), rate);
}

static void format_result(ps_cell *cell, const json_t *row, const ps_column *column)
{
    (void)column;
    const double rate = ps_result_number(row, "avg_ts");
    if (isnan(rate))
        PRINT(cell, "failed: %s", ps_result_text(row, "error"));
    else
        PRINT(cell, "%.*f ± %.*f", places(rate), rate, places(rate),
              ps_result_number(row, "stddev_ts"));
}

/* What was really there, or what was asked for if it never loaded. */
static void format_gpu_layers(ps_cell *cell, const json_t *row, const ps_column *column)
{
    (void)column;
    const double real = ps_result_number(row, "n_gpu_layers");
    const double shown = isnan(real) ? ps_result_number(row, "asked_gpu_layers") : real;
    if (!isnan(shown))
        PRINT(cell, "%.0f", shown);
}

static const ps_column columns[] = {
    {"model", -20, format_text, "model_type", PS_LISTS, PS_SHOWN_ALWAYS},
    {"size", 9, format_size, "model_size", PS_LISTS, PS_SHOWN_ALWAYS},
    {"params", 8, format_billions, "model_n_params", PS_LISTS, PS_SHOWN_ALWAYS},
    {"backend", -7, format_text, "backends", PS_LISTS, PS_SHOWN_ALWAYS},
    {"ngl", 3, format_gpu_layers, NULL, PS_LISTS, PS_SHOWN_ALWAYS},
    {"threads", 7, format_count, "n_threads", PS_LIST_THREADS, PS_SHOWN_ALWAYS},
    {"n_ubatch", 8, format_count, "asked_ubatch", PS_LIST_UBATCH_ROWS, PS_SHOWN_ALWAYS},
    {"vram budget", 11, format_size, "vram_budget", PS_LIST_VRAM_BUDGETS, PS_SHOWN_ALWAYS},
    {"ram budget", 10, format_size, "ram_budget", PS_LIST_RAM_BUDGETS, PS_SHOWN_ALWAYS},
    {"mode", -7, format_text, "mode", PS_LISTS, PS_SHOWN_ALWAYS},
    {"vram/ram/disk", 13, format_homes, "vram_layers", PS_LISTS, PS_SHOWN_ALWAYS},
    {"np", 3, format_count, "n_parallel", PS_LIST_PARALLELS, PS_SHOWN_ALWAYS},
    {"test", 13, format_text, "test", PS_LISTS, PS_SHOWN_ALWAYS},
    {"draft", -20, format_file, "draft", PS_LISTS, PS_SHOWN_FOR_DRAFTS},
    {"nodes", 6, format_tenths, "guesses_per_pass", PS_LISTS, PS_SHOWN_FOR_DRAFTS},
    {"t/pass", 6, format_rate, "tokens_per_pass", PS_LISTS, PS_SHOWN_FOR_DRAFTS},
    {"loops after", 11, format_count, "loops_after", PS_LISTS, PS_SHOWN_FOR_DRAFTS},
    {"hits", 4, format_percent, "expert_hit_rate", PS_LISTS, PS_SHOWN_FOR_MIXTURES},
    {"t/s", 18, format_result, NULL, PS_LISTS, PS_SHOWN_ALWAYS},
    {"predicted", 9, format_rate, "predicted_ts", PS_LISTS, PS_SHOWN_ALWAYS},
    {"link", 4, format_percent, "link_utilisation", PS_LISTS, PS_SHOWN_ALWAYS},
    {"disk", 4, format_percent, "disk_utilisation", PS_LISTS, PS_SHOWN_ALWAYS},
};

_Static_assert(PS_COUNT(columns) <= PS_MAX_COLUMNS, "raise PS_MAX_COLUMNS");

size_t ps_columns_choose(const ps_column *chosen[PS_MAX_COLUMNS], const ps_session *session)
{
    const ps_options *options = ps_bench_options(session);
    const bool applies[] = {true, ps_bench_drafts(options), session->model->experts};
    size_t count = 0;
    for (const ps_column *column = columns; column < columns + PS_COUNT(columns); column++)
        if ((column->list == PS_LISTS || options->lists[column->list].count) &&
            applies[column->when])
            chosen[count++] = column;
    return count;
}

ps_cell ps_column_cell(const ps_column *column, const json_t *row)
{
    ps_cell cell = {"-"};
    if (!column->key || !json_is_null(json_object_get(row, column->key)))
        column->format(&cell, row, column);
    return cell;
}
