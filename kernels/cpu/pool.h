/* Threads that share out a range of items. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

typedef struct ps_pool ps_pool;

/* Does items [first, end). Calls for one job that overlap differ in `thread`, which is below the
 * pool's thread count. */
typedef void ps_pool_fn(const void *job, uint32_t first, uint32_t end, uint32_t thread);

/* n_threads counts the caller of ps_pool_run. */
ps_status ps_pool_create(ps_pool **out, uint32_t n_threads, ps_error *err);
void ps_pool_destroy(ps_pool *pool);

/* Gives the n_threads - 1 threads that it started. */
void ps_pool_list_workers(const ps_pool *pool, pthread_t *workers);

/* Returns once every item is done. `grain` (1 or more) is the fewest items that are worth handing
 * to another thread. Callers on several threads take turns. */
void ps_pool_run(ps_pool *pool, ps_pool_fn *fn, const void *job, uint32_t n_items, uint32_t grain);
