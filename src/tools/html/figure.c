#include "tools/html/figure.h"

#include <math.h>

static const double character_width = 7.4;

/* After Okabe and Ito's palette, which stays distinct under the common colour blindnesses. */
static const struct {
    const char *light, *dark;
} colours[PS_CHART_COLOURS] = {
    {"#0072b2", "#56b4e9"}, {"#d55e00", "#f5893d"}, {"#00875f", "#2fc79b"}, {"#b5559a", "#e293c4"},
    {"#b58300", "#e6c84a"}, {"#6b5bd2", "#a99cff"}, {"#6e7781", "#a8b1ba"}, {"#8c4a2f", "#c99a7c"},
};

/* With fixed colours and no variables, which not every viewer of a lone SVG knows. */
static void write_theme(FILE *out, bool is_dark)
{
    const char *paper = is_dark ? "#14181d" : "#fff";
    const char *faint = is_dark ? "#9da7b1" : "#59636e";
    fprintf(out,
            ".chart .paper{fill:%s}.chart text{fill:%s}.chart .faint{fill:%s}"
            ".chart .grid{stroke:%s}.chart .rule{stroke:%s}.chart .halo,.chart .mark,.chart .part"
            "{stroke:%s}",
            paper, is_dark ? "#e6e9ed" : "#1c2128", faint, is_dark ? "#2b323a" : "#e4e8ec", faint,
            paper);
    for (int i = 0; i < PS_CHART_COLOURS; i++)
        fprintf(out, ".chart .k%d{color:%s}", i, is_dark ? colours[i].dark : colours[i].light);
}

void ps_figure_begin(FILE *out, const char *title, double height)
{
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"chart\" role=\"img\" width=\"%d\" "
            "height=\"%.0f\" viewBox=\"0 0 %d %.0f\">\n<title>",
            PS_FIGURE_WIDTH, height, PS_FIGURE_WIDTH, height);
    ps_markup_text(out, title);
    fputs("</title>\n<style>.chart text{font:13px system-ui,sans-serif}"
          ".chart text.title{font-weight:600}"
          ".chart .middle{text-anchor:middle}.chart .end{text-anchor:end}"
          ".chart .halo{paint-order:stroke;stroke-width:3px;stroke-linejoin:round}"
          ".chart .line{fill:none;stroke:currentColor;stroke-width:2px;stroke-linejoin:round;"
          "stroke-linecap:round}.chart .dashed{stroke-dasharray:5 5}"
          ".chart .rule{fill:none}.chart .dotted{stroke-dasharray:2 3}"
          ".chart .mark,.chart .part{fill:currentColor}\n",
          out);
    write_theme(out, false);
    fputs("\n@media(prefers-color-scheme:dark){", out);
    write_theme(out, true);
    fputs("}</style>\n<rect class=\"paper\" width=\"100%\" height=\"100%\"/>\n", out);
    ps_figure_label(out, PS_FIGURE_MARGIN, PS_FIGURE_LINE, "title", title,
                    0.93 * (PS_FIGURE_WIDTH - 2 * PS_FIGURE_MARGIN));
}

void ps_figure_end(FILE *out)
{
    fputs("</svg>\n", out);
}

double ps_figure_text_width(const char *text)
{
    return character_width * (double)ps_markup_width(text);
}

void ps_figure_label(FILE *out, double x, double y, const char *classes, const char *text,
                     double room)
{
    fprintf(out, "<text class=\"%s\" x=\"%.1f\" y=\"%.1f\">", classes, x, y);
    ps_markup_clipped(out, text, (size_t)lround(fmax(room / character_width, 1)));
    fputs("</text>\n", out);
}

ps_legend ps_legend_add(ps_legend *legend, FILE *out, const char *name)
{
    enum { GAP = 5, APART = 16, ROOM = PS_FIGURE_WIDTH - 2 * PS_FIGURE_MARGIN };
    const double width = PS_LEGEND_KEY + GAP + ps_figure_text_width(name);
    if (legend->x > 0 && legend->x + width > ROOM)
        *legend = (ps_legend){0, legend->y + PS_FIGURE_LINE};
    const ps_legend key = {PS_FIGURE_MARGIN + legend->x, legend->y - 4.5};
    if (out)
        ps_figure_label(out, key.x + PS_LEGEND_KEY + GAP, legend->y, "", name,
                        ROOM - PS_LEGEND_KEY - GAP);
    legend->x += width + APART;
    return key;
}
