#include "serve/batch/lines.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/bom.h"
#include "base/size.h"

static ps_status fail_reading(const ps_lines *lines, ps_error *err)
{
    return ps_fail(err, PS_IO, "cannot read %s: %s", lines->name, strerror(errno));
}

static ps_status grow(ps_lines *lines, size_t most, ps_error *err)
{
    const size_t capacity = PS_MIN(PS_MAX(2 * lines->capacity, 4 * PS_KIB), most);
    char *buffer = realloc(lines->buffer, capacity);
    if (!buffer)
        return ps_fail_memory(err, "a line");
    lines->buffer = buffer;
    lines->capacity = capacity;
    return PS_OK;
}

/* Any line, even a blank one, may have a BOM: files get joined. */
static void trim(ps_lines *lines, size_t length)
{
    const char *text = lines->buffer;
    size_t begin = 0;
    while (ps_bom_length(text + begin, length - begin))
        begin += PS_BOM_BYTES;
    while (begin < length && isspace((unsigned char)text[begin]))
        begin++;
    while (begin < length && isspace((unsigned char)text[length - 1]))
        length--;
    lines->text = text + begin;
    lines->length = length - begin;
    lines->is_too_long |= lines->length > lines->limit;
}

/* Not getline, which would hold a line of any length. */
static ps_status read_line(ps_lines *lines, ps_error *err)
{
    const size_t most = lines->limit + PS_BOM_BYTES + 1; /* neither a BOM nor a CR counts */
    uint64_t length = 0;
    int c;
    if (!lines->buffer)
        PS_TRY(grow(lines, most, err));
    for (; (c = getc_unlocked(lines->file)) != EOF && c != '\n'; length++) {
        if (length >= most)
            continue;
        if (length == lines->capacity)
            PS_TRY(grow(lines, most, err));
        lines->buffer[length] = (char)c;
    }
    if (ferror(lines->file))
        return fail_reading(lines, err);
    lines->has_newline = c == '\n';
    lines->is_too_long = length > most;
    lines->begin = lines->end;
    lines->end += length + lines->has_newline;
    trim(lines, PS_MIN(length, most));
    return PS_OK;
}

ps_status ps_lines_next(ps_lines *lines, ps_error *err)
{
    do {
        PS_TRY(read_line(lines, err));
        if (lines->begin == lines->end) {
            lines->text = NULL;
            return PS_OK;
        }
        if (++lines->number > INT32_MAX)
            return ps_fail(err, PS_BAD_INPUT, "%s has over %d lines; split it", lines->name,
                           INT32_MAX);
    } while (!lines->length && !lines->is_too_long);
    return PS_OK;
}

ps_status ps_lines_rewind(ps_lines *lines, ps_error *err)
{
    lines->number = 0;
    lines->end = 0;
    /* The flush drops what stdio read ahead, which the file may no longer hold. */
    return fflush(lines->file) || fseeko(lines->file, 0, SEEK_SET) ? fail_reading(lines, err)
                                                                   : PS_OK;
}

void ps_lines_close(ps_lines *lines)
{
    if (lines->file)
        fclose(lines->file);
    free(lines->buffer);
    *lines = (ps_lines){0};
}
