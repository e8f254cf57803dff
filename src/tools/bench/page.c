/* bench --html: measured points over predicted curves, and the table. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/median.h"
#include "base/names.h"
#include "base/size.h"
#include "tools/bench/state.h"
#include "tools/html/page.h"

enum { PEER = PS_MODES, N_RUNNERS, MAX_CHARTS = 16, MAX_KEYS = 8 };

/* A family of charts: one for each combination of `keys`. */
typedef struct {
    const char *heading, *remark;
    ps_axis axis;
    double (*x)(const json_t *row); /* NaN leaves the row out */
    bool has_curves;
    const char *keys[MAX_KEYS];
} view;

static double prompt_rows(const json_t *row)
{
    const bool is_plain =
        ps_result_number(row, "n_parallel") == 1 && !*ps_result_text(row, "draft");
    return is_plain ? fmax(ps_result_number(row, "n_prompt"), 1) : NAN;
}

static double sequences(const json_t *row)
{
    return ps_result_number(row, "n_gen") > 0 ? ps_result_number(row, "n_parallel") : NAN;
}

static double resident_percent(const json_t *row)
{
    return 100 * ps_result_number(row, "resident_share");
}

#define PLACEMENT "asked_gpu_layers", "vram_budget", "ram_budget"
#define KERNELS "n_threads", "asked_ubatch"

static const view views[] = {
    {"Rate against rows per pass",
     "A weight moves at most once in a pass, however many rows it carries. Generation has one row "
     "a pass, and a prompt has its length, unless that is more than a pass can hold.",
     {.label = "rows per pass", .scale = PS_AXIS_LOG2},
     prompt_rows,
     true,
     {PLACEMENT, KERNELS, "n_depth"}},
    {"Rate against sequences",
     "Each sequence adds a row to every pass. The rate is their total.",
     {.label = "sequences (rows per pass)", .scale = PS_AXIS_LOG2},
     sequences,
     false,
     {"test", PLACEMENT, KERNELS}},
    {"Rate against resident share",
     "Resident weights are those in VRAM or, without a GPU, in RAM.",
     {.label = "resident share of the weights (%)"},
     resident_percent,
     false,
     {"test", "n_parallel", KERNELS}},
};

typedef struct {
    double x, measured, predicted;
} point;

typedef struct {
    ps_html *page;
    const ps_bench *bench;
    json_t *rows; /* the results, and then the curves */
    size_t n_results;
    point *points;  /* room for every row */
    double *values; /* and for three numbers each */
} report;

static size_t runner_of(const json_t *row)
{
    size_t mode = 0;
    while (mode < PS_MODES && strcmp(ps_result_text(row, "mode"), ps_mode_names[mode]) != 0)
        mode++;
    return mode;
}

static bool is_peer(const json_t *row)
{
    return runner_of(row) == PEER;
}

/* The peer has no RAM budget, so it is shown beside each. */
static bool belongs(const view *v, const json_t *leader, const json_t *row)
{
    for (const char *const *key = v->keys; *key; key++)
        if (!json_equal(json_object_get(leader, *key), json_object_get(row, *key)) &&
            !(is_peer(row) && strcmp(*key, "ram_budget") == 0))
            return false;
    return !isnan(v->x(row)) && !*ps_result_text(row, "error");
}

/* Names the test and the settings that were asked for. */
static void write_title(char *title, size_t size, const report *r, const view *v, const json_t *row)
{
    static const struct {
        const char *key, *name;
        ps_list_use list;
    } settings[] = {
        {"n_parallel", "-np", PS_LIST_PARALLELS},
        {"asked_gpu_layers", "-ngl", PS_LIST_GPU_LAYERS},
        {"vram_budget", "VRAM", PS_LIST_VRAM_BUDGETS},
        {"ram_budget", "RAM", PS_LIST_RAM_BUDGETS},
        {"n_threads", "-t", PS_LIST_THREADS},
        {"asked_ubatch", "-ub", PS_LIST_UBATCH_ROWS},
        {"n_depth", "-d", PS_LIST_DEPTHS},
    };
    if (v->has_curves)
        snprintf(title, size, "%.0f%% resident", resident_percent(row));
    else
        snprintf(title, size, "%s", ps_result_text(row, "test"));
    for (size_t i = 0; i < PS_COUNT(settings); i++) {
        const double value = ps_result_number(row, settings[i].key);
        if (!ps_name_matches(settings[i].key, v->keys) || isnan(value) ||
            !r->bench->request->lists[settings[i].list].count)
            continue;
        ps_size_text shown = ps_size_format((uint64_t)value);
        if (settings[i].name[0] == '-')
            snprintf(shown.text, sizeof shown.text, "%.0f", value);
        snprintf(title + strlen(title), size - strlen(title), ", %s %s", settings[i].name,
                 shown.text);
    }
}

