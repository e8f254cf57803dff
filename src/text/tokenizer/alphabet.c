#include "text/tokenizer/alphabet.h"

#include <stdint.h>
#include <string.h>

#include "base/size.h"
#include "base/utf8.h"

/* Bytes that are visible in Latin-1 keep their code point. The others count up from U+0100. */
static const struct {
    int32_t first_byte, first_code, count;
} ranges[] = {
    {0x21, 0x21, 94},  {0x00, 0x100, 33}, {0xAE, 0xAE, 82},
    {0x7F, 0x121, 34}, {0xA1, 0xA1, 12},  {0xAD, 0x143, 1},
};

static int32_t code_of_byte(int32_t byte)
{
    size_t i = 0;
    while (byte < ranges[i].first_byte || byte >= ranges[i].first_byte + ranges[i].count)
        i++;
    return ranges[i].first_code + byte - ranges[i].first_byte;
}

/* -1 if there is none. */
static int32_t byte_of_code(int32_t code)
{
    for (size_t i = 0; i < PS_COUNT(ranges); i++)
        if (code >= ranges[i].first_code && code < ranges[i].first_code + ranges[i].count)
            return ranges[i].first_byte + code - ranges[i].first_code;
    return -1;
}

size_t ps_spell_spaces(char *out, const char *text, size_t length)
{
    char *end = out;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == ' ')
            end = mempcpy(end, PS_SPACE_MARK, PS_SPACE_MARK_BYTES);
        else
            *end++ = text[i];
    }
    return (size_t)(end - out);
}

size_t ps_unspell_spaces(char *out, const char *spelling, size_t length)
{
    size_t n = 0;
    for (size_t i = 0; i < length; i++) {
        if (length - i >= PS_SPACE_MARK_BYTES &&
            memcmp(spelling + i, PS_SPACE_MARK, PS_SPACE_MARK_BYTES) == 0) {
            out[n++] = ' ';
            i += PS_SPACE_MARK_BYTES - 1;
        } else {
            out[n++] = spelling[i];
        }
    }
    return n;
}

size_t ps_spell_bytes(char *out, const char *text, size_t length)
{
    size_t n = 0;
    for (size_t i = 0; i < length; i++)
        n += (size_t)utf8proc_encode_char(code_of_byte((uint8_t)text[i]), (uint8_t *)out + n);
    return n;
}

size_t ps_unspell_bytes(char *out, const char *spelling, size_t length)
{
    size_t n = 0;
    for (size_t i = 0; i < length;) {
        int32_t code;
        i += ps_utf8_read(spelling + i, length - i, &code);
        const int32_t byte = byte_of_code(code);
        if (byte < 0) {
            memcpy(out, spelling, length);
            return length;
        }
        out[n++] = (char)byte;
    }
    return n;
}
