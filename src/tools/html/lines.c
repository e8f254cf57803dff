/* Line charts. */
#include <math.h>

#include "base/size.h"
#include "tools/html/axis.h"
#include "tools/html/figure.h"

enum {
    TOP = PS_FIGURE_TOP + PS_FIGURE_LINE, /* the y axis's label stands above the plot */
    HEIGHT = 230,
    BOTTOM = TOP + HEIGHT,
    RIGHT = PS_FIGURE_WIDTH - 24,
    LEGEND = BOTTOM + 3 * PS_FIGURE_LINE + 2,
    TICK_DIGITS = 7,
};

/* Paths from a marker's centre. The disc is small enough to show another marker beneath it. */
static const char *const shapes[] = {
    "m-3.8 0a3.8 3.8 0 1 0 7.6 0a3.8 3.8 0 1 0-7.6 0z", /* disc */
    "m-5.5-5.5h11v11h-11z",                             /* square */
    "m0-9l8 14h-16z",                                   /* triangle */
    "m0-7l7 7l-7 7l-7-7z",                              /* diamond */
    "m0 9l8-14h-16z",                                   /* triangle on its point */
};

typedef struct {
    FILE *out;
    const ps_line_chart *chart;
    ps_ruler x, y;
    double left;
} plot;

static double x_at(const ps_series *series, size_t i)
{
    return series->x ? series->x[i] : (double)i;
}

static bool has_point(const plot *p, const ps_series *series, size_t i)
{
    return i < series->count && ps_ruler_admits(&p->x, x_at(series, i)) &&
           ps_ruler_admits(&p->y, series->y[i]);
}

static double across(const plot *p, double x)
{
    return p->left + (RIGHT - p->left) * ps_ruler_place(&p->x, x);
}

static double down(const plot *p, double y)
{
    return BOTTOM - HEIGHT * ps_ruler_place(&p->y, y);
}

static void fit(plot *p)
{
    const ps_line_chart *chart = p->chart;
    for (size_t s = 0; s < chart->n_series; s++) {
        for (size_t i = 0; i < chart->series[s].count; i++) {
            if (!has_point(p, &chart->series[s], i))
                continue;
            ps_ruler_include(&p->x, x_at(&chart->series[s], i));
            ps_ruler_include(&p->y, chart->series[s].y[i]);
        }
    }
    for (size_t i = 0; i < chart->n_references; i++)
        if (ps_ruler_admits(&p->x, chart->references[i].x))
            ps_ruler_include(&p->x, chart->references[i].x);
    ps_ruler_fit(&p->x, 8);
    ps_ruler_fit(&p->y, 9);
    for (size_t i = 0; i < p->y.n_ticks; i++)
        p->left =
            fmax(p->left, ps_figure_text_width(ps_markup_number(p->y.ticks[i], TICK_DIGITS).text));
    p->left += 2 * PS_FIGURE_MARGIN + 3;
}

static void draw_axes(const plot *p)
{
    const ps_axis *x = &p->chart->x;
    const double width = RIGHT - p->left;
    for (size_t i = 0; i < p->y.n_ticks; i++) {
        const double at = down(p, p->y.ticks[i]);
        fprintf(p->out, "<path class=\"grid\" d=\"M%.1f %.1fH%d\"/>\n", p->left, at, RIGHT);
        ps_figure_label(p->out, p->left - 9, at + 4.5, "faint end",
                        ps_markup_number(p->y.ticks[i], TICK_DIGITS).text, width);
    }
    for (size_t i = 0; i < p->x.n_ticks; i++) {
        const double at = across(p, p->x.ticks[i]);
        const ps_number_text number = ps_markup_number(p->x.ticks[i], TICK_DIGITS);
        const bool is_named = x->scale == PS_AXIS_CATEGORY;
        fprintf(p->out, "<path class=\"grid\" d=\"M%.1f %dV%d\"/>\n", at, TOP, BOTTOM + 4);
        ps_figure_label(p->out, at, BOTTOM + 18, "faint middle",
                        is_named ? x->categories[(size_t)p->x.ticks[i]] : number.text,
                        is_named ? width / (double)p->x.n_ticks : width);
    }
    fprintf(p->out, "<path class=\"rule\" d=\"M%.1f %dV%dH%d\"/>\n", p->left, TOP, BOTTOM, RIGHT);
    ps_figure_label(p->out, PS_FIGURE_MARGIN, TOP - 14, "faint", p->chart->y.label, width);
    ps_figure_label(p->out, p->left + width / 2, BOTTOM + 38, "faint middle", x->label, width);
}

