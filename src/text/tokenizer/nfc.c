#include "text/tokenizer/nfc.h"

#include <string.h>

#include "base/size.h"
#include "base/utf8.h"

/* utf8proc sorts a character's marks in quadratic time, so a longer run of them is taken in parts.
 * Unicode's stream-safe format allows 30. A character decomposes into four at most. */
enum { MOST_CHARACTERS = 64, MOST_DECOMPOSED = 4 * MOST_CHARACTERS, FIRST_MARK = 0x300 };

_Static_assert(PS_NFC_CLUSTER_BYTES == 4 * MOST_DECOMPOSED, "a character has four bytes at most");

/* Whether it can combine with what is before it: a mark, or a Hangul vowel or final consonant. */
static bool follows(utf8proc_int32_t c)
{
    if (c < FIRST_MARK)
        return false;
    const utf8proc_category_t category = utf8proc_category(c);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
           (c >= 0x1161 && c <= 0x1175) || (c >= 0x11A8 && c <= 0x11C2);
}

size_t ps_nfc_cluster_length(const char *text, size_t length)
{
    size_t end = 0;
    for (size_t i = 0; i < MOST_CHARACTERS && end < length; i++) {
        int32_t c;
        const size_t n = ps_utf8_read(text + end, length - end, &c);
        if (!n || (i > 0 && !follows(c)))
            break;
        end += n;
    }
    return PS_MAX(end, 1);
}

size_t ps_nfc_write(char *out, const char *text, size_t length, bool *differs)
{
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    size_t written = 0;
    *differs = false;
    for (size_t at = 0, n; at < length; at += n) {
        const utf8proc_uint8_t *start = (const utf8proc_uint8_t *)text + at;
        utf8proc_int32_t buffer[MOST_DECOMPOSED + 1];
        const void *normal = start;
        size_t n_normal = n = ps_nfc_cluster_length(text + at, length - at);
        const utf8proc_ssize_t n_parts =
            n > 1 ? utf8proc_decompose(start, (utf8proc_ssize_t)n, buffer, MOST_DECOMPOSED, options)
                  : 0;
        if (n_parts > 0 && n_parts <= MOST_DECOMPOSED) {
            n_normal = (size_t)utf8proc_reencode(buffer, n_parts, options);
            normal = buffer;
            *differs |= n_normal != n || memcmp(normal, start, n) != 0;
        }
        if (out)
            memcpy(out + written, normal, n_normal);
        written += n_normal;
    }
    return written;
}
