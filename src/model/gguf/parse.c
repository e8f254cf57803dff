/* Parses one file's header, trusting none of its numbers. All are little-endian:
 *
 *     "GGUF"  u32 version  u64 n_tensors  u64 n_keys
 *     n_keys    x  string key   u32 kind  value           string: u64 length, bytes
 *     n_tensors x  string name  u32 rank  u64 dims[rank]  array: u32 kind, u64 count, elements
 *                  u32 type     u64 offset within the data
 *     padding to general.alignment, then the data */
#include "model/gguf/parser.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/size.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are used as they are stored");

/* The least that each takes in a file. */
enum { KEY_BYTES = 8 + 4 + 1 };
static const uint8_t kind_bytes[PS_GGUF_KINDS] = {
    [PS_GGUF_U8] = 1,     [PS_GGUF_I8] = 1,  [PS_GGUF_U16] = 2, [PS_GGUF_I16] = 2,
    [PS_GGUF_U32] = 4,    [PS_GGUF_I32] = 4, [PS_GGUF_F32] = 4, [PS_GGUF_BOOL] = 1,
    [PS_GGUF_STRING] = 8, [PS_GGUF_U64] = 8, [PS_GGUF_I64] = 8, [PS_GGUF_F64] = 8,
};

ps_status ps_gguf_truncated(parser *p, const char *part, uint64_t needed, uint64_t present)
{
    return ps_fail(p->err, PS_BAD_INPUT,
                   "%s: the file is truncated: its %s at least %" PRIu64
                   " bytes, but it has %" PRIu64 "; resume the download, or download it again",
                   p->name, part, needed, present);
}

/* Comes before each allocation, so that a short file cannot ask for much memory. */
ps_status ps_gguf_expect(parser *p, uint64_t bytes)
{
    if (bytes > p->file_bytes - p->position)
        return ps_gguf_truncated(p, "header needs", p->position + bytes, p->file_bytes);
    return PS_OK;
}

ps_status ps_gguf_read_bytes(parser *p, void *out, size_t bytes)
{
    PS_TRY(ps_gguf_expect(p, bytes));
    const size_t got = fread_unlocked(out, 1, bytes, p->stream);
    if (got < bytes && ferror(p->stream))
        return ps_fail(p->err, PS_IO, "%s: reading failed (%s); check the disk that it is on",
                       p->name, strerror(errno));
    if (got < bytes)
        return ps_gguf_truncated(p, "header needs", p->position + bytes, p->position + got);
    p->position += bytes;
    return PS_OK;
}

static ps_status read_count(parser *p, uint64_t *count, int limit, const char *what)
{
    PS_TRY(ps_gguf_read_bytes(p, count, sizeof *count));
    if (*count > (uint64_t)limit)
        return damaged(p, "at byte %" PRIu64 " it claims %" PRIu64 " %s, over the limit of %d",
                       p->position - sizeof *count, *count, what, limit);
    return PS_OK;
}

static ps_status read_string(parser *p, ps_gguf_string *out, int limit, const char *what)
{
    uint64_t length;
    void *memory;
    PS_TRY(read_count(p, &length, limit, what));
    PS_TRY(ps_gguf_expect(p, length));
    PS_TRY(ps_gguf_header_alloc(p->header, &memory, length + 1, 1, p->err));
    ((char *)memory)[length] = '\0';
    *out = (ps_gguf_string){memory, length};
    return ps_gguf_read_bytes(p, memory, length);
}

/* Names are compared as C strings and shown in messages, so they must be plain text. */
ps_status ps_gguf_read_name(parser *p, const char **out)
{
    const uint64_t start = p->position;
    ps_gguf_string name;
    PS_TRY(read_string(p, &name, PS_GGUF_MAX_NAME_BYTES, "bytes in a name"));
    bool plain = name.length > 0;
    for (size_t i = 0; i < name.length; i++)
        plain &= (uint8_t)name.bytes[i] >= ' ';
    if (!plain)
        return damaged(p, "the name at byte %" PRIu64 " is empty or not text", start);
    *out = name.bytes;
    return PS_OK;
}

