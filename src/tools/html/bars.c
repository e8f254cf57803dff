/* Stacked horizontal bars. */
#include <math.h>

#include "tools/html/figure.h"

enum {
    LEFT = PS_FIGURE_MARGIN,
    WIDTH = PS_FIGURE_WIDTH - 2 * PS_FIGURE_MARGIN,
    THICKNESS = 22,
    PITCH = THICKNESS + PS_FIGURE_LINE + 8, /* a bar lies under its label and total */
};

/* What is missing or negative takes no room. */
static double amount(double value)
{
    return value > 0 && value < 1e100 ? value : 0;
}

static double total(const ps_bar_chart *chart, const ps_bar *bar)
{
    double sum = 0;
    for (size_t i = 0; i < chart->n_parts; i++)
        sum += amount(bar->values[i]);
    return sum;
}

static void begin_part(FILE *out, size_t part, double x, double y, double width, double height)
{
    fprintf(out, "<rect class=\"part k%zu\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.0f\">",
            part % PS_CHART_COLOURS, x, y, width, height);
}

static void draw_bar(FILE *out, const ps_bar_chart *chart, const ps_bar *bar, double top,
                     double longest)
{
    const double capacity = amount(bar->capacity);
    const char *unit = chart->unit ? chart->unit : "";
    char sum[128];
    snprintf(sum, sizeof sum, "%s%s%s %s", ps_markup_number(total(chart, bar), 3).text,
             capacity > 0 ? " of " : "", capacity > 0 ? ps_markup_number(capacity, 3).text : "",
             unit);
    const double sum_width = fmin(ps_figure_text_width(sum), WIDTH / 2.0);
    ps_figure_label(out, LEFT, top + 14, "", bar->label, WIDTH - sum_width - 12);
    ps_figure_label(out, LEFT + WIDTH, top + 14, "faint end", sum, sum_width);

    double x = LEFT;
    for (size_t i = 0; i < chart->n_parts; i++) {
        if (amount(bar->values[i]) == 0)
            continue;
        const double width = WIDTH * (bar->values[i] / longest);
        begin_part(out, i, x, top + PS_FIGURE_LINE, width, THICKNESS);
        fputs("<title>", out);
        ps_markup_text(out, chart->parts[i]);
        fprintf(out, ": %s ", ps_markup_number(bar->values[i], 3).text);
        ps_markup_text(out, unit);
        fputs("</title></rect>\n", out);
        x += width;
    }
    if (capacity > 0)
        fprintf(out, "<rect class=\"rule\" x=\"%d\" y=\"%.1f\" width=\"%.1f\" height=\"%d\"/>\n",
                LEFT, top + PS_FIGURE_LINE, WIDTH * (capacity / longest), THICKNESS);
}

/* With no `out`, only measures. Returns the last baseline. */
static double draw_legend(FILE *out, const ps_bar_chart *chart)
{
    ps_legend legend = {.y = PS_FIGURE_TOP + PITCH * (double)chart->n_bars + 14};
    for (size_t i = 0; i < chart->n_parts; i++) {
        const ps_legend key = ps_legend_add(&legend, out, chart->parts[i]);
        if (out) {
            begin_part(out, i, key.x, key.y - 6, PS_LEGEND_KEY, 12);
            fputs("</rect>\n", out);
        }
    }
    return legend.y;
}

void ps_html_bars(ps_html *page, const ps_bar_chart *chart)
{
    FILE *out = ps_html_stream(page);
    double longest = 0;
    for (const ps_bar *bar = chart->bars; bar < chart->bars + chart->n_bars; bar++)
        longest = fmax(longest, fmax(total(chart, bar), amount(bar->capacity)));
    ps_figure_begin(out, chart->title, draw_legend(NULL, chart) + 12);
    for (size_t i = 0; i < chart->n_bars; i++)
        draw_bar(out, chart, &chart->bars[i], PS_FIGURE_TOP + PITCH * (double)i, longest);
    draw_legend(out, chart);
    ps_figure_end(out);
}
