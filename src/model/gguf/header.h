/* What lies behind a ps_gguf. Only for this folder, and for writing a header. */
#pragma once

#include "model/gguf/gguf.h"

#define PS_GGUF_DAMAGED "the file is damaged: download it again"

typedef struct ps_gguf_chunk ps_gguf_chunk;

typedef struct {
    ps_gguf gguf;
    ps_gguf_chunk *chunks; /* hold all that does not grow */
    ps_gguf_value *values; /* sorted by key */
    size_t n_values;
    ps_gguf_tensor *tensors;        /* in the files' order */
    const ps_gguf_tensor **by_name; /* [n_tensors] */
    uint64_t alignment;
    uint64_t end; /* of the first file's last tensor, or of its header if it has none */
} ps_gguf_header;

/* A header with no keys and no tensors, of one shard. */
ps_status ps_gguf_header_create(ps_gguf_header **out, const char *path, uint64_t file_bytes,
                                ps_error *err);

/* Counts memory towards the header's limit. */
ps_status ps_gguf_header_charge(ps_gguf_header *header, size_t bytes, ps_error *err);
/* Memory that lasts as long as the header, and counts towards its limit. */
ps_status ps_gguf_header_alloc(ps_gguf_header *header, void **out, size_t bytes, size_t alignment,
                               ps_error *err);
ps_status ps_gguf_header_copy(ps_gguf_header *header, const char **out, const char *text,
                              ps_error *err);

/* Appends n tensors, at *added, for the caller to fill. */
ps_status ps_gguf_header_grow(ps_gguf_header *header, ps_gguf_tensor **added, uint64_t n,
                              ps_error *err);

/* Each makes its lookups work, and refuses a name that occurs twice. */
ps_status ps_gguf_header_index_values(ps_gguf_header *header, ps_error *err);
ps_status ps_gguf_header_index_tensors(ps_gguf_header *header, ps_error *err);

/* Says what a file is instead, from its first bytes, when they are not GGUF's. Always fails. */
ps_status ps_gguf_refuse_foreign(const char *name, const char *start, size_t length, ps_error *err);
