#include "api/text.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memstream.h"
#include "base/size.h"
#include "text/stream.h"

/* How far to look for a token beyond text that no token spells. */
enum { MAX_GAP_BYTES = 256 };

static bool is_continuation(char byte)
{
    return ((uint8_t)byte & 0xC0) == 0x80;
}

size_t ps_text_characters(const char *text, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += !is_continuation(text[i]);
    return count;
}

/* Gathers a stream's pieces. After a failure it does nothing, and closes as NULL. */
typedef struct {
    ps_stream *stream;
    FILE *file;
    char *text;
    size_t length, n_characters;
    bool is_good;
} mender;

static void mender_open(mender *m)
{
    ps_error err;
    *m = (mender){0};
    m->file = ps_memstream_open(&m->text, &m->length);
    m->is_good = m->file && ps_stream_create(&m->stream, NULL, 0, &err) == PS_OK;
}

/* NULL ends any unfinished character. */
static void mender_add(mender *m, const char *bytes, size_t length)
{
    ps_error err;
    ps_stream_piece piece;
    m->is_good = m->is_good &&
                 (bytes ? ps_stream_push(m->stream, &piece, bytes, length, &err)
                        : ps_stream_flush(m->stream, &piece, &err)) == PS_OK &&
                 fwrite(piece.text, 1, piece.length, m->file) == piece.length;
    if (m->is_good)
        m->n_characters += ps_text_characters(piece.text, piece.length);
}

static json_t *mender_close(mender *m)
{
    mender_add(m, NULL, 0);
    const bool is_whole = m->file && fclose(m->file) == 0 && m->is_good;
    json_t *string = is_whole ? json_stringn(m->text, m->length) : NULL;
    ps_stream_destroy(m->stream);
    free(m->text);
    return string;
}

json_t *ps_json_mended(const char *bytes, size_t length)
{
    mender m;
    mender_open(&m);
    mender_add(&m, bytes, length);
    return mender_close(&m);
}

json_t *ps_json_of_string(const char *text)
{
    return text ? ps_json_mended(text, strlen(text)) : json_null();
}

bool ps_token_begins_character(const ps_tokenizer *tokenizer, int32_t id)
{
    size_t length;
    const char *piece = ps_tokenizer_piece(tokenizer, id, &length);
    return length && !is_continuation(piece[0]);
}

json_t *ps_json_decoded(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count,
                        size_t *offsets)
{
    mender m;
    mender_open(&m);
    for (size_t i = 0; i < count; i++) {
        size_t length;
        const char *piece = ps_tokenizer_piece(tokenizer, ids[i], &length);
        if (ps_token_begins_character(tokenizer, ids[i]))
            mender_add(&m, NULL, 0); /* so that a broken character counts before this token */
        if (offsets)
            offsets[i] = m.n_characters;
        mender_add(&m, piece, length);
    }
    return mender_close(&m);
}

/* The token's piece, or else its spelling. */
static const char *visible(const ps_tokenizer *tokenizer, int32_t id, size_t *length,
                           bool *is_control)
{
    const char *piece = ps_tokenizer_piece(tokenizer, id, length);
    *is_control = *length == 0;
    if (*is_control) {
        piece = ps_tokenizer_spelling(tokenizer, id);
        *length = strlen(piece);
    }
    return piece;
}

json_t *ps_json_spelt(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count)
{
    mender m;
    mender_open(&m);
    for (size_t i = 0; i < count; i++) {
        size_t length;
        const char *bytes = visible(tokenizer, ids[i], &length, &(bool){false});
        mender_add(&m, bytes, length);
    }
    return mender_close(&m);
}

size_t ps_json_spelt_bytes(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count)
{
    size_t total = 0;
    for (size_t i = 0, length; i < count; i++) {
        const uint8_t *bytes = (const uint8_t *)visible(tokenizer, ids[i], &length, &(bool){false});
        for (const uint8_t *at = bytes; at < bytes + length; at++)
            total += *at < ' ' ? strlen("\\u0000") : *at > '~' || *at == '"' || *at == '\\' ? 3 : 1;
    }
    return total;
}

json_t *ps_json_tokens(const int32_t *ids, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(array, json_integer(ids[i]))) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

json_t *ps_json_of_request(const char *text, size_t length, json_error_t *error)
{
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    json_t *root = json_loadb(text, length, flags, error);
    if (!root && json_error_code(error) == json_error_numeric_overflow)
        root = json_loadb(text, length, flags | JSON_DECODE_INT_AS_REAL, error);
    return root;
}

json_t *ps_json_token_name(const ps_tokenizer *tokenizer, int32_t id)
{
    size_t length;
    bool is_control;
    const char *bytes = visible(tokenizer, id, &length, &is_control);
    /* Many parsers, jansson's among them, refuse a key that holds a NUL. */
    if (!memchr(bytes, 0, length) &&
        utf8proc_decompose((const uint8_t *)bytes, (utf8proc_ssize_t)length, NULL, 0, 0) >= 0)
        return json_stringn(bytes, length);

    char *escaped = calloc(length + 1, sizeof "\\xff");
    for (size_t i = 0, at = 0; escaped && i < length; i++)
        at += (size_t)sprintf(escaped + at, "\\x%02x", (uint8_t)bytes[i]);
    json_t *name = escaped ? json_sprintf("bytes:%s", escaped) : NULL;
    free(escaped);
    return name;
}

/* The tokenizer adds control tokens and spaces that the text lacks, and drops what it cannot spell.
 * Moves *begin to the token's place, and returns the bytes that it has there. */
static size_t match(const ps_tokenizer *tokenizer, int32_t id, const char **begin, const char *end)
{
    size_t length;
    bool is_control;
    const char *piece = visible(tokenizer, id, &length, &is_control);
    const size_t left = (size_t)(end - *begin);
    if (length <= left && memcmp(*begin, piece, length) == 0)
        return length;
    if (is_control)
        return 0;
    if (piece[0] == ' ' && length - 1 <= left && memcmp(*begin, piece + 1, length - 1) == 0)
        return length - 1;
    const char *later = memmem(*begin, PS_MIN(left, length + MAX_GAP_BYTES), piece, length);
    if (!later)
        return 0;
    *begin = later;
    return length;
}

void ps_text_locate(const ps_tokenizer *tokenizer, const int32_t *ids, size_t count,
                    const json_t *text, size_t *offsets)
{
    const char *at = json_string_value(text);
    const char *end = at + json_string_length(text);
    const char *counted = at;
    size_t n_begun = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t length = match(tokenizer, ids[i], &at, end);
        n_begun += ps_text_characters(counted, (size_t)(at - counted));
        offsets[i] = n_begun - is_continuation(*at); /* at the end stands a NUL */
        counted = at;
        at += length;
    }
}