static ps_status read_elements(parser *p, ps_gguf_value *value)
{
    const size_t stored = kind_bytes[value->kind];
    const size_t held = value->kind == PS_GGUF_STRING ? sizeof(ps_gguf_string) : stored;
    void *memory;
    PS_TRY(ps_gguf_expect(p, value->count * stored));
    PS_TRY(ps_gguf_header_alloc(p->header, &memory, value->count * held, stored, p->err));
    value->elements = memory;

    if (value->kind == PS_GGUF_STRING) {
        ps_gguf_string *strings = memory;
        for (size_t i = 0; i < value->count; i++)
            PS_TRY(read_string(p, &strings[i], PS_GGUF_MAX_STRING_BYTES, "bytes in a string"));
        return PS_OK;
    }
    PS_TRY(ps_gguf_read_bytes(p, memory, value->count * stored));
    if (value->kind == PS_GGUF_BOOL)
        for (uint8_t *flag = memory; flag < (uint8_t *)memory + value->count; flag++)
            *flag = *flag != 0;
    return PS_OK;
}

/* All but the elements. */
static ps_status read_key(parser *p, ps_gguf_value *value)
{
    uint32_t kind;
    uint64_t count = 1;
    PS_TRY(ps_gguf_read_name(p, &value->key));
    PS_TRY(ps_gguf_read_bytes(p, &kind, sizeof kind));
    value->is_array = kind == PS_GGUF_ARRAY;
    if (value->is_array) {
        PS_TRY(ps_gguf_read_bytes(p, &kind, sizeof kind));
        PS_TRY(read_count(p, &count, PS_GGUF_MAX_ELEMENTS, "elements in an array"));
    }
    if (kind == PS_GGUF_ARRAY)
        return ps_fail(p->err, PS_UNSUPPORTED,
                       "%s: key %s is an array of arrays; convert the model again without it",
                       p->name, value->key);
    if (kind >= PS_GGUF_KINDS)
        return damaged(p, "key %s has the unknown value type %u", value->key, kind);
    value->kind = kind;
    value->count = count;
    return PS_OK;
}

/* Adds to *n_keys_read, by more than one if it takes the shortcut. */
static ps_status read_value(parser *p, ps_gguf_value *value, size_t *n_keys_read)
{
    const uint64_t key_start = p->position;
    PS_TRY(read_key(p, value));
    const bool is_vocabulary = strcmp(value->key, "tokenizer.ggml.tokens") == 0;
    const ps_gguf_shortcut *known = p->shortcut;
    if (is_vocabulary && known && known->n_keys && known->n_tokens == value->count) {
        PS_TRY(ps_gguf_expect(p, known->bytes));
        if (fseeko(p->stream, (off_t)known->bytes, SEEK_CUR) != 0)
            return ps_fail(p->err, PS_IO, "%s: seeking failed (%s)", p->name, strerror(errno));
        p->position += known->bytes;
        *n_keys_read += known->n_keys;
        *value = (ps_gguf_value){.key = value->key, .kind = value->kind, .is_array = true};
        return ps_gguf_header_charge(p->header, known->memory_bytes, p->err);
    }

    const uint64_t start = p->position;
    const size_t memory_before = p->header->gguf.memory_bytes;
    PS_TRY(read_elements(p, value));
    ++*n_keys_read;
    if (is_vocabulary) {
        p->found.n_tokens = value->count;
        p->found_start = start;
    } else if (!p->found.n_keys || !value->is_array ||
               key_start != p->found_start + p->found.bytes) {
        return PS_OK;
    }
    p->found.n_keys++;
    p->found.bytes = p->position - p->found_start;
    p->found.memory_bytes += p->header->gguf.memory_bytes - memory_before;
    return PS_OK;
}

