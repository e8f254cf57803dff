/* Parses one file's header, trusting none of its numbers. All are little-endian:
 *
 *     "GGUF"  u32 version  u64 n_tensors  u64 n_keys
 *     n_keys    x  string key   u32 kind  value           string: u64 length, bytes
 *     n_tensors x  string name  u32 rank  u64 dims[rank]  array: u32 kind, u64 count, elements
 *                  u32 type     u64 offset within the data
 *     padding to general.alignment, then the data */
#include "model/gguf_header.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are used as they are stored");

/* The least that each takes in a file. */
enum { KEY_BYTES = 8 + 4 + 1, TENSOR_BYTES = 8 + 4 + 4 + 8 };
static const uint8_t kind_bytes[PS_GGUF_KINDS] = {
    [PS_GGUF_U8] = 1,     [PS_GGUF_I8] = 1,  [PS_GGUF_U16] = 2, [PS_GGUF_I16] = 2,
    [PS_GGUF_U32] = 4,    [PS_GGUF_I32] = 4, [PS_GGUF_F32] = 4, [PS_GGUF_BOOL] = 1,
    [PS_GGUF_STRING] = 8, [PS_GGUF_U64] = 8, [PS_GGUF_I64] = 8, [PS_GGUF_F64] = 8,
};

/* An exbibyte. Sums of a few sizes below it cannot overflow. */
#define MAX_EXTENT ((uint64_t)1 << 60)

typedef struct {
    ps_gguf_header *header;
    const char *name;
    FILE *stream;
    uint64_t position, file_bytes;
    ps_error *err;
} parser;

#define damaged(p, format, ...)                                                                    \
    ps_fail((p)->err, PS_BAD_INPUT, "%s: " format "; " PS_GGUF_DAMAGED, (p)->name, __VA_ARGS__)

static ps_status truncated(parser *p, const char *part, uint64_t needed, uint64_t present)
{
    return ps_fail(p->err, PS_BAD_INPUT,
                   "%s: the file is truncated: its %s at least %" PRIu64
                   " bytes, but it has %" PRIu64 "; resume the download, or download it again",
                   p->name, part, needed, present);
}

/* Comes before each allocation, so that a short file cannot ask for much memory. */
static ps_status expect(parser *p, uint64_t bytes)
{
    if (bytes > p->file_bytes - p->position)
        return truncated(p, "header needs", p->position + bytes, p->file_bytes);
    return PS_OK;
}

static ps_status read_bytes(parser *p, void *out, size_t bytes)
{
    PS_TRY(expect(p, bytes));
    const size_t got = fread_unlocked(out, 1, bytes, p->stream);
    if (got < bytes && ferror(p->stream))
        return ps_fail(p->err, PS_IO, "%s: reading failed (%s); check the disk that it is on",
                       p->name, strerror(errno));
    if (got < bytes)
        return truncated(p, "header needs", p->position + bytes, p->position + got);
    p->position += bytes;
    return PS_OK;
}

static ps_status read_count(parser *p, uint64_t *count, int limit, const char *what)
{
    PS_TRY(read_bytes(p, count, sizeof *count));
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
    PS_TRY(expect(p, length));
    PS_TRY(ps_gguf_header_alloc(p->header, &memory, length + 1, 1, p->err));
    ((char *)memory)[length] = '\0';
    *out = (ps_gguf_string){memory, length};
    return read_bytes(p, memory, length);
}

/* Names are compared as C strings and shown in messages, so they must be plain text. */
static ps_status read_name(parser *p, const char **out)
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
    PS_TRY(expect(p, value->count * stored));
    PS_TRY(ps_gguf_header_alloc(p->header, &memory, value->count * held, stored, p->err));
    value->elements = memory;

    if (value->kind == PS_GGUF_STRING) {
        ps_gguf_string *strings = memory;
        for (size_t i = 0; i < value->count; i++)
            PS_TRY(read_string(p, &strings[i], PS_GGUF_MAX_STRING_BYTES, "bytes in a string"));
        return PS_OK;
    }
    PS_TRY(read_bytes(p, memory, value->count * stored));
    if (value->kind == PS_GGUF_BOOL)
        for (uint8_t *flag = memory; flag < (uint8_t *)memory + value->count; flag++)
            *flag = *flag != 0;
    return PS_OK;
}

