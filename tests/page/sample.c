/* sample-page FILE TEXT: a page of every element, with TEXT wherever a string can go. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "tools/html/page.h"

static void add_lines(ps_html *page, const char *text)
{
    const double rows[] = {1, 4, 16, 64, 256, 1024, 4096};
    const double rising[] = {0.12, 0.48, 1.9, 7.7, 31, 110, 140};
    const double broken[] = {0.4, 1.3, 2.4, NAN, 2.9, 3, 3};
    const double points[] = {0.11, 0.5, 1.7, 8, 28, 101, NAN};
    const ps_series series[] = {
        {"predicted", rows, rising, PS_COUNT(rows), 0, PS_LINE_SOLID, false},
        {"measured", rows, points, PS_COUNT(rows), 0, PS_LINE_NONE, true},
        {text, rows, broken, PS_COUNT(rows), 1, PS_LINE_DASHED, true},
    };
    const ps_reference references[] = {{text, 22}, {"compute overtakes the link", 1100}};
    ps_html_lines(page, &(ps_line_chart){text,
                                         {.label = text, .scale = PS_AXIS_LOG2},
                                         {.label = text, .scale = PS_AXIS_LOG},
                                         series,
                                         PS_COUNT(series),
                                         references,
                                         PS_COUNT(references)});

    const char *const links[] = {"3.0 x16", "4.0 x16", text};
    const ps_series by_link[] = {{text, NULL, rising, 3, 2, PS_LINE_SOLID, true},
                                 {"other", NULL, broken, 3, 3, PS_LINE_SOLID, true}};
    ps_html_lines(page, &(ps_line_chart){.title = "By link",
                                         .x = {"PCIe", PS_AXIS_CATEGORY, links, PS_COUNT(links)},
                                         .y = {.label = "tok/s"},
                                         .series = by_link,
                                         .n_series = PS_COUNT(by_link)});
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    const char *text = argv[2];
    ps_html *page;
    ps_error err;
    if (ps_html_create(&page, text, &err) != PS_OK)
        return 1;
    for (ps_html_style style = 0; style < PS_HTML_STYLES; style++)
        ps_html_text(page, style, "%s", text);
    ps_html_table(page, (ps_html_column[]){{text, false}, {"tok/s", true}}, 2);
    for (int row = 1; row <= 2; row++) {
        ps_html_cell(page, "%s", text);
        ps_html_cell(page, "%d", 7 * row);
    }
    add_lines(page, text);
    const char *const parts[] = {"weights", "KV", text};
    const ps_bar bars[] = {{"VRAM", (double[]){7, 2, 1.5}, 12}, {text, (double[]){40, 0, 1}, 0}};
    ps_html_bars(page, &(ps_bar_chart){text, "GiB", parts, PS_COUNT(parts), bars, PS_COUNT(bars)});

    const ps_status status = ps_html_save(page, argv[1], &err);
    if (status != PS_OK)
        fprintf(stderr, "%s\n", err.message);
    ps_html_destroy(page);
    return status != PS_OK;
}