static ps_status read_metadata(parser *p, size_t n_keys)
{
    ps_gguf_header *header = p->header;
    void *memory;
    PS_TRY(ps_gguf_expect(p, n_keys * KEY_BYTES));
    PS_TRY(ps_gguf_header_alloc(header, &memory, n_keys * sizeof(ps_gguf_value), 8, p->err));
    header->values = memory;
    for (size_t n_read = 0; n_read < n_keys; header->n_values++)
        PS_TRY(read_value(p, &header->values[header->n_values], &n_read));
    PS_TRY(ps_gguf_header_index_values(header, p->err));

    uint32_t alignment = 32;
    PS_TRY(ps_gguf_get_u32(&header->gguf, "general.alignment", &alignment, p->err));
    if (alignment == 0 || (alignment & (alignment - 1)) || alignment > PS_GGUF_MAX_ALIGNMENT)
        return damaged(p, "general.alignment is %u, not a power of two up to %d", alignment,
                       PS_GGUF_MAX_ALIGNMENT);
    header->alignment = alignment;
    return PS_OK;
}

static ps_status read_magic(parser *p)
{
    char start[256];
    const size_t length = PS_MIN(p->file_bytes, 4);
    PS_TRY(ps_gguf_read_bytes(p, start, length));
    if (length > 0 && memcmp(start, "GGUF", length) == 0)
        return ps_gguf_expect(p, 24 - length);
    const size_t more = fread(start + length, 1, sizeof start - length, p->stream);
    return ps_gguf_refuse_foreign(p->name, start, length + more, p->err);
}

static ps_status read_version(parser *p)
{
    uint32_t version;
    PS_TRY(ps_gguf_read_bytes(p, &version, sizeof version));
    if (version == 2 || version == 3)
        return PS_OK;
    if (version == 0)
        return damaged(p, "its GGUF version is %u", version);
    if (version == 1)
        return ps_fail(p->err, PS_UNSUPPORTED,
                       "%s: it is GGUF version 1, which was withdrawn in 2023; download a newer "
                       "GGUF of the model",
                       p->name);
    if ((version & 0xFFFF) == 0)
        return ps_fail(p->err, PS_UNSUPPORTED,
                       "%s: it is a big-endian GGUF file; download the usual, little-endian one",
                       p->name);
    return ps_fail(p->err, PS_UNSUPPORTED,
                   "%s: it is GGUF version %u, and penstock reads versions 2 and 3; update "
                   "penstock, or download an older GGUF of the model",
                   p->name, version);
}

static ps_status read_header(parser *p)
{
    uint64_t n_tensors, n_keys;
    PS_TRY(read_magic(p));
    PS_TRY(read_version(p));
    PS_TRY(read_count(p, &n_tensors, PS_GGUF_MAX_TENSORS, "tensors"));
    PS_TRY(read_count(p, &n_keys, PS_GGUF_MAX_KEYS, "keys"));
    PS_TRY(read_metadata(p, n_keys));
    return ps_gguf_read_tensors(p, n_tensors);
}

ps_status ps_gguf_skim(ps_gguf **out, FILE *stream, uint64_t file_bytes, const char *name,
                       ps_gguf_shortcut *shortcut, ps_error *err)
{
    *out = NULL;
    parser p = {
        .name = name, .stream = stream, .file_bytes = file_bytes, .err = err, .shortcut = shortcut};
    PS_TRY(ps_gguf_header_create(&p.header, name, file_bytes, err));
    const ps_status status = read_header(&p);
    if (status == PS_OK && shortcut && p.found.n_keys)
        *shortcut = p.found;
    if (status == PS_OK)
        *out = &p.header->gguf;
    else
        ps_gguf_close(&p.header->gguf);
    return status;
}

ps_status ps_gguf_parse(ps_gguf **out, FILE *stream, uint64_t file_bytes, const char *name,
                        ps_error *err)
{
    return ps_gguf_skim(out, stream, file_bytes, name, NULL, err);
}
