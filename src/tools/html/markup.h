/* Text and numbers on their way into HTML or XML. */
#pragma once

#include <stdio.h>

#include "tools/html/page.h"

/* Where a chart writes. Ends any table. */
FILE *ps_html_stream(ps_html *page);

/* Safe as content and in a quoted attribute. Whatever is invalid, is a control other than a tab or
 * a line break, or would reorder the text around it, becomes U+FFFD. NULL is empty. */
void ps_markup_text(FILE *out, const char *text);

/* Likewise, between the quotes of a CSV field. */
void ps_markup_csv(FILE *out, const char *text);

/* A copy with those same replacements, but no markup. The caller frees it. NULL without memory. */
char *ps_markup_plain(const char *text);

/* As ps_markup_text, but cut with an ellipsis if it is wider than `most` narrow characters. */
void ps_markup_clipped(FILE *out, const char *text, size_t most);
size_t ps_markup_width(const char *text);

typedef struct {
    char text[24];
} ps_number_text;

/* To so many significant digits, without trailing zeros; plain, unless it is tiny or vast. */
ps_number_text ps_markup_number(double value, int digits);
