/* What all charts share: the frame, the colours, labels and the legend. Lengths are in the SVG's
 * own units, which are about a pixel on a desktop. */
#pragma once

#include "tools/html/markup.h"

/* Narrow enough that a phone need not shrink the text much. */
enum { PS_FIGURE_WIDTH = 480, PS_FIGURE_MARGIN = 8, PS_FIGURE_LINE = 20, PS_FIGURE_TOP = 36 };

/* The elements' classes: "kN" sets colour N, for the "line", "mark" or "part" that has it. */
void ps_figure_begin(FILE *out, const char *title, double height);
void ps_figure_end(FILE *out);

/* The font is the reader's, so this is a generous guess. */
double ps_figure_text_width(const char *text);

/* Clipped to `room`. `classes` may be "middle", "end", "faint" and "halo". */
void ps_figure_label(FILE *out, double x, double y, const char *classes, const char *text,
                     double room);

/* Flows from left to right, then down. Set `y` to the first line's baseline. */
typedef struct {
    double x, y;
} ps_legend;

enum { PS_LEGEND_KEY = 22 };

/* Writes the name, unless `out` is NULL, and returns the left end of the key's middle line. */
ps_legend ps_legend_add(ps_legend *legend, FILE *out, const char *name);
