/* bench's rows as text. All but a JSON array appear as they are measured. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "tools/bench/state.h"
#include "tools/html/markup.h"

/* An underscore within a word, as in Q4_K, means nothing to Markdown. */
static bool is_markup(const char *text, const char *at)
{
    if (*at == '_')
        return at == text || !isalnum((unsigned char)at[-1]) || !isalnum((unsigned char)at[1]);
    return strchr("\\|<>&*[]`~$", *at);
}

static void print_md_text(FILE *out, const char *text, int width)
{
    const int padding = PS_MAX(abs(width) - (int)ps_markup_width(text), 0);
    fprintf(out, "%*s", width > 0 ? padding : 0, "");
    for (const char *at = text; *at; at++)
        fprintf(out, "%s%c", is_markup(text, at) ? "\\" : "", strchr("\n\t", *at) ? ' ' : *at);
    fprintf(out, "%*s", width > 0 ? 0 : padding, "");
}

static json_t *last_row(const ps_bench *b)
{
    return json_array_get(b->rows, json_array_size(b->rows) - 1);
}

static void print_md_row(FILE *out, const void *bench)
{
    const ps_bench *b = bench;
    const bool is_first = json_array_size(b->rows) == 1;
    ps_column columns[PS_MAX_COLUMNS];
    const size_t n_columns = ps_bench_columns(b, last_row(b), columns);
    for (size_t i = 0; is_first && i < n_columns; i++)
        fprintf(out, "| %*s %s", columns[i].width, columns[i].heading,
                i + 1 < n_columns ? "" : "|\n");
    for (size_t i = 0; is_first && i < n_columns; i++)
        fprintf(out, "| %.*s%c %s", abs(columns[i].width) - 1, "------------------------------",
                columns[i].width > 0 ? ':' : '-', i + 1 < n_columns ? "" : "|\n");
    for (size_t i = 0; i < n_columns; i++) {
        fputs(i ? " | " : "| ", out);
        print_md_text(out, columns[i].cell, columns[i].width);
    }
    fputs(" |\n", out);
}

static void print_md_notes(FILE *out, const void *bench)
{
    json_t *notes = ((const ps_bench *)bench)->notes;
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at)) {
        fputc('\n', out);
        print_md_text(out, json_object_iter_key(at), 0);
        fputc('\n', out);
    }
}

static void print_csv_value(FILE *out, const json_t *value)
{
    const char *text = json_string_value(value);
    fputc('"', out);
    /* A spreadsheet would take some texts for formulas, but not after an apostrophe. */
    if (text && strspn(text + strspn(text, " \t\n"), "=+-@"))
        fputc('\'', out);
    if (text)
        ps_markup_csv(out, text);
    else if (json_is_boolean(value))
        fputc(json_is_true(value) ? '1' : '0', out);
    else if (!json_is_null(value))
        json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    fputc('"', out);
}

/* As llama-bench's: every value in quotes, and no samples. */
static void print_csv_row(FILE *out, const void *bench)
{
    const ps_bench *b = bench;
    json_t *row = last_row(b);
    for (int line = json_array_size(b->rows) > 1; line < 2; line++) {
        const char *separator = "";
        for (void *at = json_object_iter(row); at; at = json_object_iter_next(row, at)) {
            const char *key = json_object_iter_key(at);
            if (strncmp(key, "samples_", strlen("samples_")) == 0)
                continue;
            fprintf(out, "%s%s", separator, line ? "" : key);
            separator = ",";
            if (line)
                print_csv_value(out, json_object_iter_value(at));
        }
        fputc('\n', out);
    }
}

ps_status ps_bench_write_row(const ps_bench *b, ps_error *err)
{
    const uint32_t format = b->request->format;
    if (format == PS_FORMAT_JSON)
        return PS_OK;
    if (format == PS_FORMAT_JSONL)
        return ps_write_json(b->files.writer, json_incref(last_row(b)), 0, err);
    return ps_write_text(b->files.writer, format == PS_FORMAT_MD ? print_md_row : print_csv_row, b,
                         err);
}

ps_status ps_bench_write_end(const ps_bench *b, ps_error *err)
{
    if (b->request->format == PS_FORMAT_MD)
        return last_row(b) ? ps_write_text(b->files.writer, print_md_notes, b, err) : PS_OK;
    for (void *at = json_object_iter(b->notes); at; at = json_object_iter_next(b->notes, at))
        ps_monitor_notice(b->monitor, "%s", json_object_iter_key(at));
    if (b->request->format == PS_FORMAT_JSON)
        return ps_write_json(b->files.writer, json_incref(b->rows), JSON_INDENT(2), err);
    return PS_OK;
}
