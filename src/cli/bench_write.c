/* bench's rows on standard output. All but a JSON array appear as they are measured. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/memstream.h"
#include "base/size.h"
#include "cli/bench.h"
#include "tools/html/markup.h"

/* An underscore within a word, as in Q4_K, means nothing to Markdown. */
static bool is_markup(const char *text, const char *at)
{
    if (*at == '_')
        return at == text || !isalnum((unsigned char)at[-1]) || !isalnum((unsigned char)at[1]);
    return strchr("\\|<>&*[]`~$", *at);
}

static void write_md_text(FILE *out, const char *text, int width)
{
    const int padding = PS_MAX(abs(width) - (int)ps_markup_width(text), 0);
    fprintf(out, "%*s", width > 0 ? padding : 0, "");
    for (const char *at = text; *at; at++)
        fprintf(out, "%s%c", is_markup(text, at) ? "\\" : "", strchr("\n\t", *at) ? ' ' : *at);
    fprintf(out, "%*s", width > 0 ? 0 : padding, "");
}

static bool write_md(FILE *out, json_t *row, bool is_first, const ps_session *session)
{
    const ps_column *columns[PS_MAX_COLUMNS];
    const size_t n_columns = ps_columns_choose(columns, session);
    for (size_t i = 0; is_first && i < n_columns; i++)
        fprintf(out, "| %*s %s", columns[i]->width, columns[i]->heading,
                i + 1 < n_columns ? "" : "|\n");
    for (size_t i = 0; is_first && i < n_columns; i++)
        fprintf(out, "| %.*s%c %s", abs(columns[i]->width) - 1, "------------------------------",
                columns[i]->width > 0 ? ':' : '-', i + 1 < n_columns ? "" : "|\n");
    for (size_t i = 0; i < n_columns; i++) {
        fputs(i ? " | " : "| ", out);
        write_md_text(out, ps_column_cell(columns[i], row).text, columns[i]->width);
    }
    fputs(" |\n", out);
    return true;
}

/* A spreadsheet would take some texts for formulas, but not after an apostrophe. */
static bool write_csv_text(FILE *out, const char *text)
{
    char *plain = ps_markup_plain(text);
    if (!plain)
        return false;
    const char first = plain[strspn(plain, " \t\n")];
    if (first && strchr("=+-@", first))
        fputc('\'', out);
    for (const char *at = plain; *at; at++)
        fprintf(out, "%s%c", *at == '"' ? "\"" : "", *at);
    free(plain);
    return true;
}

/* As llama-bench's: every value in quotes, and no samples. */
static bool write_csv(FILE *out, json_t *row, bool is_first, const ps_session *session)
{
    (void)session;
    bool is_written = true;
    for (int line = !is_first; line < 2; line++) {
        const char *separator = "";
        for (void *at = json_object_iter(row); at; at = json_object_iter_next(row, at)) {
            const char *key = json_object_iter_key(at);
            const json_t *value = json_object_iter_value(at);
            if (strncmp(key, "samples_", strlen("samples_")) == 0)
                continue;
            fprintf(out, "%s%s", separator, line ? "\"" : key);
            separator = ",";
            if (!line)
                continue;
            if (json_is_string(value))
                is_written &= write_csv_text(out, json_string_value(value));
            else if (json_is_boolean(value))
                fputc(json_is_true(value) ? '1' : '0', out);
            else if (!json_is_null(value))
                json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
            fputc('"', out);
        }
        fputc('\n', out);
    }
    return is_written;
}

static bool write_jsonl(FILE *out, json_t *row, bool is_first, const ps_session *session)
{
    (void)is_first, (void)session;
    return json_dumpf(row, out, JSON_REAL_PRECISION(9)) == 0 && fputc('\n', out) != EOF;
}

static bool write_md_notes(FILE *out, json_t *notes, bool is_first, const ps_session *session)
{
    (void)is_first, (void)session;
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at)) {
        fputc('\n', out);
        write_md_text(out, json_object_iter_key(at), 0);
        fputc('\n', out);
    }
    return true;
}

/* False if memory ran out. */
typedef bool writer(FILE *out, json_t *value, bool is_first, const ps_session *session);

static ps_status write_whole(const ps_session *session, writer *write, json_t *value, bool is_first,
                             ps_error *err)
{
    char *text = NULL;
    size_t length;
    FILE *out = ps_memstream_open(&text, &length);
    const bool is_written = out && write(out, value, is_first, session);
    const ps_status status =
        out && fclose(out) == 0 && is_written
            ? ps_console_write((ps_console *)session->monitor->context, text, length, err)
            : ps_fail_memory(err, "the results");
    free(text);
    return status;
}

ps_status ps_bench_write_row(const ps_session *session, const json_t *rows, ps_error *err)
{
    static writer *const writers[PS_FORMATS] = {
        [PS_FORMAT_MD] = write_md, [PS_FORMAT_CSV] = write_csv, [PS_FORMAT_JSONL] = write_jsonl};
    writer *write = writers[ps_bench_options(session)->format];
    const size_t last = json_array_size(rows) - 1;
    return write ? write_whole(session, write, json_array_get(rows, last), last == 0, err) : PS_OK;
}

ps_status ps_bench_write_end(const ps_session *session, json_t *rows, json_t *notes, ps_error *err)
{
    if (ps_bench_options(session)->format == PS_FORMAT_MD)
        return json_array_size(rows) ? write_whole(session, write_md_notes, notes, false, err)
                                     : PS_OK;
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at))
        ps_monitor_notice(session->monitor, "%s", json_object_iter_key(at));
    if (ps_bench_options(session)->format == PS_FORMAT_JSON)
        return ps_write_json(ps_console_writer((ps_console *)session->monitor->context),
                             json_incref(rows), JSON_INDENT(2), err);
    return PS_OK;
}
