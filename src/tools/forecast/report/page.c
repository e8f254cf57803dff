/* plan --html: the answer with charts, as one page to share. */
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "tools/forecast/report/answer.h"
#include "tools/html/page.h"

enum {
    N_ROW_COUNTS = 57, /* four to each doubling, up to 16,384 */
    OLDEST_LINK = 3,
    N_LINKS = PS_NEWEST_LINK - OLDEST_LINK + 1,
};
enum { PROMPT, GENERATION, PHASES };

static const char *const phase_names[PHASES] = {"Prompt", "Generation"};

static double rate_in(size_t phase, const ps_prediction *p)
{
    const double rate = phase == PROMPT ? p->pp_rate : p->tg_rate;
    return rate > 0 ? rate : NAN;
}

/* `rates` is [PS_STRATEGIES][count]. A chart with nothing in it is left out. */
static void add_chart(ps_html *page, ps_line_chart chart, const double *x, const double *rates,
                      size_t count)
{
    ps_series series[PS_STRATEGIES];
    for (size_t i = 0; i < PS_STRATEGIES; i++) {
        const ps_strategy strategy = ps_shown_strategies[i];
        const double *y = rates + strategy * count;
        size_t n_missing = 0;
        while (n_missing < count && isnan(y[n_missing]))
            n_missing++;
        /* The line of `auto` mostly lies on another. */
        const ps_line_style line = strategy == PS_BY_AUTO ? PS_LINE_DASHED : PS_LINE_SOLID;
        if (n_missing < count)
            series[chart.n_series++] =
                (ps_series){ps_strategy_name(strategy), x, y, count, strategy, line, !x};
    }
    chart.series = series;
    chart.y.label = "predicted tok/s";
    if (chart.n_series)
        ps_html_lines(page, &chart);
}

static void add_setting(ps_html *page, const ps_answer *answer, bool with_model)
{
    if (with_model)
        ps_html_text(page, PS_HTML_PARAGRAPH, "Model: %s.",
                     ps_named_model_words(answer->model).text);
    if (answer->draft)
        ps_html_text(page, PS_HTML_PARAGRAPH, "Draft: %s. Its acceptance is %s.",
                     ps_answer_draft(answer).text, ps_answer_curve(answer).text);
    ps_html_text(page, PS_HTML_PARAGRAPH, "GPU: %s. Host: %s. Work: %s.",
                 ps_answer_gpu(answer).text, ps_answer_host(answer).text,
                 ps_answer_work(answer).text);
    const ps_phrase assumed = ps_answer_assumptions(answer);
    if (assumed.text[0])
        ps_html_text(page, PS_HTML_NOTE, "Assumed: %s.", assumed.text);
}

static void add_strategies(ps_html *page, const ps_answer *answer)
{
    static const ps_html_column columns[] = {
        {"strategy", false},
        {"prompt tok/s", true},
        {"generation tok/s", true},
        {"first token", true},
        {"bottleneck: prompt, generation", false},
    };
    ps_html_text(page, PS_HTML_HEADING, "Predicted rates");
    ps_html_table(page, columns, PS_COUNT(columns));
    for (size_t i = 0; i < PS_STRATEGIES; i++) {
        const ps_prediction *p = &answer->forecast.by[ps_shown_strategies[i]];
        ps_html_cell(page, "%s", ps_strategy_name(p->strategy));
        ps_html_cell(page, "%s", ps_rate_or_dash(p->pp_rate).text);
        ps_html_cell(page, "%s", ps_rate_or_dash(p->tg_rate).text);
        ps_html_cell(page, "%s", p->can_run ? ps_seconds_format(p->first_token_seconds).text : "-");
        ps_html_cell(page, "%s", p->can_run ? ps_answer_bottlenecks(answer, p).text : "cannot run");
    }
    ps_html_text(page, PS_HTML_NOTE,
                 "Of the weights that VRAM cannot hold, stream sends them to the GPU in each pass, "
                 "offload multiplies them on the CPU, and auto chooses pass by pass.");
    for (const ps_prediction *p = answer->forecast.by; p < answer->forecast.by + PS_STRATEGIES; p++)
        if (p->remark.message[0])
            ps_html_text(page, PS_HTML_NOTE, "%s %s: %s.", ps_strategy_name(p->strategy),
                         p->can_run ? "may not fit" : "cannot run", p->remark.message);
}

static void add_speculation(ps_html *page, const ps_answer *answer)
{
    ps_html_column columns[1 + PS_DRAFT_COLUMNS] = {{"strategy", false}};
    for (size_t column = 0; column < PS_DRAFT_COLUMNS; column++)
        columns[1 + column] = (ps_html_column){ps_draft_headings[column], true};
    ps_html_text(page, PS_HTML_HEADING, "Speculation");
    ps_html_table(page, columns, PS_COUNT(columns));
    for (size_t i = 0; i < PS_STRATEGIES; i++) {
        const ps_strategy strategy = ps_shown_strategies[i];
        ps_html_cell(page, "%s", ps_strategy_name(strategy));
        for (size_t column = 0; column < PS_DRAFT_COLUMNS; column++)
            ps_html_cell(page, "%s", ps_answer_draft_cell(answer, strategy, column).text);
    }
}