static ps_status read_value(parser *p, ps_gguf_value *value)
{
    uint32_t kind;
    uint64_t count = 1;
    PS_TRY(read_name(p, &value->key));
    PS_TRY(read_bytes(p, &kind, sizeof kind));
    value->is_array = kind == PS_GGUF_ARRAY;
    if (value->is_array) {
        PS_TRY(read_bytes(p, &kind, sizeof kind));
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
    return read_elements(p, value);
}

static ps_status read_metadata(parser *p, size_t n_keys)
{
    ps_gguf_header *header = p->header;
    void *memory;
    PS_TRY(expect(p, n_keys * KEY_BYTES));
    PS_TRY(ps_gguf_header_alloc(header, &memory, n_keys * sizeof(ps_gguf_value), 8, p->err));
    header->values = memory;
    header->n_values = n_keys;
    for (size_t i = 0; i < n_keys; i++)
        PS_TRY(read_value(p, &header->values[i]));
    PS_TRY(ps_gguf_header_index_values(header, p->err));

    uint32_t alignment = 32;
    PS_TRY(ps_gguf_get_u32(&header->gguf, "general.alignment", &alignment, p->err));
    if (alignment == 0 || (alignment & (alignment - 1)) || alignment > PS_GGUF_MAX_ALIGNMENT)
        return damaged(p, "general.alignment is %u, not a power of two up to %d", alignment,
                       PS_GGUF_MAX_ALIGNMENT);
    header->alignment = alignment;
    return PS_OK;
}

static ps_status measure_tensor(parser *p, ps_gguf_tensor *tensor, const ps_quant *quant)
{
    if (tensor->dims[0] % quant->block_values)
        return damaged(p, "tensor %s has rows of %" PRIu64 " values, not whole %s blocks of %u",
                       tensor->name, tensor->dims[0], quant->name, quant->block_values);
    /* An empty dimension must not hide an absurd one. */
    uint64_t n_values = 1;
    bool is_empty = false;
    for (size_t i = 0; i < PS_COUNT(tensor->dims); i++) {
        is_empty |= tensor->dims[i] == 0;
        if (__builtin_mul_overflow(n_values, PS_MAX(tensor->dims[i], 1), &n_values) ||
            n_values > MAX_EXTENT / sizeof(double))
            return damaged(p, "tensor %s has impossibly large dimensions", tensor->name);
    }
    tensor->bytes = is_empty ? 0 : n_values / quant->block_values * quant->block_bytes;
    return PS_OK;
}

static ps_status read_tensor(parser *p, ps_gguf_tensor *tensor)
{
    uint32_t type;
    *tensor = (ps_gguf_tensor){.dims = {1, 1, 1, 1}};
    PS_TRY(read_name(p, &tensor->name));
    PS_TRY(read_bytes(p, &tensor->rank, sizeof tensor->rank));
    if (tensor->rank > PS_COUNT(tensor->dims))
        return damaged(p, "tensor %s has %u dimensions, over the limit of %zu", tensor->name,
                       tensor->rank, PS_COUNT(tensor->dims));
    PS_TRY(read_bytes(p, tensor->dims, tensor->rank * sizeof tensor->dims[0]));
    PS_TRY(read_bytes(p, &type, sizeof type));
    PS_TRY(read_bytes(p, &tensor->offset, sizeof tensor->offset));

    const ps_quant *quant = ps_quant_find(type);
    if (!quant)
        return ps_fail(p->err, PS_UNSUPPORTED,
                       "%s: tensor %s has the unknown type id %u, which is withdrawn, new or "
                       "particular to another runtime; use a quantisation such as Q4_K_M or Q8_0",
                       p->name, tensor->name, type);
    tensor->type = type;
    if (tensor->offset > MAX_EXTENT)
        return damaged(p, "tensor %s has the impossible offset %" PRIu64, tensor->name,
                       tensor->offset);
    if (tensor->offset % p->header->alignment)
        return damaged(p, "tensor %s has offset %" PRIu64 ", off the alignment of %" PRIu64,
                       tensor->name, tensor->offset, p->header->alignment);
    return measure_tensor(p, tensor, quant);
}

/* An empty tensor shares its offset with the next, and must sort before it. */
static int compare_extents(const void *left, const void *right)
{
    const ps_gguf_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Puts the tensors in the order of their data, with offsets from the start of the file. */
static ps_status place_tensors(parser *p, ps_gguf_tensor *tensors, size_t n_tensors)
{
    const uint64_t data_start = ps_round_up(p->position, p->header->alignment);
    uint64_t end = p->position;
    qsort(tensors, n_tensors, sizeof *tensors, compare_extents);
    for (size_t i = 0; i < n_tensors; i++) {
        tensors[i].offset += data_start;
        if (i > 0 && tensors[i].offset < end)
            return damaged(p, "tensors %s and %s overlap", tensors[i - 1].name, tensors[i].name);
        end = tensors[i].offset + tensors[i].bytes;
    }
    if (end > p->file_bytes)
        return truncated(p, "tensors need", end, p->file_bytes);
    p->header->end = end;
    return PS_OK;
}

static ps_status read_magic(parser *p)
{
    char start[256];
    const size_t length = PS_MIN(p->file_bytes, 4);
    PS_TRY(read_bytes(p, start, length));
    if (length > 0 && memcmp(start, "GGUF", length) == 0)
        return expect(p, 24 - length);
    const size_t more = fread(start + length, 1, sizeof start - length, p->stream);
    return ps_gguf_refuse_foreign(p->name, start, length + more, p->err);
}

static ps_status read_version(parser *p)
{
    uint32_t version;
    PS_TRY(read_bytes(p, &version, sizeof version));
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
    ps_gguf_tensor *tensors;
    PS_TRY(read_magic(p));
    PS_TRY(read_version(p));
    PS_TRY(read_count(p, &n_tensors, PS_GGUF_MAX_TENSORS, "tensors"));
    PS_TRY(read_count(p, &n_keys, PS_GGUF_MAX_KEYS, "keys"));
    PS_TRY(read_metadata(p, n_keys));

    PS_TRY(expect(p, n_tensors * TENSOR_BYTES));
    PS_TRY(ps_gguf_header_grow(p->header, &tensors, n_tensors, p->err));
    for (size_t i = 0; i < n_tensors; i++)
        PS_TRY(read_tensor(p, &tensors[i]));
    PS_TRY(place_tensors(p, tensors, n_tensors));
    return ps_gguf_header_index_tensors(p->header, p->err);
}

ps_status ps_gguf_parse(ps_gguf **out, FILE *stream, uint64_t file_bytes, const char *name,
                        ps_error *err)
{
    *out = NULL;
    parser p = {.name = name, .stream = stream, .file_bytes = file_bytes, .err = err};
    PS_TRY(ps_gguf_header_create(&p.header, name, file_bytes, err));
    const ps_status status = read_header(&p);
    if (status == PS_OK)
        *out = &p.header->gguf;
    else
        ps_gguf_close(&p.header->gguf);
    return status;
}
