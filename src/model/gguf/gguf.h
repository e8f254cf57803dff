/* Reads the header of a GGUF model, whole or split. It never reads a weight. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "base/held.h"
#include "base/quant.h"

/* A header beyond any of these is refused. */
enum {
    PS_GGUF_MAX_KEYS = 1 << 16,
    PS_GGUF_MAX_TENSORS = 1 << 18, /* in all shards together */
    PS_GGUF_MAX_SHARDS = 65535,
    PS_GGUF_MAX_NAME_BYTES = 1 << 10, /* of a key or a tensor */
    PS_GGUF_MAX_STRING_BYTES = 64 << 20,
    PS_GGUF_MAX_ELEMENTS = 1 << 22,
    PS_GGUF_MAX_ALIGNMENT = 1 << 30,
    PS_GGUF_MAX_MEMORY_BYTES = 256 << 20,
};

typedef enum {
    PS_GGUF_U8,
    PS_GGUF_I8,
    PS_GGUF_U16,
    PS_GGUF_I16,
    PS_GGUF_U32,
    PS_GGUF_I32,
    PS_GGUF_F32,
    PS_GGUF_BOOL,
    PS_GGUF_STRING,
    PS_GGUF_ARRAY,
    PS_GGUF_U64,
    PS_GGUF_I64,
    PS_GGUF_F64,
    PS_GGUF_KINDS,
} ps_gguf_kind;

typedef struct {
    const char *bytes; /* also ends in a NUL, though it may hold others */
    size_t length;
} ps_gguf_string;

/* A scalar is held as an array of one. */
typedef struct {
    const char *key;
    ps_gguf_kind kind; /* of the elements */
    bool is_array;
    size_t count;
    const void *elements; /* aligned, and of the kind's C type; ps_gguf_string for strings */
} ps_gguf_value;

typedef struct {
    const char *name;
    ps_type type; /* in the type table, though perhaps without a decoder */
    uint32_t rank;
    uint64_t dims[4]; /* row length first; 1 beyond the rank */
    uint32_t shard;
    uint64_t offset; /* from the start of the shard's file; the whole extent lies within it */
    uint64_t bytes;
} ps_gguf_tensor;

typedef struct {
    const char *path;
    uint64_t bytes;
} ps_gguf_shard;

/* Owns everything that it points to. */
typedef struct {
    const char *path; /* of the first shard, which has the metadata */
    const ps_gguf_shard *shards;
    size_t n_shards;
    const ps_gguf_tensor *tensors; /* of all shards, by shard and then by offset */
    size_t n_tensors;
    size_t memory_bytes; /* the RAM that this header takes */
    ps_held *held; /* the shards' open files, in their order; NULL unless ps_gguf_open made it */
} ps_gguf;

/* `path` may name any shard. */
ps_status ps_gguf_open(ps_gguf **out, const char *path, ps_error *err);
/* One file's header alone, even if it is a shard's. `stream` stands at the start of a file of
 * `file_bytes`, but need hold only the header. `name` stands for its path. */
ps_status ps_gguf_parse(ps_gguf **out, FILE *stream, uint64_t file_bytes, const char *name,
                        ps_error *err);
void ps_gguf_close(ps_gguf *gguf);

/* The extent of a vocabulary and of the arrays straight after it: megabytes that the quants of one
 * model have in common. Starts zeroed. */
typedef struct {
    size_t n_tokens, n_keys;
    uint64_t bytes;
    size_t memory_bytes;
} ps_gguf_shortcut;

/* As ps_gguf_parse, but seeks past a vocabulary of the shortcut's count, and leaves it out. Any
 * other is read, and becomes the shortcut. A wrong shortcut makes the file look damaged. */
ps_status ps_gguf_skim(ps_gguf **out, FILE *stream, uint64_t file_bytes, const char *name,
                       ps_gguf_shortcut *shortcut, ps_error *err);

/* Parses one file that is not on this machine. */
typedef struct {
    ps_status (*read)(void *context, ps_gguf **out, const char *path, ps_error *err);
    void *context;
} ps_gguf_reader;

/* As ps_gguf_open, which has a NULL reader. */
ps_status ps_gguf_open_with(ps_gguf **out, const char *path, const ps_gguf_reader *reader,
                            ps_error *err);

/* NULL if absent. */
const ps_gguf_tensor *ps_gguf_find_tensor(const ps_gguf *gguf, const char *name);
const ps_gguf_value *ps_gguf_find(const ps_gguf *gguf, const char *key);

/* Each leaves *out alone if the key is absent, so set the default first, and fails if the value
 * has the wrong kind or range. Any integer kind serves for an integer, and any number for a float.
 * An array whose elements are all equal, as per-layer values are, serves for an integer too. */
ps_status ps_gguf_get_u32(const ps_gguf *gguf, const char *key, uint32_t *out, ps_error *err);
ps_status ps_gguf_get_float(const ps_gguf *gguf, const char *key, float *out, ps_error *err);
ps_status ps_gguf_get_bool(const ps_gguf *gguf, const char *key, bool *out, ps_error *err);
ps_status ps_gguf_get_string(const ps_gguf *gguf, const char *key, const char **out, ps_error *err);
ps_status ps_gguf_get_array(const ps_gguf *gguf, const char *key, ps_gguf_kind kind,
                            const ps_gguf_value **out, ps_error *err);

/* Element i of a value that is not of strings. Exact for integers up to 2^53. */
double ps_gguf_number(const ps_gguf_value *value, size_t i);