static void add_target(ps_html *page, const ps_answer *answer)
{
    static const ps_html_column columns[] = {{"change", false}, {"does it get there?", false}};
    if (answer->advice.target == 0)
        return;
    ps_html_text(page, PS_HTML_HEADING, "The target");
    ps_html_text(page, PS_HTML_PARAGRAPH, "%s", ps_answer_verdict(answer).text);
    if (answer->advice.as_given.reaches)
        return;
    ps_html_table(page, columns, PS_COUNT(columns));
    for (ps_lever lever = 0; lever < PS_LEVERS; lever++) {
        ps_html_cell(page, "%s", ps_lever_names[lever]);
        ps_html_cell(page, "%s", ps_answer_remedy(answer, lever).text);
    }
}

static void add_rows_chart(ps_html *page, const ps_answer *answer)
{
    const ps_forecast *f = &answer->forecast;
    double rows[N_ROW_COUNTS];
    double rates[PS_STRATEGIES][N_ROW_COUNTS];
    for (size_t i = 0; i < N_ROW_COUNTS; i++) {
        rows[i] = round(exp2((double)i / 4));
        const ps_pass_load load = ps_prompt_load((uint32_t)rows[i]);
        for (ps_strategy s = 0; s < PS_STRATEGIES; s++)
            rates[s][i] =
                f->by[s].can_run ? rows[i] / ps_prediction_pass(&f->by[s], load).seconds : NAN;
    }
    ps_html_text(page, PS_HTML_HEADING, "Rate against rows per pass");
    ps_html_text(
        page, PS_HTML_PARAGRAPH,
        "A weight is read or moved once in a pass, however many rows (tokens) it carries. "
        "Generating has one row for each sequence and each guess, and a prompt has its length.");
    if (f->link_bytes)
        ps_html_text(page, PS_HTML_PARAGRAPH, "Here, %s.", ps_answer_crossovers(answer).text);
    const ps_reference marks[] = {{"stream passes the CPU", f->stream_beats_cpu_rows},
                                  {"GPU-bound", f->compute_bound_rows}};
    const ps_line_chart chart = {.title = "Rate against rows per pass",
                                 .x = {.label = "rows per pass", .scale = PS_AXIS_LOG2},
                                 .y.scale = PS_AXIS_LOG,
                                 .references = marks,
                                 .n_references = PS_COUNT(marks)};
    add_chart(page, chart, rows, *rates, N_ROW_COUNTS);
}

static void add_link_charts(ps_html *page, const ps_answer *answer)
{
    if (!answer->scenario.machine.card)
        return;
    ps_phrase names[N_LINKS];
    const char *categories[N_LINKS];
    double rates[PHASES][PS_STRATEGIES][N_LINKS];
    for (uint32_t i = 0; i < N_LINKS; i++) {
        const ps_link link = {OLDEST_LINK + i, answer->scenario.machine.link.lanes};
        names[i] = ps_phrase_format("%u.0 x%u", link.generation, link.lanes);
        categories[i] = names[i].text;
        ps_scenario other = answer->scenario;
        if (link.generation != other.machine.link.generation) /* its own may have been measured */
            ps_machine_set_link(&other.machine, link);
        for (ps_strategy s = 0; s < PS_STRATEGIES; s++) {
            ps_prediction p = ps_predict(&other, s);
            for (size_t phase = 0; phase < PHASES; phase++)
                rates[phase][s][i] = rate_in(phase, &p);
            ps_prediction_free(&p);
        }
    }
    ps_html_text(page, PS_HTML_HEADING, "Rate by PCIe generation");
    if (answer->forecast.link_bytes)
        ps_html_text(page, PS_HTML_PARAGRAPH, "The ceiling for streaming: %s.",
                     ps_answer_ceiling(answer).text);
    ps_html_text(page, PS_HTML_NOTE, "As if both the card and the board had each generation.");
    for (size_t phase = 0; phase < PHASES; phase++) {
        const ps_phrase title = ps_phrase_format("%s rate by link", phase_names[phase]);
        const ps_line_chart chart = {.title = title.text,
                                     .x = {"PCIe", PS_AXIS_CATEGORY, categories, N_LINKS}};
        add_chart(page, chart, NULL, *rates[phase], N_LINKS);
    }
}

