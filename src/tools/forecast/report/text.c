/* An answer on one screen. */
#include <string.h>

#include "base/size.h"
#include "tools/forecast/report/answer.h"

enum { COLUMNS = 100, LABEL = 14 };

/* The text goes on under itself, broken at spaces. */
static void print_line(FILE *out, const char *label, const char *text)
{
    int column = fprintf(out, "%-*s", LABEL - 1, label);
    while (*text) {
        const int length = (int)strcspn(text, " ");
        if (column >= LABEL && column + 1 + length > COLUMNS)
            column = fprintf(out, "\n%*s", LABEL - 1, "") - 1;
        column += fprintf(out, " %.*s", length, text);
        text += length + (text[length] == ' ');
    }
    fputc('\n', out);
}

static void print_setting(FILE *out, const ps_answer *answer)
{
    if (answer->draft)
        print_line(out, "draft", ps_answer_draft(answer).text);
    print_line(out, "GPU", ps_answer_gpu(answer).text);
    print_line(out, "host", ps_answer_host(answer).text);
    print_line(out, "work", ps_answer_work(answer).text);
    const ps_phrase assumed = ps_answer_assumptions(answer);
    if (assumed.text[0])
        print_line(out, "assumed", assumed.text);
    if (answer->draft)
        print_line(out, "acceptance", ps_answer_curve(answer).text);
    fputc('\n', out);
}

/* A step is predicted even if no token is to be generated. */
static ps_rate_text generation_rate(const ps_answer *answer, const ps_prediction *p)
{
    return ps_rate_or_dash(answer->scenario.work.n_generated ? p->tg_rate : 0);
}

static void print_strategies(FILE *out, const ps_answer *answer)
{
    static const char row[] = "%-*s%12s%18s%13s   %s\n";
    fprintf(out, row, LABEL, "predicted", "prompt tok/s", "generation tok/s", "first token",
            "bottleneck: prompt, generation");
    for (size_t i = 0; i < PS_STRATEGIES; i++) {
        const ps_prediction *p = &answer->forecast.by[ps_shown_strategies[i]];
        const char *name = ps_strategy_name(p->strategy);
        if (!p->can_run) {
            print_line(out, name, ps_phrase_format("cannot run: %s", p->remark.message).text);
            continue;
        }
        fprintf(out, row, LABEL, name, ps_rate_or_dash(p->pp_rate).text,
                generation_rate(answer, p).text, ps_seconds_format(p->first_token_seconds).text,
                ps_answer_bottlenecks(answer, p).text);
    }
    fputc('\n', out);
}

static void print_speculation(FILE *out, const ps_answer *answer)
{
    static const int widths[PS_DRAFT_COLUMNS] = {12, 15, 11, 11, 9, 18};
    fprintf(out, "%-*s", LABEL, "speculation");
    for (size_t column = 0; column < PS_DRAFT_COLUMNS; column++)
        fprintf(out, "%*s", widths[column], ps_draft_headings[column]);
    for (size_t i = 0; i < PS_STRATEGIES; i++) {
        const ps_strategy strategy = ps_shown_strategies[i];
        fprintf(out, "\n%-*s", LABEL, ps_strategy_name(strategy));
        for (size_t column = 0; column < PS_DRAFT_COLUMNS; column++)
            fprintf(out, "%*s", widths[column],
                    ps_answer_draft_cell(answer, strategy, column).text);
    }
    fputs("\n\n", out);
}

static void print_bounds(FILE *out, const ps_answer *answer)
{
    if (answer->forecast.link_bytes) {
        print_line(out, "PCIe ceiling", ps_answer_ceiling(answer).text);
        print_line(out, "crossovers", ps_answer_crossovers(answer).text);
    } else if (answer->forecast.by[PS_BY_STREAM].can_run) {
        print_line(out, "PCIe ceiling", "none: all the weights stay in VRAM");
    }
}

static void print_memory(FILE *out, const ps_prediction *p)
{
    print_line(out, "memory",
               ps_phrase_format("for %s, at up to %u rows a pass", ps_strategy_name(p->strategy),
                                p->plan.pass_rows)
                   .text);
    ps_report_memory(out, &p->plan, &p->sizes, &p->limits);
    fputc('\n', out);
}

