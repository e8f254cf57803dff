/* Builds GGUF files byte by byte, wrong ones too, without the product's writer. */
#pragma once

#include "model/gguf/gguf.h"

typedef struct {
    uint8_t bytes[1 << 15];
    size_t length;
} gguf_bytes;

void put_bytes(gguf_bytes *b, const void *bytes, size_t length);
void put_number(gguf_bytes *b, uint64_t number, size_t width);
void put_string(gguf_bytes *b, const char *text);

/* Starts a version 3 file. Each key and tensor that follows adds itself to the counts. */
void put_start(gguf_bytes *b);
void put_key(gguf_bytes *b, const char *key, uint32_t kind);
void put_u32_key(gguf_bytes *b, const char *key, uint32_t value);
void put_bool_key(gguf_bytes *b, const char *key, bool value);
void put_string_key(gguf_bytes *b, const char *key, const char *value);
void put_array_key(gguf_bytes *b, const char *key, uint32_t kind, uint64_t count);
void put_tensor(gguf_bytes *b, const char *name, uint32_t type, uint64_t row_length,
                uint64_t n_rows, uint64_t offset);
void put_stack(gguf_bytes *b, const char *name, uint32_t type, const uint64_t dims[3],
               uint64_t offset);
/* Pads to 32 bytes first. Returns where the data start. */
size_t put_data(gguf_bytes *b, size_t length);

ps_status parse_bytes(ps_gguf **out, const gguf_bytes *b, ps_error *err);