/* One runner's points in order of x, written from `values` on. Returns how many. */
static size_t gather(const report *r, const view *v, const json_t *leader, size_t runner,
                     double *values)
{
    size_t count = 0;
    for (size_t i = 0; i < (v->has_curves ? json_array_size(r->rows) : r->n_results); i++) {
        const json_t *row = json_array_get(r->rows, i);
        if (runner_of(row) == runner && belongs(v, leader, row))
            r->points[count++] = (point){v->x(row), ps_result_number(row, "avg_ts"),
                                         ps_result_number(row, "predicted_ts")};
    }
    qsort(r->points, count, sizeof *r->points, ps_compare_doubles); /* x comes first */
    for (size_t i = 0; i < count; i++) {
        values[i] = r->points[i].x;
        values[count + i] = r->points[i].measured;
        values[2 * count + i] = r->points[i].predicted;
    }
    return count;
}

/* Returns whether there was anything to draw: some runner must have points at two places. */
static bool add_chart(const report *r, const view *v, const json_t *leader, bool is_first)
{
    const ps_bench *b = r->bench;
    const bool has_modes = !b->session.device->is_host || b->request->lists[PS_LIST_MODES].count;
    const char *peer_name = b->params.ram_budget == PS_UNSET ? "peer" : "peer (with all the RAM)";
    ps_series series[2 * N_RUNNERS];
    size_t n_series = 0;
    bool has_spread = false;
    double *values = r->values;
    for (unsigned nth = 1; nth <= N_RUNNERS; nth++) {
        const unsigned runner = nth % N_RUNNERS; /* `auto` last, so on top */
        const size_t n = gather(r, v, leader, runner, values);
        if (!n)
            continue;
        has_spread |= values[0] < values[n - 1];
        const char *name = runner == PEER ? peer_name
                           : has_modes    ? ps_mode_names[runner]
                                          : "penstock";
        /* The line of `auto` often lies on another. */
        const ps_line_style line =
            has_modes && runner == PS_MODE_AUTO ? PS_LINE_DASHED : PS_LINE_SOLID;
        series[n_series++] = (ps_series){name, values, values + n, n, runner, PS_LINE_NONE, true};
        series[n_series++] = (ps_series){NULL, values, values + 2 * n, n, runner, line, false};
        values += 3 * n;
    }
    if (!has_spread)
        return false;
    if (is_first) {
        ps_html_text(r->page, PS_HTML_HEADING, "%s", v->heading);
        ps_html_text(r->page, PS_HTML_PARAGRAPH, "%s", v->remark);
    }
    char title[256];
    write_title(title, sizeof title, r, v, leader);
    const char *label = ps_session_is_simulated(&b->session)
                            ? "tok/s: points simulated, lines predicted"
                            : "tok/s: points measured, lines predicted";
    ps_html_lines(r->page, &(ps_line_chart){.title = title,
                                            .x = v->axis,
                                            .y = {.label = label, .scale = PS_AXIS_LOG},
                                            .series = series,
                                            .n_series = n_series});
    return true;
}

/* The first of penstock's rows with each combination of keys leads a chart. */
static void add_view(const report *r, const view *v)
{
    size_t n_charts = 0;
    for (size_t i = 0; i < r->n_results; i++) {
        const json_t *row = json_array_get(r->rows, i);
        bool leads = !is_peer(row) && belongs(v, row, row);
        for (size_t before = i; leads && before--;) {
            const json_t *other = json_array_get(r->rows, before);
            leads = is_peer(other) || !belongs(v, row, other);
        }
        if (leads && n_charts == MAX_CHARTS) {
            ps_html_text(r->page, PS_HTML_NOTE, "The other combinations are only in the table.");
            return;
        }
        n_charts += leads && add_chart(r, v, row, n_charts == 0);
    }
}