static void print_target(FILE *out, const ps_answer *answer)
{
    if (answer->advice.target == 0)
        return;
    print_line(out, "target", ps_answer_verdict(answer).text);
    for (ps_lever lever = 0; lever < PS_LEVERS && !answer->advice.as_given.reaches; lever++)
        print_line(out, ps_phrase_format("  %s", ps_lever_names[lever]).text,
                   ps_answer_remedy(answer, lever).text);
    fputc('\n', out);
}

static void print_notes(FILE *out, const ps_answer *answer)
{
    ps_phrase caveats[PS_MAX_CAVEATS];
    const size_t count = ps_answer_caveats(answer, caveats);
    for (size_t i = 0; i < count; i++)
        print_line(out, "note", caveats[i].text);
}

static void print_warning(FILE *out, const ps_prediction *p)
{
    if (p->can_run && p->remark.message[0])
        print_line(
            out, "warning",
            ps_phrase_format("%s may not fit: %s", ps_strategy_name(p->strategy), p->remark.message)
                .text);
}

/* On one line however long, so that it can be copied. */
static void print_command(FILE *out, const char *label, const char *command)
{
    fprintf(out, "%-*s%s\n", LABEL, label, command);
}

static void print_one(FILE *out, const ps_answer *answer)
{
    const ps_forecast *f = &answer->forecast;
    print_line(out, "model", ps_named_model_words(answer->model).text);
    print_setting(out, answer);
    print_strategies(out, answer);
    if (answer->draft)
        print_speculation(out, answer);
    print_bounds(out, answer);
    const ps_prediction *shown = ps_answer_leader(answer);
    if (shown->can_run)
        print_memory(out, shown);
    print_target(out, answer);
    print_notes(out, answer);
    for (size_t i = 0; i < PS_STRATEGIES; i++)
        print_warning(out, &f->by[ps_shown_strategies[i]]);
    if (ps_answer_suits_penstock(answer))
        print_command(out, "run", answer->commands[f->mode]);
    const ps_phrase advantage = ps_answer_peer_advantage(answer);
    if (!advantage.text[0])
        return;
    print_line(out, ps_answer_suits_penstock(answer) ? "but" : "run", advantage.text);
    print_command(out, "", answer->commands[PS_BY_LLAMA_CPP]);
}

static void print_quant(FILE *out, const ps_answer *answer)
{
    const ps_named_model *model = answer->model;
    fprintf(out, "%-*s%9s", LABEL,
            ps_phrase_format("%s", model->quant ? model->quant : model->name).text,
            ps_size_format(model->outline.file_bytes).text);
    bool meets_target = false;
    for (size_t i = 0; i < PS_STRATEGIES; i++) {
        const ps_prediction *p = &answer->forecast.by[ps_shown_strategies[i]];
        fprintf(out, "%9s %-6s", ps_rate_or_dash(p->pp_rate).text, generation_rate(answer, p).text);
        meets_target |= answer->request->target > 0 && p->tg_rate >= answer->request->target;
    }
    fprintf(out, "%s%s\n", ps_answer_is_runnable(answer) ? "  " : " *",
            meets_target ? " on target" : "");
}

static void print_many(FILE *out, const ps_answer *answers, size_t count)
{
    print_setting(out, answers);
    fprintf(out, "%-*s%9s", LABEL, "predicted", "");
    for (size_t i = 0; i < PS_STRATEGIES; i++)
        fprintf(out, "%*s", i ? 16 : 12, ps_strategy_name(ps_shown_strategies[i]));
    fprintf(out, "\n%-*s%9s", LABEL, "tok/s", "size");
    for (size_t i = 0; i < PS_STRATEGIES; i++)
        fprintf(out, "%*s", i ? 16 : 13, "prompt gen");
    fputc('\n', out);
    const ps_answer *noted = answers;
    for (const ps_answer *answer = answers; answer < answers + count; answer++) {
        print_quant(out, answer);
        noted = ps_answer_is_runnable(noted) ? answer : noted;
    }
    fputc('\n', out);
    if (!ps_answer_is_runnable(noted))
        print_line(out, "*", "penstock cannot run it. The notes are for the first of these");
    print_notes(out, noted);
    print_line(out, "next", "name one for its whole plan, such as");
    print_command(out, "", ps_phrase_format("%s", answers[count / 2].model->name).text);
}

void ps_answers_print(FILE *out, const void *answers)
{
    const ps_answers *all = answers;
    if (all->count == 1)
        print_one(out, all->items);
    else
        print_many(out, all->items, all->count);
}
