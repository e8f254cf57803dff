#include "serve/http/pool.h"

#include <malloc.h>

#include "base/size.h"

/* malloc keeps what is freed in the middle of its heap, until it is told to give it back. */
enum { TRIM_BYTES = 4 << 20 };

/* Adds the share to the pool's totals, or with a sign of -1 takes it out. */
static void count(ps_pool *pool, const ps_share *share, int sign)
{
    pool->taken += sign * share->bytes;
    pool->arriving += share->use == PS_SHARE_ARRIVING ? sign * share->bytes : 0;
    pool->n_working += share->use == PS_SHARE_WORKING ? sign : 0;
}

static bool fits(const ps_pool *pool, size_t more, ps_share_use use)
{
    const size_t spared = use == PS_SHARE_KEPT ? 0 : PS_MIN(pool->expected, pool->limit / 4);
    return pool->taken + more + spared <= pool->limit;
}

/* Of several that wait for each other, the last to come finds nobody at work, and gives up. Its
 * memory then lets the others go on. */
static bool await_room(ps_pool *pool, const ps_share *share, const ps_share *wanted)
{
    if (wanted->bytes <= share->bytes)
        return true;
    const size_t more = wanted->bytes - share->bytes;
    if (wanted->bytes > pool->limit ||
        (wanted->use == PS_SHARE_ARRIVING && pool->arriving + more > pool->limit / 2))
        return false;
    pool->n_working -= share->use == PS_SHARE_WORKING;
    while (wanted->use == PS_SHARE_WORKING && !fits(pool, more, wanted->use) && pool->n_working)
        pthread_cond_wait(&pool->changed, &pool->lock);
    pool->n_working += share->use == PS_SHARE_WORKING;
    return fits(pool, more, wanted->use);
}

bool ps_share_resize(ps_share *share, size_t bytes, ps_share_use use)
{
    ps_pool *pool = share->pool;
    const ps_share wanted = {pool, bytes, use, share->expected};
    if (!pool)
        return !bytes;
    pthread_mutex_lock(&pool->lock);
    const bool has_room = await_room(pool, share, &wanted);
    if (has_room) {
        if (bytes < share->bytes || use != share->use)
            pthread_cond_broadcast(&pool->changed);
        pool->given_back += bytes < share->bytes ? share->bytes - bytes : 0;
        count(pool, share, -1);
        count(pool, &wanted, 1);
        *share = wanted;
    }
    if (pool->given_back >= TRIM_BYTES) {
        pool->given_back = 0;
        malloc_trim(0);
    }
    pthread_mutex_unlock(&pool->lock);
    return has_room;
}

void ps_share_expect(ps_share *share, size_t bytes)
{
    ps_pool *pool = share->pool;
    if (!pool || bytes == share->expected)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->expected = pool->expected - share->expected + bytes;
    share->expected = bytes;
    pthread_mutex_unlock(&pool->lock);
}

size_t ps_pool_taken(ps_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    const size_t taken = pool->taken;
    pthread_mutex_unlock(&pool->lock);
    return taken;
}
