#include "tools/html/page.h"

#include <assert.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/memstream.h"
#include "base/write.h"
#include "tools/html/markup.h"

struct ps_html {
    FILE *out; /* into `bytes` */
    char *bytes;
    size_t length;
    bool lacked_memory;

    size_t n_columns, n_cells; /* of the open table; no columns if there is none */
    bool is_numeric[64];
};

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<meta name=\"generator\" content=\"penstock " PS_VERSION "\">\n"
    "<style>\n"
    ":root{color-scheme:light dark;--paper:#fff;--ink:#1c2128;--faint:#59636e;--rule:#d8dee4;"
    "--shade:#f4f6f8}\n"
    "@media(prefers-color-scheme:dark){:root{--paper:#14181d;--ink:#e6e9ed;--faint:#9da7b1;"
    "--rule:#333b44;--shade:#1e242b}}\n"
    "body{max-width:62rem;margin:0 auto;padding:1.5rem 1rem 3rem;background:var(--paper);"
    "color:var(--ink);font:16px/1.5 system-ui,sans-serif}\n"
    "h1,h2,p,pre{overflow-wrap:anywhere}\n"
    "h1{font-size:1.6rem;line-height:1.25}\n"
    "h2{font-size:1.2rem;margin:2rem 0 .5rem;border-bottom:1px solid var(--rule)}\n"
    ".note{color:var(--faint);font-size:.875rem}\n"
    "pre{padding:.75rem;border-radius:6px;background:var(--shade);white-space:pre-wrap;"
    "font-size:.875rem}\n"
    ".table{overflow-x:auto;margin:1rem 0}\n"
    "table{border-collapse:collapse;font-size:.875rem;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.3rem .6rem;border-bottom:1px solid var(--rule);text-align:left;"
    "vertical-align:top}\n"
    "th{background:var(--shade)}\n"
    "td.numeric,th.numeric{text-align:right;white-space:nowrap}\n"
    "svg{width:100%;max-width:30.5rem;height:auto;margin:.5rem 0;vertical-align:top}\n"
    "</style>\n<title>";

static const struct {
    const char *open, *close;
} styles[PS_HTML_STYLES] = {
    [PS_HTML_HEADING] = {"<h2>", "</h2>\n"},
    [PS_HTML_PARAGRAPH] = {"<p>", "</p>\n"},
    [PS_HTML_NOTE] = {"<p class=\"note\">", "</p>\n"},
    [PS_HTML_COMMAND] = {"<pre><code>", "</code></pre>\n"},
};

ps_status ps_html_create(ps_html **out, const char *title, ps_error *err)
{
    *out = NULL;
    ps_html *page = calloc(1, sizeof *page);
    if (page)
        page->out = ps_memstream_open(&page->bytes, &page->length);
    if (!page || !page->out) {
        free(page);
        return ps_fail_memory(err, "the report");
    }
    fputs(head, page->out);
    ps_markup_text(page->out, title);
    fputs("</title>\n</head>\n<body>\n<h1>", page->out);
    ps_markup_text(page->out, title);
    fputs("</h1>\n", page->out);
    *out = page;
    return PS_OK;
}

void ps_html_destroy(ps_html *page)
{
    if (!page)
        return;
    fclose(page->out);
    free(page->bytes);
    free(page);
}

FILE *ps_html_stream(ps_html *page)
{
    if (page->n_columns)
        fputs("</tr>\n</table></div>\n", page->out);
    page->n_columns = 0;
    return page->out;
}

static void add_formatted(ps_html *page, const char *format, va_list args)
{
    char *text;
    if (vasprintf(&text, format, args) < 0) {
        page->lacked_memory = true;
        return;
    }
    ps_markup_text(page->out, text);
    free(text);
}

void ps_html_text(ps_html *page, ps_html_style style, const char *format, ...)
{
    fputs(styles[style].open, ps_html_stream(page));
    va_list args;
    va_start(args, format);
    add_formatted(page, format, args);
    va_end(args);
    fputs(styles[style].close, page->out);
}

static const char *alignment(bool is_numeric)
{
    return is_numeric ? " class=\"numeric\"" : "";
}

void ps_html_table(ps_html *page, const ps_html_column *columns, size_t n_columns)
{
    assert(n_columns <= sizeof page->is_numeric);
    fputs("<div class=\"table\"><table>\n<tr>", ps_html_stream(page));
    page->n_columns = n_columns;
    page->n_cells = 0;
    for (size_t i = 0; i < n_columns; i++) {
        page->is_numeric[i] = columns[i].is_numeric;
        fprintf(page->out, "<th%s>", alignment(columns[i].is_numeric));
        ps_markup_text(page->out, columns[i].heading);
        fputs("</th>", page->out);
    }
}

void ps_html_cell(ps_html *page, const char *format, ...)
{
    const size_t column = page->n_cells++ % page->n_columns;
    fprintf(page->out, "%s<td%s>", column ? "" : "</tr>\n<tr>",
            alignment(page->is_numeric[column]));
    va_list args;
    va_start(args, format);
    add_formatted(page, format, args);
    va_end(args);
    fputs("</td>", page->out);
}

ps_status ps_html_save(ps_html *page, const char *path, ps_error *err)
{
    fputs("<p class=\"note\">Made by penstock " PS_VERSION ".</p>\n</body>\n</html>\n",
          ps_html_stream(page));
    if (fflush(page->out) || ferror(page->out) || page->lacked_memory)
        return ps_fail_memory(err, "the report");
    return ps_write_file(path, page->bytes, page->length, err);
}
