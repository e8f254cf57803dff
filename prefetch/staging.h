/* Copies between pinned buffers and other RAM. One core moves about 10 GB/s, which is less than the
 * link does, so a few threads share a large copy. One thread uses it at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. Its threads start at the first large copy; if they cannot, the caller does all. */
typedef struct {
    struct ps_pool *pool;
    bool has_tried;
} ps_staging;

void ps_staging_copy(ps_staging *staging, void *to, const void *from, size_t bytes);
void ps_staging_close(ps_staging *staging);
