/* The thread pool: every item once, whoever is asleep, late or calling at the same time. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "kernels/cpu/pool.h"
#include "tests/support/unit.h"

enum { MAX_ITEMS = 300, MAX_THREADS = 17, PATIENCE_MS = 30000 };

/* Plain counters: a thread sanitiser then also checks the pool's ordering. */
typedef struct {
    ps_pool *pool;
    uint64_t seed;
    bool is_good;
    unsigned visits[MAX_ITEMS];
    unsigned by_thread[MAX_THREADS];
} caller;

static void visit(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    caller *c = *(caller *const *)job;
    for (uint32_t i = first; i < end; i++)
        c->visits[i]++;
    c->by_thread[thread] += end - first;
}

static void *run_jobs(void *argument)
{
    caller *c = argument;
    ps_random random = {c->seed};
    c->is_good = true;
    for (int job = 0; job < 2000; job++) {
        const uint32_t n_items = ps_random_below(&random, MAX_ITEMS + 1);
        memset(c->visits, 0, sizeof c->visits);
        memset(c->by_thread, 0, sizeof c->by_thread);
        ps_pool_run(c->pool, visit, &c, n_items, 1 + ps_random_below(&random, 9));

        unsigned total = 0;
        for (size_t i = 0; i < MAX_THREADS; i++)
            total += c->by_thread[i];
        c->is_good &= total == n_items;
        for (size_t i = 0; i < MAX_ITEMS; i++)
            c->is_good &= c->visits[i] == (i < n_items);
        if (job % 100 == 0) /* meets the workers as they fall asleep */
            usleep(ps_random_below(&random, 200));
    }
    return NULL;
}

static void every_item_is_done_once(void **state)
{
    (void)state;
    for (uint32_t n_threads = 1; n_threads <= MAX_THREADS; n_threads += n_threads < 3 ? 1 : 7) {
        ps_error err;
        ps_pool *pool;
        assert_ok(ps_pool_create(&pool, n_threads, &err));
        caller callers[2] = {{.pool = pool, .seed = 1}, {.pool = pool, .seed = 2}};
        pthread_t other;
        assert_int_equal(pthread_create(&other, NULL, run_jobs, &callers[1]), 0);
        run_jobs(&callers[0]);
        pthread_join(other, NULL);
        ps_pool_destroy(pool);
        assert_true(callers[0].is_good && callers[1].is_good);
    }
}

enum { PARTY = 4 };

typedef struct {
    atomic_uint n_arrived, n_left;
    pid_t ids[PARTY];
} meeting;

/* Can only finish if every thread takes one item. The workers then outlast the caller's spin. */
static void meet(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    meeting *m = *(meeting *const *)job;
    m->ids[thread] = gettid();
    m->n_arrived += end - first;
    for (int ms = 0; m->n_arrived < PARTY && ms < PATIENCE_MS; ms++)
        usleep(1000);
    if (thread > 0)
        usleep(5000);
    m->n_left++;
}

static bool is_asleep(pid_t id)
{
    char path[64], status = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", id);
    FILE *file = fopen(path, "r");
    require(file && fscanf(file, "%*[^)]) %c", &status) == 1, "cannot read %s", path);
    fclose(file);
    return status == 'S';
}

static void idle_workers_sleep_and_are_all_woken(void **state)
{
    (void)state;
    ps_error err;
    ps_pool *pool;
    assert_ok(ps_pool_create(&pool, PARTY, &err));
    for (int round = 0; round < 3; round++) {
        meeting m = {0}, *job = &m;
        ps_pool_run(pool, meet, &job, PARTY, 1);
        assert_int_equal(m.n_left, PARTY);
        assert_int_equal(m.ids[0], gettid());
        for (int i = 1; i < PARTY; i++) {
            require(m.ids[i], "thread %d took no item", i);
            for (int ms = 0; !is_asleep(m.ids[i]); ms++) {
                require(ms < PATIENCE_MS, "thread %d never sleeps", i);
                usleep(1000);
            }
        }
    }
    ps_pool_destroy(pool);
}

enum { STRETCH_ITEMS = 1000 };

typedef struct {
    atomic_uint n_started;
    uint32_t n_calls[2], first[2][2], end[2][2];
} stretches;

/* The two threads keep in step for their first two claims, which are noted. */
static void note_stretch(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    stretches *s = *(stretches *const *)job;
    const uint32_t call = s->n_calls[thread]++;
    if (call >= 2)
        return;
    s->first[thread][call] = first;
    s->end[thread][call] = end;
    s->n_started++;
    for (int ms = 0; s->n_started < 2 * (call + 1) && ms < PATIENCE_MS; ms++)
        usleep(1000);
}

static void a_thread_goes_on_where_it_stopped(void **state)
{
    (void)state;
    ps_error err;
    ps_pool *pool;
    assert_ok(ps_pool_create(&pool, 2, &err));
    stretches s = {0}, *job = &s;
    ps_pool_run(pool, note_stretch, &job, STRETCH_ITEMS, 1);
    ps_pool_destroy(pool);
    for (int thread = 0; thread < 2; thread++) {
        assert_int_equal(s.first[thread][0], thread * STRETCH_ITEMS / 2);
        assert_int_equal(s.first[thread][1], s.end[thread][0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_is_done_once),
        cmocka_unit_test(idle_workers_sleep_and_are_all_woken),
        cmocka_unit_test(a_thread_goes_on_where_it_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
