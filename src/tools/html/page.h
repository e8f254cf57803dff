/* A report as one HTML file that needs no script and no network.
 *
 * Every string is text, never markup, and may hold any bytes. Nothing is borrowed beyond a call.
 * Adding to a page cannot fail: ps_html_save reports memory that ran out on the way. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct ps_html ps_html;

ps_status ps_html_create(ps_html **out, const char *title, ps_error *err);
/* Once. A regular file is replaced only when the new one is whole. */
ps_status ps_html_save(ps_html *page, const char *path, ps_error *err);
void ps_html_destroy(ps_html *page);

typedef enum {
    PS_HTML_HEADING,
    PS_HTML_PARAGRAPH,
    PS_HTML_NOTE,    /* a paragraph in small print */
    PS_HTML_COMMAND, /* keeps its spaces and line breaks */
    PS_HTML_STYLES,
} ps_html_style;

void ps_html_text(ps_html *page, ps_html_style style, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

typedef struct {
    const char *heading;
    bool is_numeric; /* aligned to the right */
} ps_html_column;

/* Starts a table of 1 to 64 columns. Its cells follow, row by row; adding anything else ends it. */
void ps_html_table(ps_html *page, const ps_html_column *columns, size_t n_columns);
void ps_html_cell(ps_html *page, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Charts. Each is an <svg> that is also a whole image when cut out of the page. */

enum { PS_CHART_COLOURS = 8 }; /* each has a shape of marker too; higher numbers wrap round */

typedef enum {
    PS_AXIS_LINEAR,   /* takes in 0 */
    PS_AXIS_LOG,      /* ticks at 1, 2, 5, 10...; a value of 0 or less is missing */
    PS_AXIS_LOG2,     /* likewise, at 1, 2, 4, 8... */
    PS_AXIS_CATEGORY, /* x only: value i is categories[i] */
} ps_axis_scale;

typedef struct {
    const char *label;
    ps_axis_scale scale;
    const char *const *categories;
    size_t n_categories;
} ps_axis;

typedef enum { PS_LINE_SOLID, PS_LINE_DASHED, PS_LINE_NONE } ps_line_style;

typedef struct {
    const char *name; /* NULL keeps it out of the legend */
    const double *x;  /* [count]; NULL for 0, 1, 2... */
    const double *y;  /* [count]; NaN or infinity is missing, and leaves a gap */
    size_t count;
    unsigned colour;
    ps_line_style line;
    bool has_markers; /* drawn over every line */
} ps_series;

/* A labelled vertical line, which the x axis stretches to show. Left out if it is missing. */
typedef struct {
    const char *label;
    double x;
} ps_reference;

typedef struct {
    const char *title;
    ps_axis x, y;
    const ps_series *series;
    size_t n_series;
    const ps_reference *references;
    size_t n_references;
} ps_line_chart;

void ps_html_lines(ps_html *page, const ps_line_chart *chart);

typedef struct {
    const char *label;
    const double *values; /* [n_parts] */
    double capacity;      /* drawn as an outline that the parts fill; 0 for none */
} ps_bar;

/* Horizontal bars on one scale, each a stack of the same parts, with its total. */
typedef struct {
    const char *title;
    const char *unit; /* such as "GiB" */
    const char *const *parts;
    size_t n_parts;
    const ps_bar *bars;
    size_t n_bars;
} ps_bar_chart;

void ps_html_bars(ps_html *page, const ps_bar_chart *chart);
