#include "tools/html/markup.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { REPLACEMENT = 0xFFFD };

static const char *const html_escapes[128] = {
    ['<'] = "&lt;", ['>'] = "&gt;", ['&'] = "&amp;", ['"'] = "&quot;", ['\''] = "&#39;",
};
static const char *const csv_escapes[128] = {['"'] = "\"\""};

static bool is_shown(int32_t code)
{
    const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    const bool is_control = utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
    const bool is_outside_xml = code == 0xFFFE || code == 0xFFFF;
    return code == '\n' || code == '\t' || !(reorders || is_control || is_outside_xml);
}

static int32_t next_character(const char **text)
{
    int32_t code;
    const utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)*text, -1, &code);
    *text += length > 0 ? length : 1;
    return length > 0 && is_shown(code) ? code : REPLACEMENT;
}

char *ps_markup_plain(const char *text)
{
    char *plain = calloc(3 * strlen(text) + 1, 1); /* U+FFFD takes three bytes */
    for (char *end = plain; end && *text;)
        end += utf8proc_encode_char(next_character(&text), (uint8_t *)end);
    return plain;
}

size_t ps_markup_width(const char *text)
{
    size_t width = 0;
    while (text && *text)
        width += (size_t)utf8proc_charwidth(next_character(&text));
    return width;
}

static void print_escaped(FILE *out, const char *text, size_t most, const char *const escapes[128])
{
    const bool is_cut = ps_markup_width(text) > most;
    for (size_t width = 0; text && *text;) {
        const int32_t code = next_character(&text);
        width += (size_t)utf8proc_charwidth(code);
        if (is_cut && width >= most)
            break;
        uint8_t bytes[4];
        if (code < 128 && escapes[code])
            fputs(escapes[code], out);
        else
            fwrite(bytes, 1, (size_t)utf8proc_encode_char(code, bytes), out);
    }
    if (is_cut)
        fputs("…", out);
}

void ps_markup_clipped(FILE *out, const char *text, size_t most)
{
    print_escaped(out, text, most, html_escapes);
}

void ps_markup_csv(FILE *out, const char *text)
{
    print_escaped(out, text, SIZE_MAX, csv_escapes);
}

void ps_markup_text(FILE *out, const char *text)
{
    ps_markup_clipped(out, text, SIZE_MAX);
}

ps_number_text ps_markup_number(double value, int digits)
{
    ps_number_text out;
    snprintf(out.text, sizeof out.text, "%.*g", digits, value);
    if (fabs(value) >= 1 && fabs(value) < 1e7) /* %g has an exponent from 10^digits on */
        snprintf(out.text, sizeof out.text, "%.8g", strtod(out.text, NULL));
    return out;
}
