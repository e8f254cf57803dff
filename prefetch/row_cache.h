/* Reads scattered rows of a table that stays in its file. A request's reads go out together, and
 * proceed while the caller does other work. The rows that are asked for most are kept in RAM. */
#pragma once

#include "prefetch/files.h"

typedef struct {
    ps_file *file; /* borrowed */
    uint64_t offset, n_rows;
    size_t row_bytes;
    size_t most_rows;   /* in one request */
    size_t cached_rows; /* that it may keep; 0 for none */
} ps_row_cache_config;

typedef struct {
    uint64_t n_asked, n_read; /* rows */
    uint64_t disk_bytes;
    double wait_seconds;
} ps_row_traffic;

typedef struct ps_row_cache ps_row_cache;

/* All the RAM that such a cache takes. It needs no file, and no offset. */
size_t ps_row_cache_bytes(const ps_row_cache_config *config);

ps_status ps_row_cache_create(ps_row_cache **out, const ps_row_cache_config *config, ps_error *err);
/* Even while a request is under way. */
void ps_row_cache_destroy(ps_row_cache *cache);

/* Returns at once. The numbers may repeat, and are borrowed until the wait, which must come before
 * the next request. */
ps_status ps_row_cache_request(ps_row_cache *cache, const uint32_t *numbers, size_t n_numbers,
                               ps_error *err);
/* `rows` is [n_numbers][row_bytes], and lasts until the next request. Adds to `traffic`. */
ps_status ps_row_cache_wait(ps_row_cache *cache, const uint8_t **rows, ps_row_traffic *traffic,
                            ps_error *err);