static void add_memory(ps_html *page, const ps_answer *answer)
{
    const ps_prediction *p = ps_answer_leader(answer);
    if (!p->can_run)
        return;
    double values[PS_TIERS][PS_USES];
    ps_bar bars[PS_TIERS];
    for (ps_tier tier = 0; tier < PS_TIERS; tier++) {
        for (ps_use use = 0; use < PS_USES; use++)
            values[tier][use] = (double)p->plan.bytes[use][tier] / PS_GIB;
        const uint64_t budget = tier < PS_DISK ? p->limits.budgets[tier].bytes : 0;
        bars[tier] = (ps_bar){ps_tier_names[tier], values[tier], (double)budget / PS_GIB};
    }
    const ps_tier first = answer->scenario.machine.card ? PS_VRAM : PS_RAM;
    const ps_phrase title =
        ps_phrase_format("Memory for %s, within each budget", ps_strategy_name(p->strategy));
    ps_html_text(page, PS_HTML_HEADING, "Memory by tier");
    ps_html_bars(page, &(ps_bar_chart){title.text, "GiB", ps_use_names, PS_USES, bars + first,
                                       PS_TIERS - first});
}

static void add_one(ps_html *page, const ps_answer *answer)
{
    add_strategies(page, answer);
    if (answer->draft)
        add_speculation(page, answer);
    ps_phrase caveats[PS_MAX_CAVEATS];
    for (size_t i = 0, count = ps_answer_caveats(answer, caveats); i < count; i++)
        ps_html_text(page, PS_HTML_PARAGRAPH, "Note: %s.", caveats[i].text);
    add_target(page, answer);
    add_rows_chart(page, answer);
    add_link_charts(page, answer);
    add_memory(page, answer);

    const ps_phrase advantage = ps_answer_peer_advantage(answer);
    if (ps_answer_suits_penstock(answer) || advantage.text[0])
        ps_html_text(page, PS_HTML_HEADING, "What to run");
    if (ps_answer_suits_penstock(answer))
        ps_html_text(page, PS_HTML_COMMAND, "%s", answer->commands[answer->forecast.mode]);
    if (!advantage.text[0])
        return;
    ps_html_text(page, PS_HTML_PARAGRAPH, "%s:", advantage.text);
    ps_html_text(page, PS_HTML_COMMAND, "%s", answer->commands[PS_BY_LLAMA_CPP]);
}

static const char *label_of(const ps_named_model *model)
{
    return model->quant ? model->quant : model->name;
}

static void add_quants(ps_html *page, const ps_answer *answers, size_t count)
{
    ps_html_column columns[2 + PS_STRATEGIES] = {{"quant", false}, {"size", true}};
    for (size_t i = 0; i < PS_STRATEGIES; i++)
        columns[2 + i] = (ps_html_column){ps_strategy_name(ps_shown_strategies[i]), true};
    for (size_t phase = 0; phase < PHASES; phase++) {
        ps_html_text(page, PS_HTML_HEADING, "%s rate of each quant, in tok/s", phase_names[phase]);
        ps_html_table(page, columns, PS_COUNT(columns));
        for (const ps_answer *answer = answers; answer < answers + count; answer++) {
            const ps_prediction *by = answer->forecast.by;
            ps_html_cell(page, "%s%s", label_of(answer->model),
                         ps_answer_is_runnable(answer) ? "" : " (not for penstock)");
            ps_html_cell(page, "%s", ps_size_format(answer->model->outline.file_bytes).text);
            for (size_t i = 0; i < PS_STRATEGIES; i++)
                ps_html_cell(page, "%s",
                             ps_rate_or_dash(rate_in(phase, &by[ps_shown_strategies[i]])).text);
        }
    }
    ps_html_text(page, PS_HTML_PARAGRAPH, "The rest is for %s.",
                 label_of(answers[count / 2].model));
}

ps_status ps_answers_write_page(const ps_answers *answers, const char *path, ps_error *err)
{
    const ps_answer *shown = &answers->items[answers->count / 2];
    const ps_named_model *model = shown->model;
    const char *name = model->path ? basename(model->path) : model->name;
    const ps_phrase unnamed = ps_phrase_format("A %.3gB model", model->outline.n_params / 1e9);
    const ps_phrase title = ps_phrase_format("%s on %s", name ? name : unnamed.text,
                                             shown->gpu_name[0] ? shown->gpu_name : "a CPU");
    ps_html *page;
    PS_TRY(ps_html_create(&page, title.text, err));
    add_setting(page, shown, answers->count == 1);
    if (answers->count > 1)
        add_quants(page, answers->items, answers->count);
    add_one(page, shown);
    ps_html_text(page, PS_HTML_NOTE, "Every rate here is a prediction, not a measurement.");
    const ps_status status = *shown->scenario.lacked_memory ? ps_fail_memory(err, "the report")
                                                            : ps_html_save(page, path, err);
    ps_html_destroy(page);
    return status;
}