static void add_summary(const report *r)
{
    const ps_session *session = &r->bench->session;
    const uint32_t n_runs = r->bench->request->repetitions;
    const json_t *first = json_array_get(r->rows, 0);
    ps_html_text(r->page, PS_HTML_PARAGRAPH,
                 "%s, %u layers, %s, on %s%s%s, at %s. Each rate is the mean of %u run%s.",
                 ps_result_text(first, "model_type"), session->model->shape.n_layers,
                 ps_size_format(session->model->bytes).text, ps_result_text(first, "device"),
                 session->device->is_host ? "" : " and ",
                 session->device->is_host ? "" : ps_result_text(first, "cpu_info"),
                 ps_result_text(first, "test_time"), n_runs, n_runs > 1 ? "s" : "");
    size_t count = 0;
    for (size_t i = 0; i < r->n_results; i++) {
        const json_t *row = json_array_get(r->rows, i);
        r->values[count] =
            fabs(ps_result_number(row, "predicted_ts") / ps_result_number(row, "avg_ts") - 1);
        count += !isnan(r->values[count]);
    }
    if (ps_session_is_simulated(session)) {
        ps_html_text(
            r->page, PS_HTML_PARAGRAPH,
            "This ran on the emulator: penstock's rates are simulated, and belong to no GPU.");
    } else if (count) {
        const double median = ps_median(r->values, count);
        ps_html_text(r->page, PS_HTML_PARAGRAPH,
                     "Predictions were off by %.0f%% at the median, and %.0f%% at worst.",
                     100 * median, 100 * r->values[count - 1]);
    }
}

static void add_table(const report *r)
{
    enum { ABOUT_THE_MODEL = 3 }; /* the summary has those columns */
    ps_column columns[PS_MAX_COLUMNS];
    const size_t n_columns = ps_bench_columns(r->bench, NULL, columns);
    ps_html_column headings[PS_MAX_COLUMNS];
    for (size_t i = 0; i < n_columns; i++)
        headings[i] = (ps_html_column){columns[i].heading, columns[i].width > 0};
    ps_html_text(r->page, PS_HTML_HEADING, "Results");
    ps_html_table(r->page, headings + ABOUT_THE_MODEL, n_columns - ABOUT_THE_MODEL);
    json_t *causes = json_object(); /* too long for a cell */
    for (size_t i = 0; i < r->n_results; i++) {
        const json_t *row = json_array_get(r->rows, i);
        const char *error = ps_result_text(row, "error");
        ps_bench_columns(r->bench, row, columns);
        for (const ps_column *c = columns + ABOUT_THE_MODEL; c < columns + n_columns; c++)
            ps_html_cell(r->page, "%s", *error && strstr(c->cell, "failed") ? "failed" : c->cell);
        if (*error)
            json_object_set(causes, error, json_null());
    }
    ps_html_text(r->page, PS_HTML_NOTE,
                 "vram/ram/disk counts layers by where they live. link and disk are the bytes "
                 "moved, as a share of what each could have moved in the time.");
    for (void *at = json_object_iter(causes); at; at = json_object_iter_next(causes, at))
        ps_html_text(r->page, PS_HTML_PARAGRAPH, "Failed: %s.", json_object_iter_key(at));
    json_decref(causes);
    json_t *notes = r->bench->notes;
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at))
        ps_html_text(r->page, PS_HTML_PARAGRAPH, "%s", json_object_iter_key(at));
}

ps_status ps_bench_write_page(const ps_bench *b, ps_error *err)
{
    const size_t n_all = json_array_size(b->rows) + json_array_size(b->curves);
    report r = {
        .bench = b,
        .rows = json_copy(b->rows),
        .n_results = json_array_size(b->rows),
        .points = calloc(n_all, sizeof *r.points),
        .values = calloc(3 * n_all, sizeof *r.values),
    };
    char title[320];
    snprintf(title, sizeof title, "Benchmark of %s%s", basename(b->session.gguf->path),
             ps_session_is_simulated(&b->session) ? " (simulated)" : "");
    ps_status status = r.points && r.values && json_array_extend(r.rows, b->curves) == 0
                           ? ps_html_create(&r.page, title, err)
                           : ps_fail_memory(err, "the report");
    if (status == PS_OK) {
        add_summary(&r);
        for (size_t i = 0; i < PS_COUNT(views); i++)
            add_view(&r, &views[i]);
        add_table(&r);
        status = ps_html_save(r.page, b->files.html_path, err);
    }
    ps_html_destroy(r.page);
    json_decref(r.rows);
    free(r.points);
    free(r.values);
    return status;
}