/* Each label takes the roomier side, and a line of text to itself. */
static void draw_references(const plot *p)
{
    size_t n_drawn = 0;
    for (size_t i = 0; i < p->chart->n_references; i++) {
        const ps_reference *line = &p->chart->references[i];
        if (!ps_ruler_admits(&p->x, line->x))
            continue;
        const double x = across(p, line->x);
        const bool is_late = x > (p->left + RIGHT) / 2;
        fprintf(p->out, "<path class=\"rule dotted\" d=\"M%.1f %dV%d\"/>\n", x, TOP, BOTTOM);
        ps_figure_label(p->out, is_late ? x - 4 : x + 4, BOTTOM - 6 - 16 * (double)(n_drawn++ % 12),
                        is_late ? "faint halo end" : "faint halo", line->label,
                        is_late ? x - p->left - 4 : RIGHT - x + 12);
    }
}

static void begin_line(FILE *out, const ps_series *series)
{
    fprintf(out, "<path class=\"line%s k%u\" d=\"", series->line == PS_LINE_DASHED ? " dashed" : "",
            series->colour % PS_CHART_COLOURS);
}

static void draw_line(const plot *p, const ps_series *series)
{
    begin_line(p->out, series);
    for (size_t i = 0; i < series->count; i++) {
        if (!has_point(p, series, i))
            continue;
        const bool is_first = i == 0 || !has_point(p, series, i - 1);
        const bool is_alone = is_first && !has_point(p, series, i + 1);
        fprintf(p->out, "%c%.1f %.1f%s", is_first ? 'M' : 'L', across(p, x_at(series, i)),
                down(p, series->y[i]), is_alone ? "m-7 0h14" : "");
    }
    fputs("\"/>\n", p->out);
}

static void begin_marker(FILE *out, const ps_series *series, double x, double y)
{
    fprintf(out, "<path class=\"mark k%u\" d=\"M%.1f %.1f%s\">", series->colour % PS_CHART_COLOURS,
            x, y, shapes[series->colour % PS_COUNT(shapes)]);
}

/* Each shows its values under the pointer. */
static void draw_markers(const plot *p, const ps_series *series)
{
    for (size_t i = 0; i < series->count; i++) {
        if (!has_point(p, series, i))
            continue;
        begin_marker(p->out, series, across(p, x_at(series, i)), down(p, series->y[i]));
        fputs("<title>", p->out);
        ps_markup_text(p->out, series->name);
        fprintf(p->out, "%s%s", series->name ? ": " : "", ps_markup_number(series->y[i], 3).text);
        if (p->chart->x.scale != PS_AXIS_CATEGORY)
            fprintf(p->out, " at %s", ps_markup_number(x_at(series, i), 5).text);
        fputs("</title></path>\n", p->out);
    }
}

/* With no `out`, only measures. Returns the last baseline. */
static double draw_legend(FILE *out, const ps_line_chart *chart)
{
    ps_legend legend = {.y = LEGEND};
    for (size_t i = 0; i < chart->n_series; i++) {
        const ps_series *series = &chart->series[i];
        if (!series->name)
            continue;
        const ps_legend key = ps_legend_add(&legend, out, series->name);
        if (out && series->line != PS_LINE_NONE) {
            begin_line(out, series);
            fprintf(out, "M%.1f %.1fh%d\"/>\n", key.x, key.y, PS_LEGEND_KEY);
        }
        if (out && series->has_markers) {
            begin_marker(out, series, key.x + PS_LEGEND_KEY / 2.0, key.y);
            fputs("</path>\n", out);
        }
    }
    return legend.x > 0 ? legend.y : LEGEND - PS_FIGURE_LINE;
}

void ps_html_lines(ps_html *page, const ps_line_chart *chart)
{
    plot p = {ps_html_stream(page), chart, ps_ruler_start(&chart->x), ps_ruler_start(&chart->y), 0};
    fit(&p);
    ps_figure_begin(p.out, chart->title, draw_legend(NULL, chart) + 12);
    draw_axes(&p);
    for (size_t i = 0; i < chart->n_series; i++)
        if (chart->series[i].line != PS_LINE_NONE)
            draw_line(&p, &chart->series[i]);
    draw_references(&p);
    for (size_t i = 0; i < chart->n_series; i++)
        if (chart->series[i].has_markers)
            draw_markers(&p, &chart->series[i]);
    draw_legend(p.out, chart);
    ps_figure_end(p.out);
}
