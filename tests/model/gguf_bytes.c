#include "gguf_bytes.h"

#include "tests/support/unit.h"

void put_bytes(gguf_bytes *b, const void *bytes, size_t length)
{
    require(length <= sizeof b->bytes - b->length, "the test's file is too large");
    memcpy(b->bytes + b->length, bytes, length);
    b->length += length;
}

void put_number(gguf_bytes *b, uint64_t number, size_t width)
{
    put_bytes(b, &number, width);
}

void put_string(gguf_bytes *b, const char *text)
{
    put_number(b, strlen(text), 8);
    put_bytes(b, text, strlen(text));
}

void put_start(gguf_bytes *b)
{
    b->length = 0;
    put_bytes(b, "GGUF\3\0\0\0", 8);
    put_number(b, 0, 8);
    put_number(b, 0, 8);
}

void put_key(gguf_bytes *b, const char *key, uint32_t kind)
{
    b->bytes[16]++;
    put_string(b, key);
    put_number(b, kind, 4);
}

void put_u32_key(gguf_bytes *b, const char *key, uint32_t value)
{
    put_key(b, key, 4);
    put_number(b, value, 4);
}

void put_bool_key(gguf_bytes *b, const char *key, bool value)
{
    put_key(b, key, 7);
    put_number(b, value, 1);
}

void put_string_key(gguf_bytes *b, const char *key, const char *value)
{
    put_key(b, key, 8);
    put_string(b, value);
}

void put_array_key(gguf_bytes *b, const char *key, uint32_t kind, uint64_t count)
{
    put_key(b, key, 9);
    put_number(b, kind, 4);
    put_number(b, count, 8);
}

void put_tensor(gguf_bytes *b, const char *name, uint32_t type, uint64_t row_length,
                uint64_t n_rows, uint64_t offset)
{
    b->bytes[8]++;
    put_string(b, name);
    put_number(b, 2, 4);
    put_number(b, row_length, 8);
    put_number(b, n_rows, 8);
    put_number(b, type, 4);
    put_number(b, offset, 8);
}

void put_stack(gguf_bytes *b, const char *name, uint32_t type, const uint64_t dims[3],
               uint64_t offset)
{
    b->bytes[8]++;
    put_string(b, name);
    put_number(b, 3, 4);
    for (size_t i = 0; i < 3; i++)
        put_number(b, dims[i], 8);
    put_number(b, type, 4);
    put_number(b, offset, 8);
}

size_t put_data(gguf_bytes *b, size_t length)
{
    while (b->length % 32)
        put_number(b, 0, 1);
    for (size_t i = 0; i < length; i++)
        put_number(b, i, 1);
    return b->length - length;
}

ps_status parse_bytes(ps_gguf **out, const gguf_bytes *b, ps_error *err)
{
    FILE *stream = fmemopen((void *)b->bytes, b->length, "rb");
    require(stream, "fmemopen");
    const ps_status status = ps_gguf_parse(out, stream, b->length, "test.gguf", err);
    fclose(stream);
    return status;
}
