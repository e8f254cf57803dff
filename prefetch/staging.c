#include "prefetch/staging.h"

#include <sched.h>
#include <string.h>

#include "base/size.h"
#include "kernels/cpu/pool.h"

enum {
    MOST_THREADS = 4,
    PIECE_BYTES = 128 << 10,
    LEAST_SHARED_BYTES = 1 << 20, /* a smaller copy is over before another thread has woken */
};

typedef struct {
    uint8_t *to;
    const uint8_t *from;
    size_t bytes;
} copy_job;

static void copy_pieces(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const copy_job *copy = job;
    const size_t at = (size_t)first * PIECE_BYTES;
    memcpy(copy->to + at, copy->from + at, PS_MIN((size_t)end * PIECE_BYTES, copy->bytes) - at);
}

static void start_threads(ps_staging *staging)
{
    cpu_set_t allowed;
    ps_error ignored;
    staging->has_tried = true;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        (void)ps_pool_create(&staging->pool, PS_MIN(CPU_COUNT(&allowed), MOST_THREADS), &ignored);
}

void ps_staging_copy(ps_staging *staging, void *to, const void *from, size_t bytes)
{
    const bool is_large = bytes >= LEAST_SHARED_BYTES;
    if (is_large && !staging->has_tried)
        start_threads(staging);
    if (is_large && staging->pool)
        ps_pool_run(staging->pool, copy_pieces, &(copy_job){to, from, bytes},
                    (uint32_t)ps_div_up(bytes, PIECE_BYTES), 1);
    else
        memcpy(to, from, bytes);
}

void ps_staging_close(ps_staging *staging)
{
    ps_pool_destroy(staging->pool);
}
