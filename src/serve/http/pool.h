/* The RAM that the plan sets aside for requests. Each request holds a share of it, from its body's
 * first byte to its response's last. Any thread may use it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* Starts as PS_POOL_OF(bytes). */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t limit, taken;
    size_t arriving;    /* of what is taken, by bodies that have not been parsed */
    size_t expected;    /* what responses may yet add */
    size_t given_back;  /* since the system last got the free memory */
    unsigned n_working; /* shares that will soon shrink, and are not waiting themselves */
} ps_pool;

#define PS_POOL_OF(bytes)                                                                          \
    ((ps_pool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .limit = (bytes)})

typedef enum {
    PS_SHARE_KEPT,     /* by a request that runs, waits or is being sent */
    PS_SHARE_ARRIVING, /* all such together get half of the pool, so that they can be parsed */
    PS_SHARE_WORKING,  /* on parsing, rendering or tokenizing; it waits for others that are */
} ps_share_use;

/* Starts zeroed but for its pool. One thread uses it at a time. */
typedef struct {
    ps_pool *pool;
    size_t bytes;
    ps_share_use use;
    size_t expected;
} ps_share;

/* False if there is no room; it is then as it was. To shrink to PS_SHARE_KEPT always succeeds, and
 * should follow the freeing. */
bool ps_share_resize(ps_share *share, size_t bytes, ps_share_use use);

/* Says how much a kept share may yet grow; 0 before it is given up. Shares of the other uses leave
 * room for that, up to a quarter of the pool, so that new requests are refused before running ones
 * fail. */
void ps_share_expect(ps_share *share, size_t bytes);

size_t ps_pool_taken(ps_pool *pool);
